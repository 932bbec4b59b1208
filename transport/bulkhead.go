package transport

import (
	"errors"
	"fmt"

	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport/internal/slots"
)

// Bulkhead bounds the requests in flight to a downstream, as p.Bulkhead says.
// A request holds its slot until its response's body is closed.
func Bulkhead(p policy.Policy) Layer {
	return alone(p, func(next step) step { return &bulkhead{next} })
}

type bulkhead struct{ next step }

func (b *bulkhead) roundTrip(x *exchange) (r *result) {
	if x.to.limitRule.bulkhead.MaxInFlight == 0 {
		return b.next.roundTrip(x)
	}
	places := &x.limits().slots
	if !places.TryAcquire() {
		if err := x.queue(places); err != nil {
			return x.refuse(policy.Transient, policy.ReasonBulkhead, fmt.Errorf("%w: %w", ErrBulkheadFull, err))
		}
	}
	defer func() { afterClose(r.response(), places.Release) }()
	return b.next.roundTrip(x)
}

func (x *exchange) queue(places *slots.Slots) error {
	if x.isHedge {
		return errors.New("a hedge does not queue") // it may be behind its own twin
	}
	x.kept.Free() // it may hold the very slot that this attempt needs
	ctx, cancel := x.waitContext()
	defer cancel()
	return x.waitError(places.Acquire(ctx, func() {
		x.emit(Event{Kind: EventWait, Reason: policy.ReasonBulkhead})
	}))
}
