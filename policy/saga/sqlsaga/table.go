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

// swap stores state as revision to, and reports false if the row is not at from.
func (t *table) swap(ctx context.Context, id string, from, to int64, state saga.State) (bool, error) {
	text, err := state.MarshalJSON()
	if err != nil {
		return false, err
	}
	statement := insertRow
	args := []any{t.saga, id, to, string(state.Status()), dueOf(state), time.Now().UnixMilli(), string(text)}
	if from != 0 {
		statement, args = updateRow, append(args, from)
	}
	n, err := t.exec(ctx, statement, args...)
	return n > 0, err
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

func (t *table) exec(ctx context.Context, statement string, args ...any) (changed int64, err error) {
	ctx, cancel := context.WithTimeout(ctx, statementTimeout)
	defer cancel()
	if t.dialect == sqlschema.SQLite {
		select {
		case t.writer <- struct{}{}:
			defer func() { <-t.writer }()
		case <-ctx.Done():
			return 0, fmt.Errorf("waiting for SQLite's write lock: %w", ctx.Err())
		}
	}
	err = whileBusy(ctx, func() error {
		result, err := t.db.ExecContext(ctx, t.dialect.Bind(statement), args...)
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
