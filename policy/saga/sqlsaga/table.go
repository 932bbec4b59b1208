package sqlsaga

import (
	"context"
	"database/sql"
	"fmt"
	"math"
	"math/rand/v2"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/saferetry/saferetry/internal/sqlschema"
	"github.com/saferetry/saferetry/policy/saga"
)

const (
	statementTimeout = 10 * time.Second
	lockPause        = time.Millisecond // between tries for another process's SQLite lock
)

// table is one saga's rows.
type table struct {
	db      *sql.DB
	dialect sqlschema.Dialect
	saga    string

	// writer queues SQLite's writers in order; its own busy handler lets some starve.
	writer chan struct{}
	queue  queue
}

func newTable(db *sql.DB, dialect sqlschema.Dialect, name string) *table {
	return &table{db: db, dialect: dialect, saga: name, writer: make(chan struct{}, 1), queue: newQueue(db, dialect)}
}

type row struct {
	id       string
	revision int64
	status   saga.Status
	due      int64
	changed  int64
	state    []byte
}

// newRevision is random, so that a process that slept through a purge cannot
// take a new saga with the same id for its own. Zero means "not stored".
func newRevision() int64 { return 1 + rand.Int64N(math.MaxInt64) }

// dueOf rounds up, so a row is never due before its state.
func dueOf(state saga.State) int64 { return max(state.Due().UnixMilli()+1, 0) }

// cancelled is the revision that a cancellation gives a row. A drive that finds it
// knows that its own claim stands, and that nothing else has changed.
func cancelled(revision int64) int64 { return -revision }

// values are a row's columns, in the order that the statements want them.
func (t *table) values(id string, revision int64, state saga.State) ([]any, error) {
	text, err := state.MarshalJSON()
	return []any{t.saga, id, revision, string(state.Status()), dueOf(state), time.Now().UnixMilli(), string(text)}, err
}

// swap stores a state as revision to, and reports false if the row is not at from.
// It calls next for the state only when the write is about to be made.
func (t *table) swap(ctx context.Context, id string, from, to int64, next func() saga.State) (bool, error) {
	statement, condition := insertRow, []any(nil)
	if from != 0 {
		statement, condition = updateRow, []any{from}
	}
	n, err := t.write(ctx, statement, func() ([]any, error) {
		args, err := t.values(id, to, next())
		return append(args, condition...), err
	})
	return n > 0, err
}

func (t *table) loadInTurn(ctx context.Context, id string) (row, error) {
	if err := t.queue.enter(ctx, false); err != nil {
		return row{}, err
	}
	defer t.queue.leave()
	return t.load(ctx, id)
}

func (t *table) load(ctx context.Context, id string) (row, error) {
	if !utf8.ValidString(id) || strings.ContainsRune(id, 0) {
		return row{}, ErrNotFound // no saga can have it, and PostgreSQL would refuse to look
	}
	rows, err := query(ctx, t, scanRow, selectRow, t.saga, id)
	if err != nil {
		return row{}, err
	}
	if len(rows) == 0 {
		return row{}, ErrNotFound
	}
	return rows[0], nil
}

func scanRow(rows *sql.Rows) (r row, err error) {
	err = rows.Scan(&r.id, &r.revision, &r.status, &r.due, &r.changed, &r.state)
	return r, err
}

func scanID(rows *sql.Rows) (id string, err error) {
	err = rows.Scan(&id)
	return id, err
}

func (t *table) exec(ctx context.Context, statement string, args ...any) (changed int64, err error) {
	return t.write(ctx, statement, func() ([]any, error) { return args, nil })
}

// write asks for the statement's arguments once it has a connection.
func (t *table) write(ctx context.Context, statement string, arguments func() ([]any, error)) (changed int64, err error) {
	ctx, cancel := context.WithTimeout(ctx, statementTimeout)
	defer cancel()
	if t.dialect == sqlschema.SQLite {
		if err := take(ctx, t.writer); err != nil {
			return 0, fmt.Errorf("waiting for SQLite's write lock: %w", err)
		}
		defer func() { <-t.writer }()
	}
	err = whileBusy(ctx, func() error {
		conn, err := t.db.Conn(ctx)
		if err != nil {
			return err
		}
		defer conn.Close()
		args, err := arguments()
		if err != nil {
			return err
		}
		result, err := conn.ExecContext(ctx, t.dialect.Bind(statement), args...)
		if err == nil {
			changed, err = result.RowsAffected()
		}
		return err
	})
	return changed, err
}

// query reads every row before it returns, so it never holds a connection that
// its caller may need.
func query[R any](ctx context.Context, t *table, scan func(*sql.Rows) (R, error), statement string, args ...any) (all []R, err error) {
	ctx, cancel := context.WithTimeout(ctx, statementTimeout)
	defer cancel()
	err = whileBusy(ctx, func() error {
		rows, err := t.db.QueryContext(ctx, t.dialect.Bind(statement), args...)
		if err != nil {
			return err
		}
		defer rows.Close()
		for all = nil; rows.Next(); {
			r, err := scan(rows)
			if err != nil {
				return err
			}
			all = append(all, r)
		}
		return rows.Err()
	})
	return all, err
}

func whileBusy(ctx context.Context, try func() error) error {
	err := try()
	for sqlschema.Busy(err) && sleep(ctx, lockPause) {
		err = try()
	}
	return err
}

// sleep reports false if ctx ended first.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}
