package pgxstore

import (
	"context"
	"errors"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/saferetry/saferetry/idempotencykey/inbox/internal/table"
)

// database implements [table.DB].
type database struct {
	pool   *pgxpool.Pool
	begin  string
	ended  pgx.Tx // answers for every transaction that is over
	direct bool   // see [sendsDirectly]
}

func (db *database) Exec(ctx context.Context, s table.Statement) (int64, error) {
	tag, err := db.pool.Exec(ctx, s.Query, s.Args...)
	return tag.RowsAffected(), err
}

func (db *database) Query(ctx context.Context, s table.Statement, each func(table.Row) error) error {
	rows, err := db.pool.Query(ctx, s.Query, s.Args...)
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
}

func (db *database) Begin(ctx context.Context, first table.Statement) (table.Tx, error) {
	conn, err := db.pool.Acquire(ctx)
	if err != nil {
		return nil, err
	}
	t := &transaction{db: db, conn: conn}
	t.shared.conn, t.shared.ended = conn.Conn(), db.ended
	if changed, err := t.send(ctx, db.begin, first, ""); !changed {
		t.Close(ctx)
		return nil, err
	}
	return t, nil
}

// transaction implements [table.Tx]. It sends BEGIN and COMMIT itself, since pgx would
// spend a round trip on each.
type transaction struct {
	db     *database
	conn   *pgxpool.Conn // nil once it is back in the pool
	shared sharedTx
}

func (t *transaction) Shared() any { return &t.shared }

var errRolledBack = errors.New("the work rolled back the inbox's transaction; leave Commit and Rollback to the inbox, or nest a transaction with pgx.BeginFunc")

func (t *transaction) CommitWith(ctx context.Context, last table.Statement) (bool, error) {
	if open, err := t.shared.end(ctx); err != nil {
		return false, err
	} else if !open {
		return false, errRolledBack
	}
	return t.send(ctx, "", last, commit)
}

// Replace takes another connection if the work has broken this one, or left rows open on it.
func (t *transaction) Replace(ctx context.Context, only table.Statement) (bool, error) {
	if t.Rollback(ctx) == nil {
		return t.send(ctx, "", only, "")
	}
	t.Close(ctx)
	rows, err := t.db.Exec(ctx, only)
	return rows > 0, err
}

func (t *transaction) Commit(ctx context.Context) error {
	_, err := t.conn.Exec(ctx, "commit")
	return err
}

func (t *transaction) Rollback(ctx context.Context) error {
	_, _ = t.shared.end(ctx) // a connection that fails there fails here too
	if t.conn.Conn().PgConn().TxStatus() == idle {
		return nil
	}
	_, err := t.conn.Exec(ctx, "rollback")
	return err
}

// idle is the status of a connection that is in no transaction.
const idle = 'I'

func (t *transaction) Close(ctx context.Context) {
	if t.conn != nil {
		_ = t.Rollback(ctx) // the pool discards a connection that is still in a transaction
		t.conn.Release()
		t.conn = nil
	}
}
