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
	t := &transaction{db: db, conn: conn, loan: loan{conn: conn.Conn(), ended: db.ended}}
	t.lent.loan = &t.loan
	if changed, err := t.send(ctx, db.begin, first, ""); !changed {
		t.Close(ctx)
		return nil, err
	}
	return t, nil
}

// transaction implements [table.Tx]. It sends BEGIN and COMMIT itself, since pgx would
// spend a round trip on each.
type transaction struct {
	db   *database
	conn *pgxpool.Conn // nil once it has been given up
	loan loan
	lent lentTx
}

func (t *transaction) Shared() any { return &t.lent }

var (
	errRolledBack = errors.New("the work rolled back the inbox's transaction; leave Commit and Rollback to the inbox, or nest a transaction with pgx.BeginFunc")
	errKeptUndone = errors.New("inbox.Commit was called inside a nested transaction that was then rolled back; roll that back first, and then write what is to be kept")
	errInUse      = errors.New("the work is still using the inbox's transaction; close its rows and batches, and wait for its goroutines, before it returns")
)

// recall takes the transaction away from the work, and reports whether the work has called
// Rollback. If the connection is still in use, it is dropped, and the server rolls back.
func (t *transaction) recall(ctx context.Context) (rolledBack bool, err error) {
	if t.conn == nil {
		return false, errInUse
	}
	inUse, rolledBack := t.loan.recall()
	if inUse {
		_ = t.conn.Hijack().PgConn().Conn().Close() // only the socket is safe to touch
		t.conn = nil
		return rolledBack, errInUse
	}
	return rolledBack, t.loan.endNative(ctx)
}

func (t *transaction) CommitWith(ctx context.Context, last table.Statement) (bool, error) {
	if rolledBack, err := t.recall(ctx); err != nil {
		return false, err
	} else if rolledBack {
		return false, errRolledBack
	} else if t.loan.keptUndone.Load() {
		return false, errKeptUndone
	}
	saved, err := t.send(ctx, "", last, commit)
	if !saved && err == nil {
		// A setting of the work's may have hidden the record, and is now committed. On
		// this connection, a repeat could look for its key in another table.
		_ = t.conn.Conn().Close(ctx)
		t.conn.Release()
		t.conn = nil
	}
	return saved, err
}

// Replace takes another connection if the work has broken this one, or is still using it.
func (t *transaction) Replace(ctx context.Context, only table.Statement) (bool, error) {
	if err := t.Rollback(ctx); err == nil || errors.Is(err, table.ErrEnded) {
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
	rolledBack, err := t.recall(ctx)
	switch {
	case err != nil:
	case t.conn.Conn().PgConn().TxStatus() != idle:
		_, err = t.conn.Exec(ctx, "rollback")
	case !rolledBack:
		err = table.ErrEnded
	}
	return err
}

func (t *transaction) Close(ctx context.Context) {
	_ = t.Rollback(ctx) // the pool discards a connection that is still in a transaction
	if t.conn != nil {
		t.conn.Release()
		t.conn = nil
	}
}
