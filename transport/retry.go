package transport

import (
	"cmp"
	"fmt"
	"net/url"
	"time"

	"github.com/saferetry/saferetry/internal/safety"
	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport/internal/deadline"
	"github.com/saferetry/saferetry/transport/internal/peek"
)

// Retry repeats what is safe to repeat, as p.Retry says. Its p.Keyed, p.Key and
// p.Answers decide how the layers below it read the downstream.
func Retry(p policy.Policy) Layer {
	return alone(p, func(next step) step { return &resuming{&retry{next}} })
}

type retry struct{ next step }

// keepWait bounds the time spent reading a response that is about to be retried.
const keepWait = 100 * time.Millisecond

func (t *retry) enter(*exchange) handler { return t }

func (t *retry) roundTrip(x *exchange) *result {
	x.chosenContract, x.contractFinal = &x.to.policy, true
	if x.call.onlyCloses {
		return t.closeKey(x, nil)
	}
	last := t.next.enter(x).roundTrip(x)
	x.earn(last, false)
	if last.Outcome == policy.Succeeded && !x.call.read {
		return last
	}
	return t.repeat(x, last)
}

// repeat follows a first attempt with the retries, and settles what doubt they leave.
func (t *retry) repeat(x *exchange, first *result) *result {
	last, cut := t.loop(x, first)
	if last.timedOut() {
		last.addRemark(cut)
	}
	return last
}

// loop is [retry.repeat]. cut is a remark, if the attempt timeout ended any attempt.
func (t *retry) loop(x *exchange, last *result) (_ *result, cut string) {
	whole, heldBack := x.deadline, last.local && x.call.sends.Load() == 0
	for attempts := 1; ; attempts++ {
		cut = cmp.Or(cut, x.attemptCut(last))
		x.deadline = x.leaveTimeToSettle(whole)
		wait, again := x.plan(last, attempts)
		if again {
			last, again = t.sendAgain(x, last, wait)
		}
		if again {
			continue
		}

		x.deadline = whole
		if last, again = t.settle(x, last); !again {
			return last, cut
		}
		// The write is now known not to have been applied.
		if heldBack && x.canResend() {
			// It was resumed and held back, so this is its first attempt, which costs no token.
			last.discard()
			last, attempts, heldBack = t.next.enter(x).roundTrip(x), 0, false
			if x.earn(last, false); !last.local {
				continue
			}
			return last, cut
		}
		if wait, again = x.plan(last, attempts); again {
			last, again = t.sendAgain(x, last, min(wait, last.RetryAfter))
		}
		if !again {
			return last, cut
		}
	}
}

// sendAgain waits, and makes one more attempt. If that is not sent, it returns
// last with the reason, and false.
func (t *retry) sendAgain(x *exchange, last *result, wait time.Duration) (_ *result, sent bool) {
	x.emit(Event{Kind: EventRetry, Outcome: last.Outcome, Status: last.status(), Err: last.err, Duration: wait})
	if err := x.sleep(wait - x.keep(last)); err != nil {
		last.discard()
		return last.replacedBy(err, reasonFor(err)), false
	}
	if !x.spend() {
		last.Stop = policy.ReasonBudget
		return last, false
	}

	x.sendsBelow = last.sendsBelow
	next := t.next.enter(x).roundTrip(x)
	x.earn(next, true)
	if next.local && next.resp == nil {
		return x.afterRefusal(last, next), false
	}
	last.discard()
	next.follow(last)
	return next, true
}

// plan returns the wait before the next attempt, or notes in r why there is none.
func (x *exchange) plan(r *result, attempts int) (wait time.Duration, again bool) {
	userDecides := x.hooks != nil && x.hooks.checkRetry != nil
	if r.local || r.Outcome == policy.Succeeded && (!x.call.read || !userDecides) {
		return 0, false
	}
	// Hedges and other retry layers have their share of the same attempts.
	next := safety.Situation{
		Outcome: safety.Outcome(r.Outcome), Refusal: x.refusesRepeat(r),
		Attempts: max(attempts, int(x.call.sends.Load())), Max: x.to.policy.Retry.MaxAttempts, TimeLeft: safety.NoLimit,
	}
	if r.Stop = x.obstacle(r, &next, userDecides); r.Stop != "" {
		if r.Stop == policy.ReasonUnsafe && next.Refusal != safety.Unprotected { // the reason itself says that much
			r.addRemark(string(next.Refusal))
		}
		return 0, false
	}

	wait, short := x.backoff(r, attempts)
	next.Wait, next.TimeLeft = wait, x.timeLeft()
	switch {
	case !short:
		r.Stop = policy.ReasonRetryAfter
	case safety.Next(next) != safety.Again:
		r.Stop = policy.ReasonDeadline
	case !x.canSpend():
		r.Stop = policy.ReasonBudget
	}
	return wait, r.Stop == ""
}

