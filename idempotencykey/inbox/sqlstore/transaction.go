package sqlstore

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"

	"github.com/saferetry/saferetry/idempotencykey/inbox/internal/table"
)

// transaction implements [table.Tx]. It holds the store's place as SQLite's writer until
// it is closed.
type transaction struct {
	db     *database
	conn   *sql.Conn
	tx     *sql.Tx
	cancel context.CancelFunc
}

// open leaves the transaction open only if first has changed a row.
func (t *transaction) open(ctx context.Context, first table.Statement) (changed bool, err error) {
	err = untilUnlocked(ctx, func() (err error) {
		if t.conn, err = t.db.pool.Conn(ctx); err != nil {
			return err
		}
		rows, err := t.tryOpen(ctx, first)
		if changed = err == nil && rows > 0; !changed {
			_ = t.Rollback(ctx) // nothing was written
		}
		return err
	})
	if table.Contended(err) {
		return false, nil
	}
	return changed, err
}

func (t *transaction) tryOpen(ctx context.Context, first table.Statement) (_ int64, err error) {
	// database/sql rolls back when a transaction's context ends, so it gets one of
	// its own, which follows a caller's only for the length of a call.
	var lifetime context.Context
	lifetime, t.cancel = context.WithCancel(context.WithoutCancel(ctx))
	if t.db.singleWriter() {
		if _, err := t.conn.ExecContext(lifetime, "PRAGMA busy_timeout = 0"); err != nil {
			return 0, err
		}
		defer func() {
			_, restoreErr := t.conn.ExecContext(context.WithoutCancel(ctx), t.db.busyTimeout)
			err = errors.Join(err, restoreErr)
		}()
	}
	stop := context.AfterFunc(ctx, t.cancel)
	defer func() {
		if !stop() {
			err = ctx.Err()
		}
	}()
	if t.db.holdsAutocommit {
		if _, err := t.conn.ExecContext(lifetime, "SET autocommit = 0"); err != nil {
			return 0, err
		}
	}
	if t.tx, err = t.conn.BeginTx(lifetime, &sql.TxOptions{Isolation: t.db.isolation}); err != nil {
		return 0, err
	}
	return t.exec(ctx, first)
}

func (t *transaction) exec(ctx context.Context, s table.Statement) (int64, error) {
	if prepared := t.db.prepared[s.Query]; prepared != nil {
		return rowsAffected(t.tx.StmtContext(ctx, prepared).ExecContext(ctx, s.Args...))
	}
	return rowsAffected(t.tx.ExecContext(ctx, s.Query, s.Args...))
}

func (t *transaction) Shared() any { return t.tx }

func (t *transaction) CommitWith(ctx context.Context, last table.Statement) (bool, error) {
	if rows, err := t.exec(ctx, last); err != nil || rows == 0 {
		return false, advise(ctx, err)
	}
	return true, t.Commit(ctx)
}

func (t *transaction) Replace(ctx context.Context, only table.Statement) (bool, error) {
	_ = t.Rollback(ctx) // had the work been committed, its claim would be in the way below
	if changed, err := t.open(ctx, only); !changed {
		return false, err
	}
	return true, t.Commit(ctx)
}

func (t *transaction) Commit(ctx context.Context) error   { return t.end(ctx, (*sql.Tx).Commit) }
func (t *transaction) Rollback(ctx context.Context) error { return t.end(ctx, (*sql.Tx).Rollback) }

// end returns the connection to the pool. Once it has, it does nothing.
func (t *transaction) end(ctx context.Context, how func(*sql.Tx) error) error {
	if t.conn == nil {
		return nil
	}
	ending := *t
	t.conn, t.tx = nil, nil
	if !t.db.endIgnoresContext {
		return ending.finish(ctx, how)
	}
	done := make(chan error, 1)
	go func() { done <- ending.finish(ctx, how) }()
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return fmt.Errorf("waiting for the transaction to end: %w", ctx.Err())
	}
}

func (t *transaction) finish(ctx context.Context, how func(*sql.Tx) error) (err error) {
	if t.tx != nil {
		stop := context.AfterFunc(ctx, t.cancel)
		err = how(t.tx)
		stop()
	}
	t.cancel()
	if err != nil && t.db.singleWriter() {
		table.EndAfterFailure(ctx, t.conn)
	}
	if t.db.holdsAutocommit {
		t.restoreAutocommit(ctx, err == nil)
	}
	_ = t.conn.Close() // it fails only if the connection is already gone
	return advise(ctx, err)
}

// restoreAutocommit discards a connection that it cannot restore. Turning autocommit on
// commits, so it is tried only if the transaction is known to have ended.
func (t *transaction) restoreAutocommit(ctx context.Context, ended bool) {
	if ended {
		if _, err := t.conn.ExecContext(ctx, "SET autocommit = 1"); err == nil {
			return
		}
	}
	_ = t.conn.Raw(func(any) error { return driver.ErrBadConn })
}

// advise explains the error of a transaction that the work has ended.
func advise(ctx context.Context, err error) error {
	if errors.Is(err, sql.ErrTxDone) && ctx.Err() == nil {
		return fmt.Errorf("%w; leave Commit and Rollback to the inbox", err)
	}
	return err
}

func (t *transaction) Close(ctx context.Context) {
	_ = t.Rollback(ctx) // a connection that fails here is discarded, which rolls back too
	t.db.leave()
}
