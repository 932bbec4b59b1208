package sqlstore

import (
	"cmp"
	"context"
	"database/sql"
	"database/sql/driver"
	"fmt"
	"time"

	"github.com/saferetry/saferetry/idempotencykey/inbox/internal/table"
	"github.com/saferetry/saferetry/internal/sqlschema"
)

// lockPause is the time between tries for another process's SQLite write lock.
const lockPause = time.Millisecond

// database implements [table.DB]. It runs statements so that no connection is held
// while SQLite's one write lock is waited for.
type database struct {
	pool      *sql.DB
	isolation sql.IsolationLevel
	prepared  map[string]*sql.Stmt // by query; they end with the pool

	// MySQL's driver waits for COMMIT and ROLLBACK for as long as its socket lasts.
	endIgnoresContext bool

	// MySQL ends a transaction at a deadlock, and the work's later statements would each
	// commit. With autocommit off they begin another, which the inbox rolls back.
	holdsAutocommit bool

	// MySQL's connections may have autocommit off. A statement on the pool would then
	// leave its transaction open, with its change uncommitted and its locks held.
	lacksAutocommit bool

	// Only SQLite has these.
	writer      chan struct{} // this store's writers queue here, in order
	busyTimeout string        // the statement that restores the pool's own setting
}

// readAutocommit notes the setting of MySQL's connections.
func (db *database) readAutocommit(ctx context.Context, leased bool) error {
	var on bool
	err := db.pool.QueryRowContext(ctx, "SELECT @@autocommit").Scan(&on)
	db.holdsAutocommit = on && !leased // no work runs in a lease's transaction
	db.lacksAutocommit = !on
	return err
}

// prepare readies the frequent queries. On SQLite parsing them would cost more than
// running them, and on MySQL a round trip. pgx has a cache of its own, which users of a
// connection pooler can turn off.
func (db *database) prepare(ctx context.Context, d sqlschema.Dialect, frequent []string) error {
	if d == sqlschema.PostgreSQL {
		return nil
	}
	if d == sqlschema.SQLite {
		var ms int
		if err := untilUnlocked(ctx, func() error { return db.pool.QueryRowContext(ctx, "PRAGMA busy_timeout").Scan(&ms) }); err != nil {
			return err
		}
		db.writer, db.busyTimeout = make(chan struct{}, 1), fmt.Sprintf("PRAGMA busy_timeout = %d", ms)
	}
	db.prepared = map[string]*sql.Stmt{}
	for _, query := range frequent {
		err := untilUnlocked(ctx, func() (err error) {
			db.prepared[query], err = db.pool.PrepareContext(ctx, query)
			return err
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// session is the pool, or one of its connections.
type session interface {
	ExecContext(context.Context, string, ...any) (sql.Result, error)
	QueryContext(context.Context, string, ...any) (*sql.Rows, error)
}

// alone runs a statement that commits by itself.
func (db *database) alone(ctx context.Context, run func(session) error) error {
	if !db.lacksAutocommit {
		return untilUnlocked(ctx, func() error { return run(db.pool) })
	}
	conn, err := db.pool.Conn(ctx)
	if err != nil {
		return err
	}
	defer conn.Close()
	err = run(conn)
	// A statement that failed has changed nothing, but may hold locks. The driver's own
	// Commit would ignore ctx.
	if _, commitErr := conn.ExecContext(ctx, "COMMIT"); commitErr != nil {
		_ = conn.Raw(func(any) error { return driver.ErrBadConn }) // discarding it rolls back
		return cmp.Or(err, commitErr)
	}
	return err
}

func (db *database) Query(ctx context.Context, s table.Statement, each func(table.Row) error) error {
	return db.alone(ctx, func(in session) error {
		rows, err := db.query(ctx, in, s)
		if err != nil {
			return err
		}
		defer rows.Close()
		for rows.Next() {
			if err := each(rows); err != nil {
				return err
			}
		}
		return rows.Err()
	})
}

func (db *database) query(ctx context.Context, in session, s table.Statement) (*sql.Rows, error) {
	if prepared := db.prepared[s.Query]; prepared != nil && !db.lacksAutocommit {
		return prepared.QueryContext(ctx, s.Args...)
	}
	return in.QueryContext(ctx, s.Query, s.Args...)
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

func (db *database) Exec(ctx context.Context, s table.Statement) (rows int64, err error) {
	if err := db.enter(ctx); err != nil {
		return 0, err
	}
	defer db.leave()
	err = db.alone(ctx, func(in session) (err error) {
		rows, err = rowsAffected(in.ExecContext(ctx, s.Query, s.Args...))
		return err
	})
	return rows, err
}

func (db *database) Begin(ctx context.Context, first table.Statement) (table.Tx, error) {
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