// refusesRepeat asks the state machine about a repeat of the attempt behind r.
// This only spares a useless wait: the repeat must still be admitted as it leaves.
func (x *exchange) refusesRepeat(r *result) safety.Refusal {
	if x.call.op == nil {
		return safety.Admitted
	}
	state := x.call.op.State()
	sender, takes := x, time.Duration(0)
	if r.from != nil {
		sender, takes = r.from.x, min(r.from.deadline.Left(r.from.began), x.timeLeft())
	}
	p, seen := state.Under()
	if !seen {
		p, _ = sender.protection() // an error would have ended the first attempt
	}
	return state.Refuses(sender.attemptUnder(p, time.Now(), takes))
}

// obstacle returns why r must not be retried, whatever the wait, or "".
func (x *exchange) obstacle(r *result, next *safety.Situation, userDecides bool) policy.Reason {
	if err := interruption(x.req); err != nil && r.resp == nil {
		return reasonFor(err)
	}
	switch {
	case r.Stop == policy.ReasonRedirect, r.Stop == policy.ReasonKeyReused, r.Stop == policy.ReasonPending:
		return r.Stop
	case safety.Next(*next) == safety.Unsafe:
		return policy.ReasonUnsafe
	case r.Stop != "":
		return r.Stop
	case r.Settles:
		return policy.ReasonPermanent
	case !userDecides && x.failsOver(r):
		next.Outcome = safety.Transient
	case !userDecides:
	case x.userWantsRetry(r):
		next.Outcome = safety.Transient
	case next.Outcome != safety.Permanent:
		return policy.ReasonVetoed
	}

	switch safety.Next(*next) {
	case safety.Again:
		if !x.canResend() {
			return policy.ReasonBody
		}
		return ""
	case safety.Hopeless:
		return policy.ReasonPermanent
	case safety.NoAttempts:
		return policy.ReasonAttempts
	}
	return policy.ReasonUnsafe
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
	if x.canGoElsewhere(r) {
		return 0, true
	}
	rule := x.to.policy.Retry
	if x.hooks != nil && x.hooks.backoff != nil {
		base, limit := rule.Backoff.Bounds()
		rule.Backoff = policy.Fixed(max(x.hooks.backoff(base, limit, attempts-1, peek.View(r.resp)), 0))
	}
	return rule.Wait(attempts, r.RetryAfter)
}

// keep reads the response ahead, and returns how long that took. This frees its
// connection, and keeps it readable in case it turns out to be the last one.
func (x *exchange) keep(r *result) time.Duration {
	x.kept = nil
	if r.resp == nil {
		return 0
	}
	began := time.Now()
	x.kept = peek.Ahead(r.resp, min(keepWait, x.timeLeft()/2))
	return time.Since(began)
}

// afterRefusal ends a call whose retry never left.
func (x *exchange) afterRefusal(last, refusal *result) *result {
	if last.resp != nil && x.kept.Intact() && interruption(x.req) == nil {
		last.Stop, last.RetryAfter = refusal.Stop, cmp.Or(refusal.RetryAfter, last.RetryAfter)
		if refusal.Stop == policy.ReasonUnsafe {
			last.addRemark(refusal.err.Error())
		}
		return last
	}
	last.discard()
	return last.replacedBy(refusal.err, refusal.Stop)
}

// replacedBy returns r with err in place of its response. It keeps the outcome so far.
func (r *result) replacedBy(err error, reason policy.Reason) *result {
	if r.resp != nil {
		r.err = fmt.Errorf("%w, after status %d", err, r.resp.StatusCode)
	} else {
		r.err = fmt.Errorf("%w, after: %w", err, r.err)
	}
	r.resp, r.Stop = nil, reason
	return r
}

// leaveTimeToSettle returns the deadline for retries. If their doubt could be
// settled afterwards, it keeps a quarter of the call's time for that.
func (x *exchange) leaveTimeToSettle(whole deadline.Deadline) deadline.Deadline {
	if !x.canSettle() || !x.call.op.State().InDoubt() {
		return whole
	}
	span := whole.Left(x.entered)
	if at, ok := x.req.Context().Deadline(); ok {
		span = min(span, time.Until(at)+x.call.clock.Now()-x.entered)
	}
	if span > safety.NoLimit/2 {
		return whole
	}
	return deadline.Sooner(whole, deadline.After(x.entered, max(span-span/4, 1)))
}
