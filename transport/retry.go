package transport

import (
	"cmp"
	"fmt"
	"net/url"
	"time"

	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport/internal/peek"
)

// Retry repeats what is safe to repeat, as p.Retry says. Its p.Keyed, p.Key and
// p.Answers decide how the layers below it read the downstream.
func Retry(p policy.Policy) Layer {
	return alone(p, func(next step) step { return &retry{next} })
}

type retry struct{ next step }

// keepWait bounds the time spent reading a response that is about to be retried.
const keepWait = 100 * time.Millisecond

func (t *retry) roundTrip(x *exchange) *result {
	x.terms, x.finalTerms = &x.to.policy, true
	last := t.next.roundTrip(x)
	x.earn(last, false)

	for attempts := 1; ; attempts++ {
		wait, again := x.plan(last, attempts)
		if !again {
			return last
		}
		if err := x.waitToRetry(last, wait); err != nil {
			last.discard()
			return last.replacedBy(err, reasonFor(err))
		}
		if !x.spend() {
			last.Stop = policy.ReasonBudget
			return last
		}

		x.sendsBelow = last.handedOn
		next := t.next.roundTrip(x)
		x.earn(next, true)
		if next.local && next.resp == nil {
			return x.afterRefusal(last, next)
		}
		last.discard()
		last = next
	}
}

// plan returns the wait before the next attempt, or notes in r why there is none.
func (x *exchange) plan(r *result, attempts int) (wait time.Duration, again bool) {
	if r.local || r.Outcome == policy.Succeeded && (!x.call.read || x.hooks == nil || x.hooks.checkRetry == nil) {
		return 0, false
	}
	// Hedges and other retry layers have their share of the same attempts.
	if r.Stop = x.obstacle(r, max(attempts, int(x.call.sends.Load()))); r.Stop != "" {
		return 0, false
	}
	wait, ok := x.backoff(r, attempts)
	switch {
	case !ok:
		r.Stop = policy.ReasonRetryAfter
	case wait >= x.timeLeft():
		r.Stop = policy.ReasonDeadline
	case !x.canSpend():
		r.Stop = policy.ReasonBudget
	}
	return wait, r.Stop == ""
}

// obstacle returns why r must not be retried, or "".
func (x *exchange) obstacle(r *result, attempts int) policy.Reason {
	if err := interruption(x.req); err != nil && r.resp == nil {
		return reasonFor(err)
	}
	if r.Outcome == policy.Unknown && !r.harmless && r.Stop != policy.ReasonRedirect {
		return policy.ReasonUnsafe
	}
	if r.Stop != "" {
		return r.Stop
	}
	if r.Settles {
		return policy.ReasonPermanent
	}

	outcome := r.Outcome
	if x.hooks != nil && x.hooks.checkRetry != nil {
		if x.userWantsRetry(r) {
			outcome = policy.Transient
		} else if outcome != policy.Permanent {
			return policy.ReasonVetoed
		}
	}
	situation := policy.Situation{Outcome: outcome, Attempt: attempts, MaxAttempts: x.to.policy.Retry.MaxAttempts, Idempotent: r.harmless}
	switch {
	case outcome == policy.Permanent:
		return policy.ReasonPermanent
	case policy.Decide(situation) != policy.Retry:
		return policy.ReasonAttempts
	case !x.body.CanRepeat():
		return policy.ReasonBody
	}
	return ""
}

func (x *exchange) userWantsRetry(r *result) bool {
	var err error
	if r.resp == nil {
		// go-retryablehttp's own rules look only inside a *url.Error.
		err = &url.Error{Op: x.call.method, URL: x.req.URL.Host, Err: r.err}
	}
	again, _ := x.hooks.checkRetry(x.req.Context(), peek.View(r.resp), err)
	return again
}

func (x *exchange) backoff(r *result, attempts int) (time.Duration, bool) {
	rule := x.to.policy.Retry
	if x.hooks != nil && x.hooks.backoff != nil {
		base, limit := rule.Backoff.Bounds()
		rule.Backoff = policy.Fixed(max(x.hooks.backoff(base, limit, attempts-1, peek.View(r.resp)), 0))
	}
	return rule.Wait(attempts, r.RetryAfter)
}

// waitToRetry keeps the response readable, as it is the last one if the next
// attempt is refused locally. Reading it ahead also frees its connection.
func (x *exchange) waitToRetry(r *result, wait time.Duration) error {
	x.emit(Event{Kind: EventRetry, Outcome: r.Outcome, Status: r.status(), Err: r.err, Duration: wait})
	x.kept = nil
	if r.resp != nil {
		began := time.Now()
		x.kept = peek.Ahead(r.resp, min(keepWait, x.timeLeft()/2))
		wait -= time.Since(began)
	}
	return x.sleep(wait)
}

// afterRefusal ends a call whose retry never left.
func (x *exchange) afterRefusal(last, refusal *result) *result {
	if last.resp != nil && x.kept.Intact() && interruption(x.req) == nil {
		last.Stop, last.RetryAfter = refusal.Stop, cmp.Or(refusal.RetryAfter, last.RetryAfter)
		return last
	}
	last.discard()
	return last.replacedBy(refusal.err, refusal.Stop)
}

// replacedBy returns r with err as its last word. It keeps the outcome so far.
func (r *result) replacedBy(err error, reason policy.Reason) *result {
	if r.resp != nil {
		r.err = fmt.Errorf("%w, after status %d", err, r.resp.StatusCode)
	} else {
		r.err = fmt.Errorf("%w, after: %w", err, r.err)
	}
	r.resp, r.Stop = nil, reason
	return r
}
