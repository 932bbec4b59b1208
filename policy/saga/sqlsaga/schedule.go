package sqlsaga

import (
	"context"
	"database/sql"
	"errors"
	"maps"
	"math"
	"time"

	"github.com/saferetry/saferetry/policy/saga"
)

const (
	duePage  = 100
	lastLook = 100 * time.Millisecond // the longest time between looks for due sagas

	// restTime passes before Work tries again a saga that it could not resume.
	restTime = 5 * time.Second
)

// scheduler gives each saga that is due to a free slot. A saga keeps its slot only
// while it can go on at once, so neither a slow step nor a wait holds up the others.
type scheduler[T any] struct {
	runner *Runner[T]

	heard   func(ending)  // is called when a saga gives up its slot
	restFor time.Duration // after a saga could not be resumed

	running map[string]bool
	resting map[string]*rest
	endings chan ending
	pause   time.Duration // between sweeps
	reading time.Duration // that the last sweep spent on its queries
}

// ending is how one saga's turn in a slot ended.
type ending struct {
	id       string
	finished bool  // the turn took it to its end or to a halt
	active   bool  // it has further to go
	err      error // why it could not be resumed
	again    bool  // its last turn ended with an error too
}

type rest struct {
	since time.Time
	due   bool // it was seen in the present sweep
}

type dueRow struct {
	id    string
	since int64
}

func scanDue(rows *sql.Rows) (r dueRow, err error) {
	err = rows.Scan(&r.id, &r.since)
	return r, err
}

func newScheduler[T any](r *Runner[T], restFor time.Duration, heard func(ending)) *scheduler[T] {
	return &scheduler[T]{
		runner: r, restFor: restFor, heard: heard,
		running: map[string]bool{}, resting: map[string]*rest{}, endings: make(chan ending, r.concurrency),
	}
}

// sweep starts each saga that is due now, the longest overdue first.
func (s *scheduler[T]) sweep(ctx context.Context) error {
	t, now := s.runner.table, time.Now().UnixMilli()
	s.reading = 0
	for after := (dueRow{since: math.MinInt64}); ; {
		asked := time.Now()
		page, err := query(ctx, t, scanDue, selectDue, t.saga, now, after.since, after.id, duePage)
		if s.reading += time.Since(asked); err != nil {
			return err
		}
		for _, after = range page {
			if s.start(ctx, after.id); ctx.Err() != nil {
				return ctx.Err()
			}
		}
		if len(page) < duePage {
			break
		}
	}
	maps.DeleteFunc(s.resting, func(_ string, r *rest) bool {
		gone := !r.due && time.Since(r.since) >= s.restFor
		r.due = false
		return gone
	})
	return nil
}

// start waits for a free slot, and resumes a saga in it.
func (s *scheduler[T]) start(ctx context.Context, id string) {
	if r := s.resting[id]; r != nil {
		if r.due = true; time.Since(r.since) < s.restFor {
			return
		}
	}
	if s.running[id] {
		return
	}
	if len(s.running) == s.runner.concurrency {
		s.end(<-s.endings)
	}
	if ctx.Err() == nil {
		s.running[id], s.pause = true, 0
		go func() { s.endings <- s.resume(ctx, id) }()
	}
}

func (s *scheduler[T]) resume(ctx context.Context, id string) ending {
	d := drive[T]{runner: s.runner, id: id}
	err := d.load(ctx)
	if err == nil {
		err = d.run(ctx)
	}
	e := ending{id: id, finished: d.finished, active: d.state.Status().Active()}
	_, corrupt := errors.AsType[*corruptError](err)
	switch {
	case ctx.Err() != nil && errors.Is(err, ctx.Err()):
		e.active = true
	case err != nil && !corrupt && !errors.Is(err, ErrNotFound):
		e.err = s.runner.errorAbout(id, err)
	}
	return e
}

func (s *scheduler[T]) end(e ending) {
	delete(s.running, e.id)
	e.again = s.resting[e.id] != nil
	if delete(s.resting, e.id); e.err != nil {
		s.resting[e.id] = &rest{since: time.Now(), due: true}
	}
	s.heard(e)
}

// idle waits until another sweep is worth its query. It waits longer after a slow
// one, as when the table has no index of due sagas.
func (s *scheduler[T]) idle(ctx context.Context) {
	s.pause = min(max(2*s.pause, firstPoll), lastLook)
	timer := time.NewTimer(max(s.pause, min(4*s.reading, restTime)))
	defer timer.Stop()
	for {
		select {
		case e := <-s.endings:
			if s.end(e); len(s.running) == 0 {
				return
			}
		case <-s.runner.stored:
			s.pause = 0 // its transaction is about to commit
			return
		case <-timer.C:
			return
		case <-ctx.Done():
			return
		}
	}
}

// drain waits for the sagas that hold a slot.
func (s *scheduler[T]) drain() {
	for len(s.running) > 0 {
		s.end(<-s.endings)
	}
}

// leftToOthers reports whether err only says that another process must run a saga.
func leftToOthers(err error) bool {
	return errors.Is(err, saga.ErrOtherDefinition) || errors.Is(err, saga.ErrNewer)
}
