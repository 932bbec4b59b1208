package transport

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/saferetry/saferetry/circuit"
	"github.com/saferetry/saferetry/internal/redact"
	"github.com/saferetry/saferetry/internal/route"
	"github.com/saferetry/saferetry/internal/safety"
	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport/internal/classify"
	"github.com/saferetry/saferetry/transport/internal/peek"
	"github.com/saferetry/saferetry/transport/internal/sendproof"
)

// judge says what the base's answer proves, and records that in the operation.
// under is the protection with which a write was admitted.
func (a *attempt) judge(resp *http.Response, err error, under *safety.Protection) *result {
	a.alarm.Clear()
	a.settleLink()
	below, running := a.takeBack()
	if resp == nil && err == nil {
		err = errors.New("the base returned neither a response nor an error")
	}
	if a.below != netHTTP && !a.x.call.read {
		a.noteReturned(resp, err, below)
		a.result.followCall(resp, err)
	}
	if err == nil {
		a.adopt(resp)
		a.answered(resp)
	} else if resp != nil && resp.Body != nil {
		_ = resp.Body.Close()
	}
	if below != nil {
		return a.passOn(below, running, resp, err)
	}

	r := &a.result
	r.from = a
	if err == nil {
		a.judgeResponse(r, resp)
	} else {
		a.judgeError(r, err)
	}
	c, now := a.x.call, time.Now()
	r.took = c.clock.At(now) - a.began
	if r.stream() != nil {
		a.awaitStatus(r, *under)
	} else if c.op != nil {
		a.record(r, under, now)
	}
	if a.x.observed() {
		e := Event{Kind: EventAttempt, Attempt: int(a.number), Outcome: r.Outcome, Status: r.status(), Err: r.err, Duration: r.took}
		if r.stream() != nil {
			e.Reason = policy.ReasonPending
		}
		a.x.emit(e)
	}
	return r
}

// passOn keeps the verdict of the send that saw the downstream's own answer,
// whatever the layers between have made of that answer.
func (a *attempt) passOn(below *heard, running bool, resp *http.Response, err error) *result {
	r, op := &a.result, a.x.call.op
	*r = below.result
	r.sendsBelow++
	if r.health != circuit.Failure { // a breaker asks how long the host itself took to fail
		r.took = a.x.call.clock.Now() - a.began
	}
	if err == nil {
		r.resp, r.err = resp, nil
	} else if r.resp = nil; err != below.delivered { //nolint:errorlint // only that very error is unwrapped
		_, r.err = a.cause(err)
	}
	if op != nil {
		r.followCopies(below, err)
	}

	switch {
	case op == nil && err != nil && r.Outcome == policy.Succeeded:
		r.Outcome = policy.Transient // the caller has nothing to show for its read
	case op == nil:
	case r.Outcome == policy.Succeeded && below.guessed && r.status() != below.status():
		op.Stray() // only by returning the answer does a layer say that it was the write's
	case r.Outcome != policy.Succeeded && (running || a.witness().Doubted()):
		r.noteOverruled()
		r.Outcome, r.Settles, r.local = policy.Unknown, false, false
		under, seen := op.State().Under()
		if !seen {
			under, _ = cmp.Or(r.from, a).x.protection()
		}
		op.Learn(safety.Result{Outcome: safety.Unknown, Under: a.asSent(under), At: time.Now()})
		_ = op.SaveTickets(context.WithoutCancel(a.x.req.Context())) // the ticket may have changed, and there is no send to stop
	}
	return r
}

func (a *attempt) judgeResponse(r *result, resp *http.Response) {
	x := a.x
	r.resp, r.health = resp, circuit.Success
	if !a.judgeRPC(r) {
		answer := resp
		if !x.call.read {
			answer = answerToWrite(resp, x.req)
		}
		r.Verdict = a.mostDoubtful(func(p *policy.Policy, facts classify.Attempt) classify.Verdict {
			return classify.Response(p, facts, answer.StatusCode, answer.Header, (*details)(a))
		})
		if resp.StatusCode >= 500 {
			r.health = circuit.Failure
		}
	}

	// Only the lowest chain sees the answer, so it asks the classifiers of those above.
	noSuccess := r.NoSuccess
	for chain := range x.stack {
		a.reclassify(chain, r)
	}
	if noSuccess {
		r.Verdict = r.WithoutSuccess()
	}
	if r.Throttled {
		r.health = circuit.Ignored
	}
	r.KeyOfOther = r.KeyOfOther || r.KeyTaken && classify.NamesOtherRequest(resp.StatusCode, a.facts.Key, (*details)(a))
}

