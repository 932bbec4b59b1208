package transport

import (
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/saferetry/saferetry/circuit"
	"github.com/saferetry/saferetry/internal/operation"
	"github.com/saferetry/saferetry/internal/redact"
	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport/internal/classify"
	"github.com/saferetry/saferetry/transport/internal/peek"
	"github.com/saferetry/saferetry/transport/internal/sendproof"
)

// judge says what the base's answer proves, and records that in the operation.
func (a *attempt) judge(resp *http.Response, err error) *result {
	a.alarm.Clear()
	below, running := a.handover.takeBack()
	if resp == nil && err == nil {
		err = errors.New("the base returned neither a response nor an error")
	}
	if err == nil {
		a.adopt(resp)
	} else if resp != nil && resp.Body != nil {
		_ = resp.Body.Close()
	}
	if below != nil {
		r := a.passOn(below, resp, err)
		if op := a.x.call.op; op != nil && r.Outcome != policy.Succeeded && (running || a.witness.Doubted()) {
			r.Outcome, r.Settles, r.local = policy.Unknown, false, false
			op.Doubt(a.x.hostName, !r.harmless && !a.harmless(false))
		}
		return r
	}

	r := &a.result
	if err == nil {
		a.judgeResponse(r, resp)
	} else {
		a.judgeError(r, err)
	}
	c := a.x.call
	r.harmless = a.harmless(r.KeySpent)
	if c.op != nil {
		a.record(r)
	}
	if a.x.observed() || r.health == circuit.Failure {
		r.took = c.clock.Now() - a.began
		a.x.emit(Event{Kind: EventAttempt, Attempt: a.number, Outcome: r.Outcome, Status: r.status(), Err: r.err, Duration: r.took})
	}
	return r
}

// harmless reports whether the request may be repeated even if it was applied.
func (a *attempt) harmless(keySpent bool) bool {
	c := a.x.call
	return c.read || classify.IsIdempotent(c.method) || a.facts.Keyed && !keySpent
}

func (a *attempt) record(r *result) {
	proved := operation.Result{Outcome: operation.Outcome(r.Outcome), Host: a.x.hostName, Settles: r.Settles, Exposed: !r.harmless}
	if a.provisional {
		proved.Provisional = true
		proved.Key, _ = a.x.honouredKey() // admit has checked it
	}
	a.x.call.op.Record(proved)
}

// passOn keeps the verdict of the send that saw the downstream's own answer,
// whatever the layers between have made of that answer.
func (a *attempt) passOn(below *heard, resp *http.Response, err error) *result {
	r := &a.result
	*r = below.result
	r.handedOn++
	if err == nil {
		r.resp, r.err = resp, nil
		return r
	}
	r.resp = nil
	if err != below.delivered { //nolint:errorlint // only that very error is unwrapped
		_, r.err = a.cause(err)
	}
	if a.x.call.read && r.Outcome == policy.Succeeded {
		r.Outcome = policy.Transient // the caller has nothing to show for it
	}
	return r
}

func (a *attempt) judgeResponse(r *result, resp *http.Response) {
	x := a.x
	r.resp, r.health = resp, circuit.Success
	answer := resp
	if !x.call.read {
		answer = answerToWrite(resp, x.req)
	}
	r.Verdict = classify.Response(x.contract(), a.facts, answer.StatusCode, answer.Header, time.Now)
	for above := x.above; above != nil; above = above.x.above {
		facts := a.facts
		facts.HasKey, facts.Keyed = above.facts.HasKey, above.facts.Keyed
		if v := classify.Response(above.x.contract(), facts, answer.StatusCode, answer.Header, time.Now); v.Outcome == policy.Unknown {
			r.Outcome, r.Settles, r.KeySpent = policy.Unknown, false, r.KeySpent || v.KeySpent // of two policies, the more doubtful
		}
	}
	if r.Throttled {
		r.health = circuit.Ignored
	} else if resp.StatusCode >= 500 {
		r.health = circuit.Failure
	}

	// Only the lowest chain sees the answer, so it asks the classifiers of those above.
	failed := r.Outcome == policy.Transient || r.Outcome == policy.Permanent
	for asked := a; asked != nil; asked = asked.x.above {
		asked.x.hooks.reclassify(r)
	}
	if failed && r.Outcome == policy.Unknown && x.contract().Key.SuccessOnly {
		r.KeySpent = true
	}
	if r.Outcome != policy.Succeeded && a.witness.Repeated() {
		r.Outcome, r.Settles = policy.Unknown, false
	}
}

func (h *hooks) reclassify(r *result) {
	if h == nil || h.classifier == nil {
		return
	}
	if outcome := h.classifier(peek.View(r.resp), r.Outcome); outcome != r.Outcome {
		r.Outcome, r.Settles = outcome, false
		if outcome > policy.Permanent {
			r.Outcome = policy.Unknown
		}
	}
}

func (a *attempt) judgeError(r *result, err error) {
	interrupted, cause := a.cause(err)
	r.err, r.health = cause, circuit.Failure
	marked, isMarked := markedNotApplied(err)
	switch {
	case isMarked && a.witness.TakeOnTrust():
		r.Outcome, r.health = marked, circuit.Ignored
	case !a.x.call.read && !a.witness.NotSent(err, interrupted):
		r.Outcome = policy.Unknown
	case interrupted || sendproof.CanHeal(err):
		r.Outcome = policy.Transient
	default:
		r.Outcome, r.health = policy.Permanent, circuit.Ignored
	}
	if a.reader.Failed() || interrupted && errors.Is(cause, context.Canceled) {
		r.health = circuit.Ignored // the downstream is not to blame
	}
}

// markedNotApplied reads a base's own policy.Mark. The report of some other
// call, which the base may have made, says nothing about this one.
func markedNotApplied(err error) (policy.Outcome, bool) {
	outcome := policy.OutcomeOf(err)
	if outcome != policy.Transient && outcome != policy.Permanent {
		return outcome, false
	}
	_, another := errors.AsType[*policy.Error](err)
	return outcome, !another
}

// cause returns whether the attempt was stopped from this side, and the error
// to report for the base's.
func (a *attempt) cause(err error) (interrupted bool, cause error) {
	if stopped := context.Cause(a.ctx); errors.Is(stopped, sendproof.ErrResendStopped) {
		return true, stopped
	}
	if stopped := interruptionIn(a.ctx, a.x.req); stopped != nil {
		return true, stopped
	}
	return false, redact.Error(err, a.x.req.URL)
}
