package transport

import (
	"context"
	"errors"
	"maps"
	"net/http"
	"time"

	"github.com/saferetry/saferetry/internal/keyrecord"
	"github.com/saferetry/saferetry/internal/safety"
	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport/internal/classify"
)

// A close is the same keyed write with one more header, so the state machine admits
// it as a repeat, and a server that does not know the header sees only a repeat.

const (
	maxFailedCloses = 10 // that get no answer from the downstream itself
	maxCloses       = 60 // in all, for work that goes on and on
)

var (
	errNoBudget = errors.New("no retry budget left")

	closeBackoff = policy.Retries{Backoff: policy.Exponential(20*time.Millisecond, time.Second), MaxRetryAfter: policy.Forever}
)

// closable reports whether the write's key can be closed. An unknown age would
// leave the server unable to say that it still remembers the key.
func (x *exchange) closable() bool {
	rule := &x.contract().Key
	if !rule.Closable || x.contract().Answers.IgnoreReplays || classify.IsIdempotent(x.call.method) {
		return false
	}
	state := x.call.op.State()
	_, ageKnown := state.FirstSent()
	return x.keyed() && (ageKnown || !state.AtRisk())
}

// closesItself reports whether the chain may close the key. Only a key that it made
// for a bare call will certainly never be sent again.
func (x *exchange) closesItself() bool {
	return !x.call.op.Declared() && x.closable() && x.call.op.MadeKey()
}

// closeKey sends closes until one settles the write's doubt. last is the result to
// return if none does, or nil if the call is only a close.
func (t *retry) closeKey(x *exchange, last *result) *result {
	if last != nil {
		if interruption(x.req) != nil || x.refusesRepeat(last) != safety.Admitted || !x.body.CanRepeat() {
			return last
		}
		x.keep(last)
	}
	x.closing = true
	defer func() { x.closing = false }()

	for closes, failures := 1, 0; ; closes++ {
		r := t.ask(x, last)
		if !x.call.op.State().InDoubt() && !r.local {
			if last != nil {
				last.discard()
			}
			return r
		}
		if !r.answered() {
			failures++
		}
		wait, _ := closeBackoff.Wait(closes, r.RetryAfter)
		next := safety.Situation{Outcome: safety.Outcome(r.Outcome), Attempts: closes, Max: maxCloses, Wait: wait, TimeLeft: x.timeLeft()}
		again := !r.local && r.Stop == "" && failures < maxFailedCloses && safety.Next(next) == safety.Again

		if last == nil {
			last = r
			x.keep(last)
		} else if last = x.stillOr(last, r); last == r {
			x.keep(last)
		}
		if !again || x.sleep(wait) != nil {
			return last
		}
	}
}

// withClose returns a copy of h that asks for the key to be closed.
func (x *exchange) withClose(h http.Header) http.Header {
	firstSent, _ := x.call.op.State().FirstSent()
	with := make(http.Header, len(h)+1)
	maps.Copy(with, h)
	with[keyrecord.CloseHeader] = []string{keyrecord.FormatAge(time.Since(firstSent))}
	return with
}

// closesKey is the context key for the operation whose key a call is to close.
type closesKey struct{}

// leaveCloser gives an operation in doubt the means to close its key, for when its
// owner gives up.
func (x *exchange) leaveCloser() {
	c := x.call
	top, req, op := c.top, c.exchange.req, c.op
	if !op.Declared() || !op.State().InDoubt() || !x.closable() || req.GetBody == nil && !c.body.Empty() {
		return
	}
	// The caller may reuse its request, and end its context.
	req = req.Clone(context.WithoutCancel(req.Context()))
	op.OnGiveUp(func(ctx context.Context) {
		values, cancel := context.WithCancel(context.WithValue(req.Context(), closesKey{}, op))
		defer cancel()
		if at, ok := ctx.Deadline(); ok {
			values, cancel = context.WithDeadline(values, at)
			defer cancel()
		}
		defer context.AfterFunc(ctx, cancel)()

		again := req.WithContext(values)
		if req.GetBody != nil {
			var err error
			if again.Body, err = req.GetBody(); err != nil {
				return
			}
		}
		if resp, err := top.RoundTrip(again); err == nil {
			_ = resp.Body.Close()
		}
	})
}
