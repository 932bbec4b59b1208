package transport

import (
	"context"
	"net/http"
	"time"

	"github.com/saferetry/saferetry/internal/operation"
	"github.com/saferetry/saferetry/internal/safety"
	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport/internal/classify"
	"github.com/saferetry/saferetry/transport/internal/limitheader"
)

// inquiry is a run of reads about one write: those of the user's lookup, or the
// polls of a job.
type inquiry struct {
	settle time.Duration
	polls  bool
	ask    func(context.Context) lookupReply
	// pause is [operation.Lookup]'s, with the reply that was not believed.
	pause  func(atLeast time.Duration, failures int, last lookupReply) bool
	flawed func(operation.Flaw)
}

type lookupReply struct {
	finding policy.Finding
	resp    *http.Response
	err     error
}

// answered reports whether the downstream has answered, and is well.
func (r lookupReply) answered() bool {
	unwell := r.resp != nil && (r.resp.StatusCode >= 500 || r.resp.StatusCode == http.StatusTooManyRequests)
	return r.err == nil && (r.finding != policy.Undecided || !unwell)
}

func (r lookupReply) retryAfter() time.Duration {
	if r.resp == nil {
		return 0
	}
	wait, _ := limitheader.RetryAfter(r.resp.Header, time.Now())
	return wait
}

// inquire asks until the state machine believes a finding. It returns that with its
// response, which the caller must close, or else Undecided and nil.
func (x *exchange) inquire(last *result, in inquiry) (finding safety.Finding, found *http.Response) {
	x.keep(last)

	// The context ends with the call's time, but outlives it for a response's body.
	ctx, cancel := context.WithCancelCause(x.req.Context())
	timer := time.AfterFunc(x.timeLeft(), func() { cancel(context.DeadlineExceeded) })
	var latest lookupReply
	defer func() { // after a panic too
		timer.Stop()
		if finding == safety.Undecided {
			(&result{resp: latest.resp}).discard()
		}
		afterClose(found, func() { cancel(nil) })
	}()

	allowed := true
	finding = x.call.op.LookUp(ctx, operation.Lookup{
		Settle: in.settle, Flawed: in.flawed, Polls: in.polls,
		Ask: func(ctx context.Context) safety.Finding {
			latest, allowed = x.put(ctx, in)
			return safety.Finding(latest.finding)
		},
		Pause: func(atLeast time.Duration, failures int) bool {
			unbelieved := latest
			latest = lookupReply{}
			(&result{resp: unbelieved.resp}).discard() // it may hold a slot and a connection
			return allowed && in.pause(atLeast, failures, unbelieved)
		},
	})
	if finding == safety.Undecided {
		return finding, nil
	}
	x.noteSettled()
	return finding, latest.resp
}

// put puts one question, if the call's time and the budget allow it.
func (x *exchange) put(ctx context.Context, in inquiry) (r lookupReply, allowed bool) {
	if interruption(x.req) != nil || x.timeLeft() <= 0 {
		return r, false
	}
	q, allowed := x.beginQuestion()
	if !allowed {
		return r, false
	}
	defer func() { q.end(in.cost(ctx, r)) }()

	began := time.Now()
	if r = in.ask(ctx); r.err != nil {
		r.finding = policy.Undecided
	}
	if r.resp != nil && r.resp.Body == nil {
		r.resp.Body = http.NoBody
	}
	x.emitLookup(r.finding, r.err, time.Since(began))
	return r, true
}

// cost reports whether a question is known to have been sent, and whether it was answered.
// A user's lookup may drop a failed response, or return Undecided without asking anyone.
func (in inquiry) cost(ctx context.Context, r lookupReply) (sent, answered bool) {
	if in.polls || r.finding == policy.Applied {
		return true, r.answered()
	}
	read, failed := operation.From(ctx).Reads()
	silent := r.finding == policy.Undecided && r.resp == nil && r.err == nil
	return read || failed || !silent, r.answered() && !failed
}

// applied returns the result of a write that an inquiry found applied.
func (x *exchange) applied(last *result, found *http.Response) *result {
	last.discard()
	x.call.latest.Store(found)
	r := &result{resp: found, Verdict: verdictOf(policy.Succeeded, ""), from: last.from, sendsBelow: last.sendsBelow}
	if found == nil {
		r.err = errAnswerLost
	}
	return r
}

// overruled returns the result of a write that an inquiry found not applied. Its
// error also says what the last attempt met.
func (r *result) overruled(v classify.Verdict, why error) *result {
	r.discard()
	next := &result{resp: r.resp, err: r.err, Verdict: v, from: r.from, sendsBelow: r.sendsBelow}
	if r.local {
		next.err = why // our own refusal no longer holds
		return next
	}
	return next.replacedBy(why, v.Stop)
}
