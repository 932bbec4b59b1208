package transport

import (
	"context"
	"time"

	"github.com/saferetry/saferetry/policy"
)

// Hedge sends a second attempt of a read that has taken p.Hedge.After, and
// returns the first success.
func Hedge(p policy.Policy) Layer {
	return alone(p, func(next step) step { return &hedge{next} })
}

type hedge struct{ next step }

func (h *hedge) enter(x *exchange) handler {
	if x.to.policy.Hedge.After == 0 || !x.call.read {
		return h.next.enter(x)
	}
	return h
}

func (h *hedge) roundTrip(x *exchange) *result {
	sendsBefore := x.call.sends.Load()
	first := h.start(*x, func(*result) {})
	timer := time.NewTimer(x.to.policy.Hedge.After)
	defer timer.Stop()
	select {
	case <-first.done:
		return first.win()
	case <-timer.C:
	}

	// A first attempt that is still held back here is not a slow answer.
	sends := x.call.sends.Load()
	if sends == sendsBefore || int(sends) >= x.to.policy.Retry.MaxAttempts || interruption(x.req) != nil || !x.body.CanShare() || !x.spend() {
		return first.win()
	}
	x.emit(Event{Kind: EventHedge, Duration: x.to.policy.Hedge.After})
	twin := *x
	twin.isHedge = true
	second := h.start(twin, func(r *result) {
		if r.local {
			twin.earn(r, true)
		}
	})
	second.isHedge = true

	sooner, later := first, second
	select {
	case <-first.done:
	case <-second.done:
		sooner, later = second, first
	}
	if !sooner.conclusive(x) {
		if <-later.done; later.outranks(sooner, x) {
			sooner, later = later, sooner
		}
		if sooner.result.Outcome != policy.Succeeded {
			sooner.result.RetryAfter = max(sooner.result.RetryAfter, later.result.RetryAfter)
		}
	}
	later.lose()
	return sooner.win()
}

// runner is an attempt on a goroutine of its own.
type runner struct {
	cancel   context.CancelFunc
	done     chan struct{}
	result   *result
	panicked func() // repeats the attempt's panic
	isHedge  bool
}

func (h *hedge) start(x exchange, after func(*result)) *runner {
	ctx, cancel := context.WithCancel(x.req.Context())
	x.req = x.req.WithContext(ctx)
	return run(cancel, func() *result {
		r := h.next.enter(&x).roundTrip(&x)
		after(r)
		return r
	})
}

func run(cancel context.CancelFunc, attempt func() *result) *runner {
	r := &runner{cancel: cancel, done: make(chan struct{}), result: &result{}}
	go func() {
		defer close(r.done)
		defer func() {
			if value := recover(); value != nil {
				r.panicked = func() { panic(value) }
			}
		}()
		r.result = attempt()
	}()
	return r
}

// conclusive reports whether the other runner need not be waited for.
func (r *runner) conclusive(x *exchange) bool {
	failsForGood := r.result.Outcome == policy.Permanent && !r.failedAlone(x)
	return r.panicked != nil || !r.result.local && (r.result.Outcome == policy.Succeeded || failsForGood)
}

// failedAlone reports whether a Permanent result may speak only of the runner's own
// connection or endpoint. A call without a hedge would not have ended on it.
func (r *runner) failedAlone(x *exchange) bool {
	res := r.result
	return res.Outcome == policy.Permanent && (res.misconfiguredHost() || r.isHedge && (res.resp == nil || x.hasEndpoints(res)))
}

// outranks reports whether r, which ended later than the other, has the result to go on with.
func (r *runner) outranks(other *runner, x *exchange) bool {
	return r.panicked != nil || !r.result.local && (other.result.local || !r.failedAlone(x) || other.result.misconfiguredHost())
}

// hasEndpoints reports whether this chain, or one below it, chose an endpoint for r.
func (x *exchange) hasEndpoints(r *result) bool {
	return x.tour != nil || r.from != nil && r.from.x.tour != nil
}

func (r *runner) win() *result {
	<-r.done
	afterClose(r.result.resp, r.cancel)
	if r.panicked != nil {
		r.panicked()
	}
	return r.result
}

func (r *runner) lose() {
	r.cancel()
	go func() {
		<-r.done
		r.result.discard()
	}()
}
