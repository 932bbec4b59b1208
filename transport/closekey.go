package transport

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"time"

	"github.com/saferetry/saferetry/circuit"
	"github.com/saferetry/saferetry/internal/keyrecord"
	"github.com/saferetry/saferetry/internal/operation"
	"github.com/saferetry/saferetry/internal/safety"
	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport/internal/classify"
	"github.com/saferetry/saferetry/transport/internal/deadline"
)

// A close is the same keyed write with one more header, so the state machine admits
// it as a repeat, and a server that does not know the header sees only a repeat.

const (
	maxFailedCloses = 16  // that get no answer from the downstream itself
	maxCloses       = 100 // in all, for work that goes on and on, or a breaker that stays open

	// A close runs no handler, so it need not wait as long as an attempt. The first
	// gets one share of the time for closing, and each that times out adds a share.
	closeShares   = 40
	shortestClose = 250 * time.Millisecond
)

// closable reports whether the write's key can be closed. An unknown age would
// leave the server unable to say that it still remembers the key.
func (x *exchange) closable() bool {
	rule := &x.contract().Key
	if !rule.Closable || x.contract().Answers.IgnoreReplays || classify.IsIdempotent(x.call.method) && !rule.Methods.Has(x.call.method) {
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
	if !x.call.closed.CompareAndSwap(false, true) { // another retry layer does the closing
		if last == nil {
			return t.next.enter(x).roundTrip(x)
		}
		return last
	}
	if last != nil && !x.awaitClosing(last) {
		return last
	}
	whole, share := x.deadline, max(x.timeLeft()/closeShares, shortestClose)
	x.closing = true
	defer func() { x.closing, x.deadline = false, whole }()

	for closes, failures, limit := 1, 0, share; ; closes++ {
		x.deadline = deadline.Sooner(whole, deadline.After(x.call.clock.Now(), limit))
		r := t.ask(x, last)
		x.deadline = whole
		if r.Accepted || !r.local && !x.call.op.State().InDoubt() {
			if last != nil {
				last.discard()
			} else if r.Accepted {
				return x.followJob(r)
			}
			return r.final()
		}
		if !r.local && !r.answered() {
			failures++
		}
		if errors.Is(r.err, context.DeadlineExceeded) && limit < safety.NoLimit/2 {
			limit += share
		}
		wait, again := x.beforeClose(r, closes)
		if last == nil {
			last = r
			x.keep(last)
		} else {
			last = x.stillOr(last, r)
		}
		if !again || failures == maxFailedCloses || x.sleep(wait) != nil {
			if status := r.status(); status != 0 && last != r {
				last.addRemark(fmt.Sprintf("the close of its key got status %d, which settles nothing", status))
			}
			return last
		}
	}
}

// awaitClosing reports whether a close may follow the last attempt, and waits for
// as long as the downstream has asked.
func (x *exchange) awaitClosing(last *result) bool {
	hasRecord := last.KeyTaken && (last.Stop == policy.ReasonPermanent || last.Stop == policy.ReasonKeyReused)
	if hasRecord || last.Accepted || interruption(x.req) != nil || x.refusesRepeat(last) != safety.Admitted || !x.canResend() {
		return false
	}
	wait, short := time.Duration(0), true
	if last.RetryAfter > 0 {
		wait, short = x.closeBackoff(last, 1)
	}
	return short && wait < x.timeLeft() && x.sleep(wait-x.keep(last)) == nil
}

// beforeClose returns the wait before the next close, or false if there is none.
func (x *exchange) beforeClose(r *result, closes int) (time.Duration, bool) {
	// Our own limits let go after a while, and the downstream may be well.
	held := r.local && (r.Stop == policy.ReasonBreaker || r.Stop == policy.ReasonBulkhead || r.Stop == policy.ReasonRateLimit)
	wait, short := x.closeBackoff(r, closes)
	next := safety.Situation{Outcome: safety.Outcome(r.Outcome), Attempts: closes, Max: maxCloses, Wait: wait, TimeLeft: x.timeLeft()}
	return wait, short && (held || !r.local && r.Stop == "") && safety.Next(next) == safety.Again
}

func (x *exchange) closeBackoff(r *result, closes int) (time.Duration, bool) {
	asked := r.RetryAfter
	if r.KeyTaken {
		asked = min(asked, x.timeLeft()/2) // it is only a guess at when the work will end
	}
	return policy.Retries{Backoff: questionBackoff, MaxRetryAfter: x.to.policy.Retry.MaxRetryAfter}.Wait(closes, asked)
}

// passClose takes a close past a breaker. It waits while the breaker rests, but not
// for a probe, which may hang for longer than the call has left. The budget bounds
// closes, and their short timeouts say nothing of the host, so they are not counted.
func (b *breaker) passClose(x *exchange) *result {
	opened := x.host.health.openedAt.Load()
	rests := opened != nil && time.Since(*opened) < x.to.tripRule.OpenFor
	if rests || x.to.state.breakers.State(x.host.name) == circuit.ForcedOpen {
		return x.refuse(policy.Transient, policy.ReasonBreaker, circuit.ErrOpen)
	}
	return b.next.enter(x).roundTrip(x)
}

// withClose returns a copy of h that asks for the key to be closed.
func (x *exchange) withClose(h http.Header) http.Header {
	firstSent, _ := x.call.op.State().FirstSent()
	with := make(http.Header, len(h)+1)
	maps.Copy(with, h)
	with[keyrecord.CloseHeader] = []string{keyrecord.FormatAge(safety.Age(firstSent, time.Now()))}
	return with
}

// closeOrder makes one request a close. Others may share its context, as those of
// a ticket's hook do.
type closeOrder struct {
	req *http.Request
	op  *operation.Op
}

type closeOrderKey struct{}

// leaveCloser gives an operation in doubt the means to close its key, for when its
// owner gives up.
func (x *exchange) leaveCloser(last *result) {
	c := x.call
	top, req, op := c.top, c.exchange.req, c.op
	if !op.Declared() || !op.State().InDoubt() || !x.closable() || req.GetBody == nil && !c.body.CanCopy() {
		return
	}
	// The caller may reuse its request, and end its context.
	req = req.Clone(context.WithoutCancel(req.Context()))
	req.Cancel = nil //nolint:staticcheck // http.Client.Timeout may have closed it
	if !c.body.Empty() && c.body.CanCopy() {
		// It may also reuse the buffer that GetBody reads.
		body, _ := io.ReadAll(c.body.Copy()) // memory cannot fail
		req.GetBody = func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(body)), nil }
	}
	refused := last.local && last.Stop == policy.ReasonUnsafe
	op.OnGiveUp(refused, func(ctx context.Context) (whyNot string) {
		order := &closeOrder{op: op}
		values, cancel := context.WithCancel(context.WithValue(req.Context(), closeOrderKey{}, order))
		defer cancel()
		if at, ok := ctx.Deadline(); ok {
			values, cancel = context.WithDeadline(values, at)
			defer cancel()
		}
		defer context.AfterFunc(ctx, cancel)()

		again := req.WithContext(values)
		order.req = again
		if req.GetBody != nil {
			var err error
			if again.Body, err = req.GetBody(); err != nil {
				return "the request's GetBody failed"
			}
		}
		if resp, err := top.RoundTrip(again); err == nil {
			_ = resp.Body.Close()
		}
		return ""
	})
}
