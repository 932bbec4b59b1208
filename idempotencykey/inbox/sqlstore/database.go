package sqlstore

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"time"

	"github.com/saferetry/saferetry/internal/sqlschema"
)

// lockPause is the time between tries for another process's SQLite write lock.
const lockPause = time.Millisecond

type arguments = []any

type statement struct {
	query string
	args  arguments
}

// database runs statements so that no connection is held while SQLite's one write
// lock is waited for.
type database struct {
	pool      *sql.DB
	isolation sql.IsolationLevel

	// Only SQLite has these.
	writer      chan struct{}        // this store's writers queue here, in order
	busyTimeout string               // the statement that restores the pool's own setting
	prepared    map[string]*sql.Stmt // by query; they end with the pool
}

// newDatabase prepares the frequent queries on SQLite, where parsing them would
// cost more than running them. pgx has a cache of its own, which users of a
// connection pooler can turn off.
func newDatabase(ctx context.Context, pool *sql.DB, d sqlschema.Dialect, isolation sql.IsolationLevel, frequent ...string) (*database, error) {
	db := &database{pool: pool, isolation: isolation}
	if d != sqlschema.SQLite {
		return db, nil
	}
	var ms int
	err := untilUnlocked(ctx, func() error { return pool.QueryRowContext(ctx, "PRAGMA busy_timeout").Scan(&ms) })
	db.writer, db.busyTimeout = make(chan struct{}, 1), fmt.Sprintf("PRAGMA busy_timeout = %d", ms)
	db.prepared = map[string]*sql.Stmt{}
	for _, query := range frequent {
		if err != nil {
			break
		}
		err = untilUnlocked(ctx, func() (err error) {
			db.prepared[query], err = pool.PrepareContext(ctx, query)
			return err
		})
	}
	return db, err
}

func (db *database) queryRow(ctx context.Context, s statement) *sql.Row {
	if prepared := db.prepared[s.query]; prepared != nil {
		return prepared.QueryRowContext(ctx, s.args...)
	}
	return db.pool.QueryRowContext(ctx, s.query, s.args...)
}

func (db *database) singleWriter() bool { return db.writer != nil }

func (db *database) enter(ctx context.Context) error {
	if !db.singleWriter() {
		return nil
	}
	select {
	case db.writer <- struct{}{}:
		return nil
	case <-ctx.Done():
		return fmt.Errorf("waiting for SQLite's write lock: %w", ctx.Err())
	}
}

func (db *database) leave() {
	if db.singleWriter() {
		<-db.writer
	}
}

// exec runs a write that commits by itself, and returns how many rows it changed.
func (db *database) exec(ctx context.Context, s statement) (rows int64, err error) {
	if err := db.enter(ctx); err != nil {
		return 0, err
	}
	defer db.leave()
	err = untilUnlocked(ctx, func() (err error) {
		rows, err = rowsAffected(db.pool.ExecContext(ctx, s.query, s.args...))
		return err
	})
	return rows, err
}

// begin opens a transaction with a write. If that changes no row, it returns nil.
// ctx bounds only this call.
func (db *database) begin(ctx context.Context, first statement) (*transaction, error) {
	if err := db.enter(ctx); err != nil {
		return nil, err
	}
	t := &transaction{db: db}
	if changed, err := t.open(ctx, first); !changed {
		db.leave()
		return nil, err
	}
	return t, nil
}

// transaction holds the store's place as SQLite's writer until close is called.
type transaction struct {
	db     *database
	conn   *sql.Conn
	tx     *sql.Tx
	cancel context.CancelFunc
}

// open leaves the transaction open only if first has changed a row.
func (t *transaction) open(ctx context.Context, first statement) (changed bool, err error) {
	err = untilUnlocked(ctx, func() (err error) {
		if t.conn, err = t.db.pool.Conn(ctx); err != nil {
			return err
		}
		rows, err := t.tryOpen(ctx, first)
		if changed = err == nil && rows > 0; !changed {
			_ = t.rollback(ctx) // nothing was written
		}
		return err
	})
	return changed, err
}

func (t *transaction) tryOpen(ctx context.Context, first statement) (_ int64, err error) {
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
	if t.tx, err = t.conn.BeginTx(lifetime, &sql.TxOptions{Isolation: t.db.isolation}); err != nil {
		return 0, err
	}
	return t.exec(ctx, first)
}

func (t *transaction) exec(ctx context.Context, s statement) (int64, error) {
	if prepared := t.db.prepared[s.query]; prepared != nil {
		return rowsAffected(t.tx.StmtContext(ctx, prepared).ExecContext(ctx, s.args...))
	}
	return rowsAffected(t.tx.ExecContext(ctx, s.query, s.args...))
}

func (t *transaction) commit(ctx context.Context) error   { return t.end(ctx, (*sql.Tx).Commit) }
func (t *transaction) rollback(ctx context.Context) error { return t.end(ctx, (*sql.Tx).Rollback) }

// end returns the connection to the pool. Once it has, it does nothing.
func (t *transaction) end(ctx context.Context, how func(*sql.Tx) error) (err error) {
	if t.conn == nil {
		return nil
	}
	if t.tx != nil {
		stop := context.AfterFunc(ctx, t.cancel)
		err = how(t.tx)
		stop()
	}
	t.cancel()
	_ = t.conn.Close() // it fails only if the connection is already gone
	t.conn, t.tx = nil, nil
	return err
}

// close rolls back whatever is still open.
func (t *transaction) close(ctx context.Context) {
	_ = t.rollback(ctx) // a connection that fails here is discarded, which rolls back too
	t.db.leave()
}

func untilUnlocked(ctx context.Context, try func() error) error {
	for {
		err := try()
		if !sqlschema.Busy(err) {
			return err
		}
		time.Sleep(lockPause)
		if ctx.Err() != nil {
			return fmt.Errorf("%w: %w", ctx.Err(), err)
		}
	}
}

func rowsAffected(result sql.Result, err error) (int64, error) {
	if err != nil {
		return 0, err
	}
	return result.RowsAffected()
}
