package sqlsaga

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"

	"github.com/saferetry/saferetry/policy"
)

// maxRecoveryErrors bounds the errors that one Recover returns.
const maxRecoveryErrors = 10

// Work runs each saga when it is due, until ctx ends: those from [Runner.StartTx],
// those that were answered or cancelled, and those whose process died. Any number
// of processes may call it.
//
// When ctx ends, Work lets the running steps finish, stores their results and
// returns nil. It cancels no saga, so nothing is undone. An error from the database
// does not end it: it logs the error and tries again.
func (r *Runner[T]) Work(ctx context.Context) error {
	s := newScheduler(r, restTime, func(e ending) {
		// A saga that is left to others is met again and again, and logged once.
		if e.err != nil && (!e.again || !leftToOthers(e.err)) {
			r.warn(ctx, "sqlsaga: a saga could not be resumed", e.err)
		}
	})
	defer s.drain()
	for pause := lastLook; ctx.Err() == nil; {
		if err := s.sweep(ctx); err != nil && ctx.Err() == nil {
			r.warn(ctx, "sqlsaga: the sagas that are due could not be read", err)
			sleep(ctx, pause)
			pause = min(2*pause, restTime)
			continue
		}
		pause = lastLook
		s.idle(ctx)
	}
	return nil
}

func (r *Runner[T]) warn(ctx context.Context, message string, err error) {
	cmp.Or(r.logger, slog.Default()).LogAttrs(ctx, slog.LevelWarn, message, slog.String("saga", r.table.saga), slog.String("error", err.Error()))
}

// Recover is [Runner.Work] for a program that must end. It returns when each saga
// that was running or compensating at the start has ended or halted, and says how
// many sagas it took there itself.
//
// It leaves a run alone until its timeout has passed, so after a crash it may wait
// that long. If ctx ends, it lets the running steps finish and cancels no saga.
//
// A saga that is compensated or halts is no error. One that cannot be resumed is,
// and does not hold up the others. The error matches [saga.ErrOtherDefinition] or
// [saga.ErrNewer] for a saga that is left to another process.
func (r *Runner[T]) Recover(ctx context.Context) (int, error) {
	rec := recovery[T]{runner: r, over: map[string]bool{}}
	err := rec.run(ctx)
	if err != nil {
		err = fmt.Errorf("sqlsaga: recovering: %w", err)
	}
	if more := rec.failed - len(rec.errs); more > 0 {
		rec.errs = append(rec.errs, fmt.Errorf("and %d more", more))
	}
	return rec.finished, errors.Join(append(rec.errs, err)...)
}

// recovery is one call of Recover.
type recovery[T any] struct {
	runner  *Runner[T]
	awaited []string        // active at the start, and not yet seen to stop
	over    map[string]bool // stopped in this call, or could not be resumed

	finished, failed int
	errs             []error
}

func (rec *recovery[T]) run(ctx context.Context) (err error) {
	t := rec.runner.table
	if rec.awaited, err = query(ctx, t, scanID, selectActive, t.saga); err != nil {
		return err
	}
	s := newScheduler(rec.runner, policy.Forever, rec.note) // each error is reported once
	defer s.drain()
	for {
		if done, err := rec.done(ctx, s.running); done || err != nil {
			return err
		}
		if err := s.sweep(ctx); err != nil {
			return err
		}
		if s.idle(ctx); ctx.Err() != nil {
			return ctx.Err()
		}
	}
}

func (rec *recovery[T]) note(e ending) {
	if e.finished {
		rec.finished++
	}
	if !e.active || e.err != nil {
		rec.over[e.id] = true
	}
	if e.err == nil {
		return
	}
	if rec.failed++; len(rec.errs) < maxRecoveryErrors {
		rec.errs = append(rec.errs, e.err)
	}
}

// done looks only as far as the first awaited saga that is still active.
func (rec *recovery[T]) done(ctx context.Context, running map[string]bool) (bool, error) {
	for ; len(rec.awaited) > 0; rec.awaited = rec.awaited[1:] {
		id := rec.awaited[0]
		if running[id] {
			return false, nil
		}
		if rec.over[id] {
			continue
		}
		stored, err := rec.runner.table.load(ctx, id)
		if !errors.Is(err, ErrNotFound) && (err != nil || stored.status.Active()) {
			return false, err
		}
	}
	return true, nil
}
