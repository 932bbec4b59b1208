package sqlsaga

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"sync"
	"time"
)

// maxRecoveryErrors bounds the errors that one Recover returns.
const maxRecoveryErrors = 10

// Recover resumes the sagas that are running or compensating, and returns when
// each has ended or halted. It returns how many it took there itself.
//
// It is safe beside other runners, as it leaves a run alone until its timeout has
// passed. So after a crash it may wait that long. If ctx ends, it lets the runs
// that it has begun finish, and leaves the sagas stored; it cancels none.
//
// A saga that is compensated or halts is no error. One that cannot be resumed is,
// and does not hold up the others.
func (r *Runner[T]) Recover(ctx context.Context) (int, error) {
	rec := recovery[T]{runner: r, failed: map[string]bool{}}
	err := rec.run(ctx)
	if err != nil {
		err = fmt.Errorf("sqlsaga: recovering: %w", err)
	}
	if more := len(rec.failed) - len(rec.errs); more > 0 {
		rec.errs = append(rec.errs, fmt.Errorf("and %d more", more))
	}
	return rec.finished, errors.Join(append(rec.errs, err)...)
}

// recovery works in passes, and a saga that must wait is put back until a later
// one. So a long wait holds no worker, and hides no saga that is orphaned meanwhile.
type recovery[T any] struct {
	runner  *Runner[T]
	awaited map[string]bool // active at the first pass

	mu       sync.Mutex
	finished int
	failed   map[string]bool
	errs     []error
}

type activeRow struct {
	id  string
	due int64
}

func scanActive(rows *sql.Rows) (r activeRow, err error) {
	err = rows.Scan(&r.id, &r.due)
	return r, err
}

func (rec *recovery[T]) run(ctx context.Context) error {
	t := rec.runner.table
	for poll := firstPoll; ; poll = min(2*poll, lastPoll) {
		rows, err := query(ctx, t, scanActive, selectActive, t.saga)
		if err != nil {
			return err
		}
		due, wait, done := rec.plan(rows, poll)
		if done {
			return nil
		}
		rec.pass(ctx, due)
		if len(due) == 0 {
			sleep(ctx, max(wait, firstPoll))
		}
		if ctx.Err() != nil {
			return ctx.Err()
		}
	}
}

// plan returns the sagas that are due, and how long until the next is.
func (rec *recovery[T]) plan(rows []activeRow, poll time.Duration) (due []string, wait time.Duration, done bool) {
	if rec.awaited == nil {
		rec.awaited = make(map[string]bool, len(rows))
		for _, row := range rows {
			rec.awaited[row.id] = true
		}
	}
	wait, done = poll, true
	for _, row := range rows {
		if rec.failed[row.id] {
			continue
		}
		done = done && !rec.awaited[row.id]
		if left := time.Until(time.UnixMilli(row.due)); left > 0 {
			wait = min(wait, left)
		} else {
			due = append(due, row.id)
		}
	}
	return due, wait, done
}

func (rec *recovery[T]) pass(ctx context.Context, due []string) {
	var workers sync.WaitGroup
	slots := make(chan struct{}, rec.runner.concurrency)
	for _, id := range due {
		if slots <- struct{}{}; ctx.Err() != nil {
			break
		}
		workers.Go(func() {
			defer func() { <-slots }()
			rec.resume(ctx, id)
		})
	}
	workers.Wait()
}

func (rec *recovery[T]) resume(ctx context.Context, id string) {
	d := drive[T]{runner: rec.runner, id: id}
	err := d.load(ctx)
	if err == nil {
		err = d.run(ctx)
	}
	rec.mu.Lock()
	defer rec.mu.Unlock()
	if d.finished {
		rec.finished++
	}
	_, corrupt := errors.AsType[*corruptError](err)
	if err == nil || corrupt || errors.Is(err, ErrNotFound) || ctx.Err() != nil && errors.Is(err, ctx.Err()) {
		return
	}
	rec.failed[id] = true
	if len(rec.errs) < maxRecoveryErrors {
		rec.errs = append(rec.errs, rec.runner.errorAbout(id, err))
	}
}
