// Package table keeps an inbox's records in the SQL table saferetry_inbox. It holds
// the statements and the rules, which sqlstore and pgxstore share. Each of them adds
// only a [DB], which knows how to run statements through its driver.
package table

import (
	"context"
	"errors"
	"fmt"
)

// Statement is a query with its arguments.
type Statement struct {
	Query string
	Args  []any
}

// Row is one row of a query's result.
type Row interface{ Scan(into ...any) error }

// DB runs statements.
type DB interface {
	// Exec runs a write that commits by itself, and returns how many rows it changed.
	Exec(ctx context.Context, s Statement) (int64, error)

	// Query calls each for every row. It may start again from the first.
	Query(ctx context.Context, s Statement, each func(Row) error) error

	// Begin opens a transaction with a write. If that changes no row, it returns nil.
	// ctx bounds only this call.
	Begin(ctx context.Context, first Statement) (Tx, error)
}

// Tx is an open transaction. Its holder must call Close.
type Tx interface {
	// Shared returns the transaction as the work sees it.
	Shared() any

	// CommitWith runs a last write and commits. It reports false if that write changed
	// no row, in which case it may or may not have committed.
	CommitWith(ctx context.Context, last Statement) (bool, error)

	// Replace rolls back, and then commits a write in a transaction of its own. It
	// reports whether that changed a row.
	Replace(ctx context.Context, only Statement) (bool, error)

	Commit(ctx context.Context) error

	// Rollback returns [ErrEnded] if it can tell that the transaction had ended unseen.
	Rollback(ctx context.Context) error

	// Close rolls back whatever is still open, and gives up what the transaction holds.
	Close(ctx context.Context)
}

// ErrEnded means that the work has ended the transaction by a statement of its own, so
// that what it wrote may have lasted.
var ErrEnded = errors.New("the work ended the inbox's transaction, and its writes may have lasted; leave COMMIT and ROLLBACK to the inbox")

// explain adds advice to PostgreSQL's error for a prepared statement that is missing, or
// that exists already. Both come from a pooler that has changed the connection.
func explain(err error) error {
	refusal, ok := errors.AsType[interface {
		error
		SQLState() string
	}](err)
	if ok && (refusal.SQLState() == "26000" || refusal.SQLState() == "42P05") {
		return fmt.Errorf("%w; behind PgBouncer, add default_query_exec_mode=exec to the connection string", err)
	}
	return err
}
