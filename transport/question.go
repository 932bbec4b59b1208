package transport

import (
	"errors"
	"time"

	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport/internal/budget"
)

// A question is a request that only asks what became of a write: a lookup, a close,
// a confirming repeat or a poll. It holds a token of the retry budget while it is in
// flight, and gives that back if it is answered.
type question struct {
	x        *exchange
	among    *budget.Questions // nil if the budget is off
	hasToken bool
}

var (
	errNoBudget = errors.New("no retry budget left")

	// questionBackoff paces questions that wait for a token, or for an answer.
	questionBackoff = policy.Exponential(20*time.Millisecond, 500*time.Millisecond)
)

// beginQuestion reports whether the budget allows a question. If other questions
// hold the tokens, it waits for their answers.
func (x *exchange) beginQuestion() (question, bool) {
	rule := &x.to.policy.Retry.Budget
	if rule.Disabled {
		return question{}, true
	}
	for tries := 1; ; tries++ {
		q := question{x: x, among: &x.host.budget.Questions, hasToken: x.spend()}
		ok, busy := q.among.Begin(rule, q.hasToken)
		if ok {
			return q, true
		}
		wait, _ := policy.Retries{Backoff: questionBackoff}.Wait(tries, 0)
		if !busy || wait >= x.timeLeft() || x.sleep(wait) != nil {
			return question{}, false
		}
	}
}

func (q question) end(sent, answered bool) {
	if q.among == nil {
		return
	}
	rule := &q.x.to.policy.Retry.Budget
	switch {
	case sent && !answered:
		q.x.earn(&result{}, q.hasToken)
	case q.hasToken:
		q.x.earn(&result{local: true}, true)
	}
	if sent && answered {
		q.among.Saw(rule, true)
	}
	q.among.End(rule, sent, answered)
}

// ask sends the write again as a question.
func (t *retry) ask(x *exchange, last *result) (r *result) {
	if last != nil {
		x.sendsBelow = last.sendsBelow
	}
	q, ok := x.beginQuestion()
	if !ok {
		return &result{err: errNoBudget, Verdict: verdictOf(policy.Transient, policy.ReasonBudget), local: true}
	}
	defer func() { q.end(r != nil && !r.local, r != nil && r.answered()) }() // after a panic too
	return t.next.enter(x).roundTrip(x)
}

// answered reports whether the downstream itself has answered, and is well.
func (r *result) answered() bool {
	return r.resp != nil && (r.Marked || r.KeyTaken || r.Accepted || r.Outcome == policy.Succeeded || r.Outcome == policy.Permanent)
}

// stillOr returns the result to keep after a question that settled nothing. That is
// last, unless its response had to be given up to make room for the question.
func (x *exchange) stillOr(last, later *result) *result {
	switch {
	case last.resp == nil || x.kept.Intact():
		later.discard()
		return last
	case later.resp != nil:
		x.keep(later)
		return later
	}
	return last.replacedBy(later.err, last.Stop)
}
