package sqlsaga

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"iter"
	"time"

	"github.com/saferetry/saferetry/internal/field"
	"github.com/saferetry/saferetry/internal/sqlschema"
	"github.com/saferetry/saferetry/policy/saga"
)

var (
	// ErrNotFound means that no saga has the id, or that it has been purged.
	ErrNotFound = errors.New("no saga has this id")

	// ErrOvertaken means that a run outlasted its timeout, and another process
	// took the saga over without its result. The error says what that was.
	ErrOvertaken = errors.New("another process took the saga over")
)

const (
	haltedPage = 100
	purgeBatch = 1000
	purgePause = 5 * time.Millisecond // lets other processes have SQLite's write lock
)

// Runner runs one kind of saga, and keeps it in the table saferetry_saga. It is
// safe for concurrent use, and any number of runners may share the table.
type Runner[T any] struct {
	saga  *saga.Saga[T]
	table *table
	settings
}

// Option changes a default of [New].
type Option func(*settings)

type settings struct {
	concurrency int
}

// WithRecoveryConcurrency sets how many sagas one call of [Runner.Recover] works
// on at once, from 1 to 10,000. The default is 8.
func WithRecoveryConcurrency(n int) Option {
	return func(s *settings) { s.concurrency = n }
}

// New returns a runner for s in db, which remains the caller's to close. It
// creates or upgrades its tables if need be, which several processes may do at
// once. If they are up to date (see [Schema]), it needs no right to create any.
func New[T any](ctx context.Context, db *sql.DB, dialect Dialect, s *saga.Saga[T], options ...Option) (*Runner[T], error) {
	if db == nil || s == nil {
		return nil, errors.New("sqlsaga: the database or the saga is nil")
	}
	t := &table{db: db, dialect: sqlschema.Dialect(dialect), saga: s.Name(), writer: make(chan struct{}, 1)}
	r := &Runner[T]{saga: s, table: t, settings: settings{concurrency: 8}}
	for _, option := range options {
		if option != nil {
			option(&r.settings)
		}
	}
	err := field.Range("the recovery concurrency", r.concurrency, 1, 10_000)
	if err == nil {
		err = schema.Migrate(ctx, db, t.dialect)
	}
	if err != nil {
		return nil, fmt.Errorf("sqlsaga: %w", err)
	}
	return r, nil
}

// Run takes a saga to its end, or to a halt. The error is nil only if it
// completed: see [saga.Report.Err]. After any other error than that, such as the
// database's, the saga may be unfinished; [Runner.Recover] finishes it.
//
// If the id is stored already, Run ignores data and resumes that saga, or waits
// for the process that is running it.
//
// If ctx ends, the running action is left to finish. The call that began the saga
// then compensates it; a call that resumed it only stops, and leaves it stored.
func (r *Runner[T]) Run(ctx context.Context, id string, data T) (saga.Report[T], error) {
	state, err := r.saga.Start(id, data, time.Now())
	if err != nil {
		return saga.Report[T]{}, err
	}
	d := drive[T]{runner: r, id: id, state: state, waits: true}
	return d.outcome(d.run(ctx))
}

// Resolve gives a halted saga a person's answer, and then resumes it as
// [Runner.Run] does. The error matches [saga.ErrStale] if the answer was not
// taken because the saga is not in that halt.
func (r *Runner[T]) Resolve(ctx context.Context, id string, resolution saga.Resolution[T]) (saga.Report[T], error) {
	d := drive[T]{runner: r, id: id, waits: true}
	if err := d.load(ctx); err != nil {
		return d.outcome(err)
	}
	resolved, err := r.saga.Resolve(d.state, resolution, time.Now())
	if err != nil {
		return r.saga.Report(d.state), err
	}
	won, err := d.save(ctx, resolved)
	if err != nil {
		return d.outcome(err)
	}
	if !won {
		return r.Resolve(ctx, id, resolution) // to judge it against what is stored now
	}
	d.state = resolved
	return d.outcome(d.run(ctx))
}

// Get reports on a saga without running it. Its error is only ever about the
// look-up. An operation that is running now shows as Unknown.
func (r *Runner[T]) Get(ctx context.Context, id string) (saga.Report[T], error) {
	stored, err := r.table.load(ctx, id)
	if err != nil {
		return saga.Report[T]{}, r.errorAbout(id, err)
	}
	return r.report(stored)
}

// Halted lists the sagas that wait for a person, in order of id. The loop may
// resolve them as it goes. A state from a later release gives an error that
// matches [saga.ErrNewer], and the list goes on; any other error ends it.
func (r *Runner[T]) Halted(ctx context.Context) iter.Seq2[saga.Report[T], error] {
	return func(yield func(saga.Report[T], error) bool) {
		for after := ""; ; {
			page, err := query(ctx, r.table, scanRow, selectHalted, r.table.saga, after, haltedPage)
			if err != nil {
				yield(saga.Report[T]{}, fmt.Errorf("sqlsaga: listing halted sagas: %w", err))
				return
			}
			for _, stored := range page {
				if after = stored.id; !yield(r.report(stored)) {
					return
				}
			}
			if len(page) < haltedPage {
				return
			}
		}
	}
}

// Purge deletes the sagas that completed or were compensated at least age ago,
// and returns how many, even after an error. A purged id would run again, so keep
// each for as long as anyone may repeat it.
func (r *Runner[T]) Purge(ctx context.Context, age time.Duration) (int64, error) {
	err := field.AtLeast("age", age, 0)
	before := time.Now().Add(-age).UnixMilli()
	var total int64
	for err == nil {
		var n int64
		n, err = r.table.exec(ctx, deleteFinished, r.table.saga, before, purgeBatch)
		if total += n; err == nil && n < purgeBatch {
			return total, nil
		}
		sleep(ctx, purgePause)
	}
	return total, fmt.Errorf("sqlsaga: purging: %w", err)
}

func (r *Runner[T]) report(stored row) (saga.Report[T], error) {
	state, err := r.parse(stored)
	if corrupt, ok := errors.AsType[*corruptError](err); ok {
		return r.corruptReport(stored.id, corrupt), nil
	}
	if err != nil {
		return saga.Report[T]{Saga: r.table.saga, ID: stored.id}, r.errorAbout(stored.id, err)
	}
	return r.saga.Report(state), nil
}

func (r *Runner[T]) errorAbout(id string, err error) error {
	return fmt.Errorf("sqlsaga: saga %s %.255q: %w", r.table.saga, id, err)
}
