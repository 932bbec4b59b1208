package saga

import (
	"context"
	"time"

	"github.com/saferetry/saferetry/policy"
)

// Run takes a new saga to its end, or to a halt, in memory. The error is nil only
// if it completed: see [Report.Err].
//
// When ctx ends, the running action is left to finish and the saga compensates,
// so Run outlasts ctx. Run does not remember ids: given one twice, it sends the
// same keys twice, and halts if a downstream marks its answer as a replay.
// Use a driver for a saga that must survive the process.
func (s *Saga[T]) Run(ctx context.Context, id string, data T) (Report[T], error) {
	state, err := s.Start(id, data, time.Now())
	if err != nil {
		return Report[T]{}, policy.Mark(err, policy.Permanent)
	}
	return s.Resume(ctx, state)
}

// Resume is [Saga.Run] for a saga that has begun, such as one that has just been
// resolved. Resume each state once: it cannot know what became of a copy.
func (s *Saga[T]) Resume(ctx context.Context, state State) (Report[T], error) {
	cancelled := ctx.Done()
	for state.Status().Active() {
		if cancelled != nil && ctx.Err() != nil {
			state, cancelled = state.Cancel(), nil
		}
		if now := time.Now(); !now.Before(state.Due()) {
			state, _ = s.advance(ctx, state, now, nil)
			continue
		}
		select {
		case <-time.After(time.Until(state.Due())):
		case <-cancelled:
		}
	}
	if cancelled != nil && ctx.Err() != nil {
		state = state.Cancel() // it may have halted meanwhile
	}
	rep := s.Report(state)
	return rep, rep.Err()
}
