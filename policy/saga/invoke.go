package saga

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/saferetry/saferetry/policy"
)

// invoke runs one of the user's functions, and turns a panic into an error.
func (m *move[T]) invoke(ctx context.Context, call Call, end time.Time, fn func(context.Context) error) (err error) {
	ctx, cancel := context.WithDeadline(ctx, end)
	defer func() {
		if value := recover(); value != nil {
			err = newPanicError(value)
		}
		cancel()
		began := m.now
		m.now = time.Now().UTC()
		m.call, m.took = call, max(m.now.Sub(began), 0)
		if call == CallRun {
			m.Tries.Spent += m.took
		}
	}()
	if err = fn(&punctual{Context: ctx, end: end, cancel: cancel}); err != nil {
		_ = describe(err) // an error's methods are the user's code too, and those of a typed nil panic
	}
	return err
}

// punctual is a context that reads the clock whenever it is asked whether it has
// ended. A process that was paused wakes before its timers fire, and by then
// another process may have taken the saga over.
type punctual struct {
	context.Context
	end    time.Time
	cancel context.CancelFunc
}

// timerPatience is how long an overdue timer may take to fire. It may be far off,
// since it does not count the time for which a machine was suspended.
const timerPatience = 100 * time.Millisecond

func (c *punctual) Done() <-chan struct{} {
	done := c.Context.Done()
	if c.Context.Err() == nil && !time.Now().Before(c.end) {
		select {
		case <-done:
		case <-time.After(timerPatience):
			c.cancel()
		}
	}
	return done
}

func (c *punctual) Err() error {
	c.Done()
	return c.Context.Err()
}

// attemptsOf counts what the chain sent for one run, or the run itself.
func attemptsOf(rep policy.Report) int {
	if inner, ok := errors.AsType[*policy.Error](rep.Cause); ok {
		return max(rep.Attempts, inner.Report.Attempts, 1)
	}
	return max(rep.Attempts, 1)
}

// reasonOf returns why the chain, or a policy.Do in the step, stopped trying.
func reasonOf(rep policy.Report) policy.Reason {
	if inner, ok := errors.AsType[*policy.Error](rep.Cause); ok {
		return cmp.Or(rep.Reason, inner.Report.Reason)
	}
	return rep.Reason
}

// repeatable reports whether a run's report leaves a repeat open. It does not if
// the state machine has refused one inside the run, or has found it hopeless.
func repeatable(rep policy.Report) bool {
	if inner, ok := errors.AsType[*policy.Error](rep.Cause); ok && inner.Report.Key != "" && inner.Report.Key != rep.Key {
		return false // the write went out on another context, under another key
	}
	reason := reasonOf(rep)
	return reason != policy.ReasonUnsafe && reason != policy.ReasonPermanent && policy.OutcomeOf(rep.Cause) != policy.Permanent
}
