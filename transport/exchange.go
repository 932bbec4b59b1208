package transport

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/saferetry/saferetry/circuit"
	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport/internal/classify"
	"github.com/saferetry/saferetry/transport/internal/deadline"
	"github.com/saferetry/saferetry/transport/internal/peek"
	"github.com/saferetry/saferetry/transport/internal/replay"
)

// exchange is a request on its way down. Each segment has its own, and so has
// each runner of a hedge; its steps fill it in for those below them.
type exchange struct {
	req  *http.Request // never changed: send makes the copy that leaves
	body *replay.Source
	call *call

	to    *downstream // each step reads its own part of this downstream's policy
	hooks *hooks
	target
	place

	key      carriedKey
	entered  time.Duration // when it entered this segment, by the call's clock
	deadline deadline.Deadline
	attempt  time.Duration // the timeout that send starts; 0 for none
	kept     *peek.Body    // the body of the response that this attempt may replace
	isHedge  bool
	closing  bool // its attempts ask the downstream to close the key
	resumed  bool // it asks for the rest of a body that was cut

	timesBody      bool // each read of the response's body has a timeout
	defaultAttempt bool // the attempt timeout is the default one, which may be extended

	routeReads bool   // its route declares it a read
	route      uint16 // the index of its route in x.to.patterns, plus one; 0 for none
}

// result is an attempt, or a whole call, on its way up.
type result struct {
	resp *http.Response
	err  error
	classify.Verdict
	from       *attempt      // the send nearest the base; nil if nothing was sent
	rare       *rare         // nil for most
	took       time.Duration // as its timeout counts it
	sendsBelow int16         // the number of sends further down that it came back through
	health     circuit.Result
	local      bool // it was refused here, and nothing was sent
	fellBack   bool // its response is a fallback, and its verdict that of the failure
	hostIsFull bool // the refusal was the adaptive limit's, which another endpoint need not share

	followsDoubt bool // an earlier attempt ended Unknown, and not at a dial
	followsSend  bool // an earlier attempt was seen to leave, and ended Unknown
}

func verdictOf(outcome policy.Outcome, stop policy.Reason) classify.Verdict {
	return classify.Verdict{Outcome: outcome, Stop: stop}
}

// response is nil for the nil result that a panic leaves.
func (r *result) response() *http.Response {
	if r == nil {
		return nil
	}
	return r.resp
}

func (r *result) status() int {
	if r.resp == nil {
		return 0
	}
	return r.resp.StatusCode
}

func (r *result) discard() {
	if r.resp != nil {
		_ = r.resp.Body.Close()
	}
}

// refuse ends an attempt that has not been sent.
func (x *exchange) refuse(outcome policy.Outcome, reason policy.Reason, err error) *result {
	x.emit(Event{Kind: EventRefusal, Outcome: outcome, Reason: reason, Err: err})
	return &result{err: err, Verdict: verdictOf(outcome, reason), local: true}
}

// timeLeft returns the time until the first deadline, ours or the caller's.
func (x *exchange) timeLeft() time.Duration {
	left := x.deadline.Left(x.call.clock.Now())
	if at, ok := x.req.Context().Deadline(); ok {
		left = min(left, time.Until(at))
	}
	return left
}

// waitContext returns a context that ends with the call's time.
func (x *exchange) waitContext() (context.Context, context.CancelFunc) {
	if left := x.timeLeft(); left != policy.Forever {
		return context.WithTimeout(x.req.Context(), left)
	}
	return context.WithCancel(x.req.Context())
}

// sleep waits, and returns the error of [interruption].
func (x *exchange) sleep(wait time.Duration) error {
	if wait > 0 {
		timer := time.NewTimer(wait)
		defer timer.Stop()
		select {
		case <-timer.C:
		case <-x.req.Context().Done():
		case <-legacyCancel(x.req):
		}
	}
	return interruption(x.req)
}

// interruption returns why req has been cancelled or has timed out, or nil.
func interruption(req *http.Request) error {
	return interruptionIn(req.Context(), req)
}

// interruptionIn is [interruption] under a context derived from the request's.
func interruptionIn(ctx context.Context, req *http.Request) error {
	if err := ctx.Err(); err != nil {
		cause := context.Cause(ctx)
		if _, ours := errors.AsType[*deadline.Error](cause); ours || errors.Is(cause, err) {
			return cause
		}
		return fmt.Errorf("%w: %w", err, cause)
	}
	// A process that has been frozen wakes before its timers fire.
	if at, ok := ctx.Deadline(); ok && time.Until(at) <= 0 {
		return context.DeadlineExceeded
	}
	select {
	case <-legacyCancel(req):
		return context.Canceled
	default:
		return nil
	}
}

func legacyCancel(req *http.Request) <-chan struct{} {
	return req.Cancel //nolint:staticcheck // http.Client.Timeout still closes it
}

func reasonFor(interruption error) policy.Reason {
	if errors.Is(interruption, context.DeadlineExceeded) {
		return policy.ReasonDeadline
	}
	return policy.ReasonCanceled
}

// waitError returns the error of a wait, or the interruption that ended it.
func (x *exchange) waitError(err error) error {
	if err == nil {
		return nil
	}
	if interrupted := interruption(x.req); interrupted != nil {
		return interrupted
	}
	return err
}
