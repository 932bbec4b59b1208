package transport

import (
	"errors"
	"fmt"

	"github.com/saferetry/saferetry/internal/hostmap"
	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport/internal/slots"
)

// Bulkhead bounds the requests in flight to a downstream, as p.Bulkhead says.
// A request holds its slot until its response's body ends or is closed, or its
// context ends.
func Bulkhead(p policy.Policy) Layer {
	return alone(p, func(next step) step { return bulkhead(adaptiveLimit(next)) })
}

func bulkhead(next step) step {
	return &gated[*bulkheadGate, slot]{
		on:     func(x *exchange) bool { return x.to.limitRule.bulkhead.MaxInFlight != 0 },
		find:   (*exchange).gates,
		create: func() *bulkheadGate { return new(bulkheadGate) },
		next:   next,
	}
}

var errNoSlot = errors.New("no slot is free; a response holds its slot until its body is closed, so look for one that is left open")

type bulkheadGate struct {
	slots   slots.Slots
	holders holders[struct{}]
}

type slot struct {
	tenant uint64
	shared bool // it belongs to the attempt for which this request is made
}

func (g *bulkheadGate) acquire(x *exchange) (slot, *result) {
	if _, ok := g.holders.around(x); ok {
		return slot{shared: true}, nil
	}
	s := slot{tenant: x.tenantHash()}
	if !g.slots.TryAcquire(s.tenant) {
		if err := g.await(x, s); err != nil {
			return s, x.refuse(policy.Transient, policy.ReasonBulkhead, fmt.Errorf("%w: %w", ErrBulkheadFull, err))
		}
	}
	g.holders.add(x, struct{}{})
	return s, nil
}

func (g *bulkheadGate) await(x *exchange, s slot) error {
	if x.isHedge {
		return errors.New("a hedge does not queue") // it may be behind its own twin
	}
	x.kept.Free() // it may hold the very slot that this attempt needs
	had := x.timeLeft()
	ctx, cancel := x.waitContext()
	defer cancel()
	if err := g.slots.Acquire(ctx, x.caller(), func() { x.emit(Event{Kind: EventWait, Reason: policy.ReasonBulkhead}) }); err != nil {
		if errors.Is(err, slots.ErrQueueFull) && x.to.limitRule.bulkhead.MaxQueue == 0 {
			err = errNoSlot
		}
		return x.waitError(err)
	}
	err := x.tooLate(had)
	if err != nil {
		g.slots.Release(s.tenant)
	}
	return err
}

func (g *bulkheadGate) done(x *exchange, s slot, r *result) {
	if s.shared {
		return
	}
	g.holders.remove(x)
	afterUse(x.req.Context(), r.response(), func() { g.slots.Release(s.tenant) })
}

func (g *bulkheadGate) update(rule *limitRule) {
	g.slots.Resize(rule.bulkhead.MaxInFlight, rule.bulkhead.MaxQueue)
}

func (g *bulkheadGate) snapshot(s *HostState) { s.InFlight, s.Queued = g.slots.Use() }

func (g *bulkheadGate) worth() hostmap.Worth {
	if taken, _ := g.slots.Use(); taken > 0 {
		return hostmap.Pinned
	}
	return hostmap.Nothing
}