// mostDoubtful reads an answer by the policy of each stacked chain. The lowest is
// believed, unless another finds the answer doubtful.
func (a *attempt) mostDoubtful(read func(*policy.Policy, classify.Attempt) classify.Verdict) classify.Verdict {
	v := read(a.x.wariestContract(), a.facts)
	for above := a.x.above; above != nil; above = above.x.above {
		facts := a.facts
		facts.Key, facts.Keyed = above.facts.Key, above.facts.Keyed
		other := read(above.x.contract(), facts)
		v.NoSuccess = v.NoSuccess || other.NoSuccess
		if other.Outcome == policy.Unknown {
			v.Outcome, v.Settles, v.KeyTaken, v.Advised = policy.Unknown, false, v.KeyTaken || other.KeyTaken, other.Advised
			if other.Accepted {
				v.Accepted, v.Stop = true, other.Stop // a job is followed, not sent again
			}
		}
	}
	return v
}

// wariestContract returns the contract, without the signs that a chain above distrusts.
func (x *exchange) wariestContract() *policy.Policy {
	p := x.contract()
	for above := x.above; above != nil; above = above.x.above {
		theirs := &above.x.contract().Answers
		ambiguous := theirs.AmbiguousNotFound || classify.Distrusts(theirs, http.StatusNotFound)
		if theirs.IgnoreReplays || ambiguous {
			p = new(*p)
			p.Answers.IgnoreReplays = p.Answers.IgnoreReplays || theirs.IgnoreReplays
			p.Answers.AmbiguousNotFound = p.Answers.AmbiguousNotFound || ambiguous
		}
	}
	return p
}

// details gives package classify the facts of an attempt that it seldom needs.
type details attempt

func (*details) Now() time.Time { return time.Now() }

func (d *details) Body() []byte {
	start, _ := io.ReadAll(peek.View(d.result.resp).Body) // what has arrived is enough
	start, _ = decoded(d.result.resp.Header, start, false, peek.Limit)
	return start
}

func (d *details) BodyIsCut() bool {
	_, err := io.Copy(io.Discard, peek.View(d.result.resp).Body)
	return err != nil
}

func (d *details) OnSite(location string) bool {
	sent, called := d.x.req, d.x.call.exchange.req
	to, err := sent.URL.Parse(location)
	if err != nil {
		return false
	}
	hasPathOf := func(req *http.Request) bool {
		return strings.TrimSuffix(to.Path, "/") == strings.TrimSuffix(req.URL.Path, "/")
	}
	if called.URL.Scheme == "http" && to.Scheme == "https" && (hasPathOf(called) || hasPathOf(sent)) {
		return false // a server that only moves its callers to HTTPS has not run the write
	}
	return slices.Contains([]string{route.Host(sent.URL), hostHeader(sent), hostHeader(called)}, route.Host(to))
}

func (d *details) KeyAge() (time.Duration, bool) {
	firstSent, exact := d.x.call.op.State().FirstSent()
	return safety.Age(firstSent, time.Now()), exact
}

func (a *attempt) judgeError(r *result, err error) {
	err = a.witness().Explain(err)
	interrupted, cause := a.cause(err)
	r.err, r.health = cause, circuit.Failure
	marked, isMarked := markedNotApplied(err)
	switch {
	case isMarked && a.witness().TakeOnTrust():
		r.Outcome, r.health = marked, circuit.Ignored
	case !a.x.call.read && (a.x.doubtsRefusal(err) || !a.witness().NotSent(err, interrupted)):
		r.Outcome = policy.Unknown
	case interrupted || sendproof.CanHeal(err):
		r.Outcome = policy.Transient
	default:
		r.Outcome, r.health = policy.Permanent, circuit.Ignored
	}
	if sendproof.WrongLength(err) {
		if r.Stop, r.health = policy.ReasonPermanent, circuit.Ignored; r.Outcome == policy.Transient {
			r.Outcome = policy.Permanent
		}
		return
	}
	// A tentative attempt is judged here only if a layer failed before passing it on.
	// net/http closes a connection itself if it cannot write the request, and may tell only that.
	if a.tentative || a.reader().Failed() || errors.Is(cause, net.ErrClosed) || interrupted && errors.Is(cause, context.Canceled) {
		r.health = circuit.Ignored // the downstream is not to blame
	}
	a.unanswered(r, interrupted)
}

// doubtsRefusal reports whether err is a refused stream that may come from a named
// proxy. HAProxy 2.6 refuses the stream when the origin hangs up without an answer.
func (x *exchange) doubtsRefusal(err error) bool {
	return x.anyContract(func(p *policy.Policy) bool { return p.Proxy.Name != "" }) && sendproof.StreamRefused(err)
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
