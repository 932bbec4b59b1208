package sqlsaga

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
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
	waits  bool // for a saga that is not due or needs another definition, rather than return

	state    saga.State
	revision int64     // of the row, as last seen
	dueSince time.Time // of that revision

	began      bool // this drive made the row, so the end of its context cancels the saga
	cancelSent bool // and it has stored that cancellation
	cancelMet  bool // another call has stored one during a run
	adopted    bool // no process with a better definition came for the saga
	unsaved    bool // state holds the result of a move that the row does not
	finished   bool // this drive took the saga to its end or to a halt
	poll       time.Duration

	failing atomic.Bool // the database has answered the last write with an error
}

func (d *drive[T]) run(ctx context.Context) error {
	for {
		if d.began && ctx.Err() != nil && !d.cancelSent {
			if err := d.cancel(ctx); err != nil {
				return err
			}
		}
		active, leaving, unfit := d.state.Status().Active(), !d.began && ctx.Err() != nil, d.unfit()
		var err error
		switch {
		case active && !leaving && unfit == nil && !time.Now().Before(d.state.Due()):
			err = d.advance(ctx)
		case d.unsaved:
			_, err = d.save(ctx, d.asItIs)
			d.finished = err == nil && !d.state.Status().Active()
		case !active:
			return nil
		case leaving:
			return ctx.Err()
		case !d.waits:
			return unfit
		default:
			err = d.wait(ctx)
		}
		if err != nil {
			return err
		}
	}
}

// unfit returns why the saga is left to a process with another definition, if it is.
func (d *drive[T]) unfit() error {
	err := d.runner.saga.Accepts(d.state, 0)
	if err != nil && !d.adopted && !d.unsaved {
		d.adopted = d.runner.saga.Accepts(d.state, time.Since(d.dueSince)) == nil
	}
	if d.adopted {
		return nil
	}
	return err
}

// cancel stores the caller's cancellation, so that any process obeys it.
func (d *drive[T]) cancel(ctx context.Context) error {
	d.cancelSent = true
	if d.unsaved {
		d.state = d.state.Cancel()
		return nil
	}
	if err := d.storeCancel(ctx); err != nil {
		return err
	}
	return d.load(ctx)
}

// storeCancel writes a cancellation into the row. The row may hold the claim of
// a run that is under way, so the revision is one that its drive will recognise.
func (d *drive[T]) storeCancel(ctx context.Context) error {
	for {
		if err := d.load(ctx); err != nil {
			return err
		}
		next := d.state.Cancel()
		if d.runner.saga.Report(next).Cancelled == d.runner.saga.Report(d.state).Cancelled {
			return nil
		}
		won, err := d.swap(ctx, cancelled(d.revision), func() saga.State { return next })
		if won || err != nil {
			return err
		}
	}
}

// advance stores the last move's result and the next move's claim in one write.
// The move's time starts once that write has a connection, not while it queues.
func (d *drive[T]) advance(ctx context.Context) error {
	first := d.revision == 0
	var start time.Time
	won, err := d.save(ctx, func() saga.State {
		start = time.Now()
		return d.state.Interrupted(start)
	})
	if !won {
		return err
	}
	d.began = d.began || first
	claims := checkpoints[T]{drive: d}
	next := d.runner.saga.AdvanceSaving(ctx, d.state, start, claims.save)
	claims.wait()
	d.state, d.unsaved, d.poll = d.withCancel(next), true, 0
	return nil
}

// withCancel adds to state a cancellation that a save has met.
func (d *drive[T]) withCancel(state saga.State) saga.State {
	if d.cancelMet {
		return state.Cancel()
	}
	return state
}

// wait looks at the row now and then, as another process may be running the saga.
func (d *drive[T]) wait(ctx context.Context) error {
	d.poll = min(max(2*d.poll, firstPoll), lastPoll)
	pause := d.poll
	if left := time.Until(d.state.Due()); left > 0 {
		pause = min(pause, left)
	}
	if d.cancelSent {
		ctx = context.WithoutCancel(ctx)
	}
	if !sleep(ctx, pause) {
		return nil
	}
	return d.load(ctx)
}

func (d *drive[T]) load(ctx context.Context) error {
	if d.began {
		ctx = context.WithoutCancel(ctx)
	}
	stored, err := d.runner.table.loadInTurn(ctx, d.id)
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
	d.state, d.revision, d.dueSince = state, stored.revision, time.UnixMilli(max(stored.due, stored.changed))
	if stored.status != state.Status() || stored.due != dueOf(state) {
		// The row was repaired by hand. Its columns must follow its state, or
		// recovery would find it due for ever.
		_, err = d.save(ctx, d.asItIs)
	}
	return err
}

func (d *drive[T]) asItIs() saga.State { return d.state }

// save stores the state that next returns. If another process has written the row,
// it reports false and brings the drive up to date.
func (d *drive[T]) save(ctx context.Context, next func() saga.State) (bool, error) {
	revision := newRevision()
	won, err := d.swap(ctx, revision, next)
	switch {
	case err != nil:
		return false, err
	case won:
		d.revision, d.dueSince, d.unsaved = revision, time.Now(), false
		return true, nil
	case !d.unsaved:
		return false, d.load(ctx)
	}
	// A cancellation may have followed the claim, or this very write if the answer
	// to its commit was lost. Either way the result still stands.
	stored, err := d.runner.table.load(context.WithoutCancel(ctx), d.id)
	if err != nil && !errors.Is(err, ErrNotFound) {
		return false, fmt.Errorf("storing its progress: %w", err)
	}
	if stored.revision != cancelled(d.revision) && stored.revision != cancelled(revision) {
		return false, fmt.Errorf("%w; this one had got as far as: %v", ErrOvertaken, d.runner.saga.Report(d.state))
	}
	d.state, d.revision, d.cancelMet = d.state.Cancel(), stored.revision, true
	return false, nil
}

// swap reports false if the row is not at the drive's revision. A write is never cut
// off by ctx: if it had committed, a step that never ran would be in doubt.
func (d *drive[T]) swap(ctx context.Context, revision int64, next func() saga.State) (bool, error) {
	t, p := d.runner.table, policy.Idempotent()
	if d.began {
		ctx = context.WithoutCancel(ctx)
	}
	if d.unsaved {
		p.Retry = policy.Retries{MaxAttempts: 12, Backoff: policy.Exponential(50*time.Millisecond, 5*time.Second)}
	}
	if err := t.queue.enter(ctx, d.unsaved); err != nil {
		return false, err
	}
	defer t.queue.leave()
	// Do gets a context of its own, so as not to join an operation of the caller's.
	won, err := policy.Do(context.Background(), p, func(context.Context) (bool, error) {
		won, err := t.swap(context.WithoutCancel(ctx), d.id, d.revision, revision, next)
		d.failing.Store(err != nil)
		return won, err
	})
	if failed, ok := errors.AsType[*policy.Error](err); ok {
		return false, fmt.Errorf("storing its progress: %w", failed.Report.Cause)
	}
	return won, err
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
