package transport

import (
	"net/http"

	"github.com/saferetry/saferetry/internal/safety"
	"github.com/saferetry/saferetry/policy"
)

// canSettle reports whether the chain has a way to end a write's doubt, other
// than by repeating it.
func (x *exchange) canSettle() bool {
	return x.call.op != nil && (x.bound().lookup != nil || x.closesItself())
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
	if x.closesItself() && x.call.closed.CompareAndSwap(false, true) {
		last = t.closeKey(x, last)
	}
	if x.bound().lookup != nil {
		last, again = x.lookUp(last)
	}
	x.leaveCloser()
	return last, again
}

// confirm follows the first answer to a resumed write. A rejection says nothing of
// the earlier process's attempts, unless it is the key's record. Where the
// downstream marks replays, one repeat shows whether it is.
func (t *retry) confirm(x *exchange, first *result) *result {
	op, answers := x.call.op, &x.contract().Answers
	if op == nil || !op.Resumed() || answers.IgnoreReplays || first.Outcome != policy.Permanent || !mayBeRecorded(first.status()) {
		return first
	}
	state := op.State()
	under, _ := state.Under()
	next := safety.Situation{
		Refusal: x.refusesRepeat(first), Attempts: int(x.call.sends.Load()), Max: x.to.policy.Retry.MaxAttempts, TimeLeft: x.timeLeft(),
	}
	if !state.InDoubt() || under.Basis != safety.Key || safety.Next(next) != safety.Again || !x.body.CanRepeat() {
		return first
	}
	x.keep(first)
	second := t.ask(x, first)
	if second.local {
		return x.stillOr(first, second)
	}
	first.discard()
	return second
}

// mayBeRecorded reports whether a rejection can have come from behind the place
// where the downstream looks at the key.
func mayBeRecorded(status int) bool {
	return status/100 == 4 && status != http.StatusUnauthorized && status != http.StatusForbidden && status != http.StatusProxyAuthRequired
}

// ask sends the write again, only to learn what became of it. This costs a token
// of the retry budget if the downstream gives no answer.
func (t *retry) ask(x *exchange, last *result) *result {
	if last != nil {
		x.sendsBelow = last.sendsBelow
	}
	if !x.spend() {
		return &result{err: errNoBudget, Verdict: verdictOf(policy.Transient, policy.ReasonBudget), local: true}
	}
	r := t.next.roundTrip(x)
	x.payForQuestion(r.local || r.answered())
	return r
}

// answered reports whether the downstream itself has answered, and is well.
func (r *result) answered() bool {
	return r.resp != nil && (r.Marked || r.KeyTaken || r.Outcome == policy.Succeeded || r.Outcome == policy.Permanent)
}

// payForQuestion settles with the budget for a token that a question has taken.
func (x *exchange) payForQuestion(answered bool) {
	x.earn(&result{local: answered}, true)
}

// stillOr returns last if its response can still be read, and otherwise last with
// the error of the later result.
func (x *exchange) stillOr(last, later *result) *result {
	if later.resp != nil && last.resp != nil && !x.kept.Intact() {
		return later
	}
	later.discard()
	if last.resp == nil || x.kept.Intact() {
		return last
	}
	return last.replacedBy(later.err, last.Stop)
}
