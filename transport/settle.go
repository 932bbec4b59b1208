package transport

import (
	"net/http"
	"time"

	"github.com/saferetry/saferetry/internal/safety"
	"github.com/saferetry/saferetry/policy"
)

// canSettle reports whether a write's doubt could be ended other than by repeating
// it: by the chain, or by an operation that is given up.
func (x *exchange) canSettle() bool {
	op := x.call.op
	return op != nil && (x.bound().lookup != nil || x.closable() && (op.Declared() || op.MadeKey()))
}

// settle tries to end the doubt of a write whose retries are over. again says that
// the write has turned out not to be applied, and may be sent once more.
func (t *retry) settle(x *exchange, last *result) (_ *result, again bool) {
	op := x.call.op
	if op == nil || !op.State().InDoubt() || last.Stop == policy.ReasonRedirect && last.Outcome == policy.Permanent {
		return last, false // a redirect's next hop is still to come
	}
	if last.stream() != nil {
		return last, false // so is an RPC's status
	}
	last = t.confirm(x, last)
	if x.closesItself() && op.State().InDoubt() {
		last = t.closeKey(x, last)
	}
	if last.Accepted {
		last = x.followJob(last)
	}
	if x.bound().lookup != nil {
		last, again = x.lookUp(last)
	}
	x.leaveCloser(last)
	return last, again
}

// confirm follows the rejection of a resumed write. That says nothing of the earlier
// process's attempts, unless it is the key's record. Where the downstream marks
// replays, one repeat that is answered shows whether it is.
func (t *retry) confirm(x *exchange, rejection *result) *result {
	op := x.call.op
	if !op.Resumed() || x.contract().Answers.IgnoreReplays || rejection.Outcome != policy.Permanent || !mayBeRecorded(rejection.status()) {
		return rejection
	}
	if sent := rejection.from; sent == nil || !sent.facts.Keyed || x.contract().Key.SuccessOnly || !x.mayRepeat(rejection, 0) {
		return rejection // no record of it is to be had
	}

	x.keep(rejection)
	for wait := time.Duration(0); x.mayRepeat(rejection, wait) && x.sleep(wait) == nil; {
		r := t.ask(x, rejection)
		if r.Outcome == policy.Succeeded || r.Accepted || r.answered() && !op.State().InDoubt() {
			rejection.discard()
			return r.final()
		}
		var short bool
		wait, short = x.backoff(r, int(x.call.sends.Load()))
		over := r.local || r.Outcome == policy.Permanent || r.Stop != "" || !short
		if rejection = x.stillOr(rejection, r); over {
			break
		}
	}
	return rejection
}

// mayRepeat reports whether the policy's attempts, the call's time and the state
// machine allow a repeat of the attempt behind r, after the given wait.
func (x *exchange) mayRepeat(r *result, wait time.Duration) bool {
	return x.canResend() && safety.Again == safety.Next(safety.Situation{
		Refusal: x.refusesRepeat(r), Attempts: int(x.call.sends.Load()), Max: x.to.policy.Retry.MaxAttempts,
		Wait: wait, TimeLeft: x.timeLeft(),
	})
}

// mayBeRecorded reports whether a rejection can have come from behind the place
// where the downstream looks at the key.
func mayBeRecorded(status int) bool {
	return status/100 == 4 && status != http.StatusUnauthorized && status != http.StatusForbidden && status != http.StatusProxyAuthRequired
}

// final gives the answer to a question the reason that the retry loop would have.
func (r *result) final() *result {
	if r.Outcome == policy.Permanent && r.Stop == "" {
		r.Stop = policy.ReasonPermanent
	}
	return r
}
