package sqlsaga

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/policy/saga"
)

// The first and the longest time between looks at a saga that is not due.
const (
	firstPoll = 10 * time.Millisecond
	lastPoll  = time.Second
)

// drive is one process's turn with one saga.
type drive[T any] struct {
	runner *Runner[T]
	id     string
	waits  bool // for a saga that is not due, rather than return

	state    saga.State
	revision int64 // of the row, as last seen
	began    bool  // this drive made the row
	unsaved  bool  // state holds the result of a move that the row does not
	finished bool  // this drive took the saga to its end or to a halt
	poll     time.Duration
}

func (d *drive[T]) run(ctx context.Context) error {
	for {
		if d.began && ctx.Err() != nil {
			d.state = d.state.Cancel()
		}
		now := time.Now()
		var err error
		switch leaving := !d.began && ctx.Err() != nil; {
		case d.state.Status().Active() && !now.Before(d.state.Due()) && !leaving:
			err = d.advance(ctx, now)
		case d.unsaved:
			_, err = d.save(ctx, d.state)
			d.finished = err == nil && !d.state.Status().Active()
		case !d.state.Status().Active():
			return nil
		case leaving:
			return ctx.Err()
		case !d.waits:
			return nil
		default:
			err = d.wait(ctx)
		}
		if err != nil {
			return err
		}
	}
}

// advance stores the last move's result and the next move's claim in one write.
func (d *drive[T]) advance(ctx context.Context, now time.Time) error {
	first := d.revision == 0
	won, err := d.save(ctx, d.state.Interrupted(now))
	if err != nil {
		return err
	}
	if !won {
		return d.load(ctx)
	}
	d.began = d.began || first
	d.state, d.unsaved, d.poll = d.runner.saga.Advance(ctx, d.state, now), true, 0
	return nil
}

// wait looks at the row now and then, as another process may be running the saga.
func (d *drive[T]) wait(ctx context.Context) error {
	d.poll = min(max(2*d.poll, firstPoll), lastPoll)
	if d.began && ctx.Err() != nil {
		ctx = context.WithoutCancel(ctx) // run has seen it
	}
	if !sleep(ctx, min(d.poll, time.Until(d.state.Due()))) {
		return nil
	}
	return d.load(ctx)
}

func (d *drive[T]) load(ctx context.Context) error {
	if d.began {
		ctx = context.WithoutCancel(ctx)
	}
	stored, err := d.runner.table.load(ctx, d.id)
	if err != nil || stored.revision == d.revision && d.revision != 0 {
		return err
	}
	state, err := d.runner.parse(stored)
	if corrupt, ok := errors.AsType[*corruptError](err); ok && stored.status != saga.Halted {
		corrupt.since = time.Now().UTC()
		if _, err := d.runner.table.exec(ctx, haltRow, d.runner.table.saga, d.id, corrupt.since.UnixMilli(), stored.revision); err != nil {
			return err
		}
		d.finished = true
	}
	if err != nil {
		return err
	}
	d.state, d.revision = state, stored.revision
	if stored.status != state.Status() || stored.due != dueOf(state) {
		// The row was repaired by hand. Its columns must follow its state, or
		// recovery would find it due for ever.
		_, err = d.save(ctx, state)
	}
	return err
}

// save reports false if another process has written the row. A write is never cut
// off by ctx: if it had committed, a step that never ran would be in doubt.
func (d *drive[T]) save(ctx context.Context, state saga.State) (bool, error) {
	p := policy.Idempotent()
	if d.unsaved {
		p.Retry = policy.Retries{MaxAttempts: 12, Backoff: policy.Exponential(50*time.Millisecond, 5*time.Second)}
	}
	revision := newRevision()
	// Do gets a context of its own, so as not to join an operation of the caller's.
	won, err := policy.Do(context.Background(), p, func(context.Context) (bool, error) {
		return d.runner.table.swap(context.WithoutCancel(ctx), d.id, d.revision, revision, state)
	})
	if failed, ok := errors.AsType[*policy.Error](err); ok {
		return false, fmt.Errorf("storing its progress: %w", failed.Report.Cause)
	}
	if !won && d.unsaved {
		return false, fmt.Errorf("%w; this one had got as far as: %v", ErrOvertaken, d.runner.saga.Report(d.state))
	}
	if won {
		d.revision, d.unsaved = revision, false
	}
	return won, nil
}

// outcome is what a caller gets from a drive that ended with err. It gives no
// status that the row may not have.
func (d *drive[T]) outcome(err error) (saga.Report[T], error) {
	rep := saga.Report[T]{Saga: d.runner.table.saga, ID: d.id}
	if corrupt, ok := errors.AsType[*corruptError](err); ok {
		rep = d.runner.corruptReport(d.id, corrupt)
	} else if err != nil {
		return rep, d.runner.errorAbout(d.id, err)
	} else {
		rep = d.runner.saga.Report(d.state)
	}
	return rep, rep.Err()
}
