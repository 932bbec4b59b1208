package sqlsaga

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/saferetry/saferetry/internal/field"
	"github.com/saferetry/saferetry/internal/operation"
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
	purgeBatch = 1000
	purgePause = 5 * time.Millisecond // lets other processes have SQLite's write lock
)

// Runner runs one kind of saga, and keeps it in the table saferetry_saga. It is
// safe for concurrent use, and any number of runners may share the table.
type Runner[T any] struct {
	saga  *saga.Saga[T]
	table *table
	settings

	stored chan struct{} // tells this process's Work of a StartTx
}

// Option changes a default of [New].
type Option func(*settings)

type settings struct {
	concurrency int
	logger      *slog.Logger
}

// WithRecoveryConcurrency sets how many sagas one call of [Runner.Work] or
// [Runner.Recover] runs at once, from 1 to 10,000. The default is 8.
func WithRecoveryConcurrency(n int) Option {
	return func(s *settings) { s.concurrency = n }
}

// WithLogger sets where the runner logs the errors that it outlives. The default is
// [slog.Default].
func WithLogger(logger *slog.Logger) Option {
	return func(s *settings) { s.logger = logger }
}

// New returns a runner for s in db, which remains the caller's to close. It
// creates its tables if need be, which several processes may do at once. If they
// exist (see [Schema]), it needs no right to create or change any.
func New[T any](ctx context.Context, db *sql.DB, dialect Dialect, s *saga.Saga[T], options ...Option) (*Runner[T], error) {
	if db == nil || s == nil {
		return nil, errors.New("sqlsaga: the database or the saga is nil")
	}
	t := newTable(db, sqlschema.Dialect(dialect), s.Name())
	r := &Runner[T]{saga: s, table: t, settings: settings{concurrency: 8}, stored: make(chan struct{}, 1)}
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
	if err := addDueIndex(ctx, t); err != nil {
		r.warn(ctx, "sqlsaga: the index of due sagas could not be added, so looking for them is slower; add it with the SQL from Schema", err)
	}
	return r, nil
}

// Run takes a saga to its end, or to a halt. The error is nil only if it
// completed: see [saga.Report.Err]. After any other error than that, such as the
// database's, the saga may be unfinished; [Runner.Work] finishes it.
//
// If the id is stored already, Run ignores data and resumes that saga, or waits
// for the process that is running it or has the steps that it needs.
//
// If ctx ends, the running action is left to finish. The call that began the saga
// then compensates it; a call that resumed it only stops, and leaves it stored.
func (r *Runner[T]) Run(ctx context.Context, id string, data T) (saga.Report[T], error) {
	state, err := r.saga.Start(id, data, time.Now())
	if err != nil {
		return saga.Report[T]{}, err
	}
	d := drive[T]{runner: r, id: id, state: state, waits: true}
	return d.runInCaller(ctx)
}

// runInCaller runs the saga as a part of the caller's work. That work has written even
// if it is another process that makes the moves. If this call has made none, keyed work
// may run again, as after StartTx.
func (d *drive[T]) runInCaller(ctx context.Context) (saga.Report[T], error) {
	rep, err := d.outcome(d.run(ctx))
	if rep.Status != saga.Compensated {
		operation.WroteElsewhere(ctx)
	}
	return rep, err
}

// StartTx stores a new saga in tx, and runs nothing. So the saga exists if and only
// if tx commits, and [Runner.Work] then runs it. Tx must be a transaction on the
// runner's database. If the id is stored already, StartTx changes nothing.
//
// It cannot see whether tx commits. So if an operation, a policy.Do or a saga's step
// fails after it has stored a saga, its outcome is Unknown.
func (r *Runner[T]) StartTx(ctx context.Context, tx *sql.Tx, id string, data T) error {
	if tx == nil {
		return r.errorAbout(id, errors.New("the transaction is nil"))
	}
	state, err := r.saga.Start(id, data, time.Now())
	if err != nil {
		return err
	}
	args, err := r.table.values(id, newRevision(), state)
	if err == nil {
		_, err = tx.ExecContext(ctx, r.table.dialect.Bind(insertNewRow), args...)
	}
	if err != nil {
		return r.errorAbout(id, err)
	}
	operation.WroteElsewhere(ctx)
	select {
	case r.stored <- struct{}{}:
	default:
	}
	return nil
}

// Cancel stores that a saga must compensate rather than begin another action: see
// [saga.State.Cancel]. It works from any process, and runs nothing. A step that is
// running finishes first, a halted saga still waits for its answer, and a finished
// one stays as it is.
func (r *Runner[T]) Cancel(ctx context.Context, id string) error {
	d := drive[T]{runner: r, id: id}
	if err := d.storeCancel(ctx); err != nil {
		return r.errorAbout(id, err)
	}
	return nil
}

// Answer stores a person's answer to a halt, and runs nothing: [Runner.Work] goes on
// from it. So it also serves a program whose definition is [saga.WithoutSteps]. The
// error matches [saga.ErrStale] if the saga is not in that halt.
func (r *Runner[T]) Answer(ctx context.Context, id string, resolution saga.Resolution[T]) error {
	d := drive[T]{runner: r, id: id}
	refusal, err := d.answer(ctx, resolution)
	if err != nil {
		return r.errorAbout(id, err)
	}
	return refusal
}

// Resolve is [Runner.Answer], and then resumes the saga as [Runner.Run] does. If
// the runner's definition lacks a step that is still needed, it returns once the
// answer is stored, with an error that matches [saga.ErrOtherDefinition].
func (r *Runner[T]) Resolve(ctx context.Context, id string, resolution saga.Resolution[T]) (saga.Report[T], error) {
	d := drive[T]{runner: r, id: id, waits: true}
	refusal, err := d.answer(ctx, resolution)
	if err != nil {
		return d.outcome(err)
	}
	if refusal != nil {
		return r.saga.Report(d.state), refusal
	}
	if err := d.unfit(); err != nil {
		return r.saga.Report(d.state), r.errorAbout(id, fmt.Errorf("the answer is stored, and %w", err))
	}
	return d.runInCaller(ctx)
}

// answer stores a resolution, unless the saga refuses it.
func (d *drive[T]) answer(ctx context.Context, resolution saga.Resolution[T]) (refusal, err error) {
	for err = d.load(ctx); err == nil; {
		resolved, refusal := d.runner.saga.Resolve(d.state, resolution, time.Now())
		if refusal != nil {
			return refusal, nil
		}
		var won bool
		if won, err = d.save(ctx, func() saga.State { return resolved }); won {
			d.state = resolved
			return nil, nil
		}
	}
	return nil, err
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

func (r *Runner[T]) errorAbout(id string, err error) error {
	return fmt.Errorf("sqlsaga: saga %s %.255q: %w", r.table.saga, id, err)
}
