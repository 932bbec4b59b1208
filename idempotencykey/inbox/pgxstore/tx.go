package pgxstore

import (
	"context"
	"errors"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/saferetry/saferetry/idempotencykey/inbox/internal/work"
)

// lentTx is the inbox's transaction as the work sees it, or one that is nested in it. Once
// the loan is over, it answers [pgx.ErrTxClosed].
type lentTx struct {
	*loan
	nested pgx.Tx        // nil for the inbox's own
	unkept *work.Context // set if the work had not called inbox.Commit when the nested one began
}

var _ pgx.Tx = (*lentTx)(nil)

// querier is what a connection and a transaction have in common.
type querier interface {
	CopyFrom(context.Context, pgx.Identifier, []string, pgx.CopyFromSource) (int64, error)
	SendBatch(context.Context, *pgx.Batch) pgx.BatchResults
	Prepare(ctx context.Context, name, sql string) (*pgconn.StatementDescription, error)
	Exec(context.Context, string, ...any) (pgconn.CommandTag, error)
	Query(context.Context, string, ...any) (pgx.Rows, error)
	QueryRow(context.Context, string, ...any) pgx.Row
}

// querier returns where a statement goes, and a use that the caller must end.
func (t *lentTx) querier() (querier, use) {
	switch {
	case !t.enter():
		return t.ended, use{}
	case t.nested != nil:
		return t.nested, use{t.loan}
	}
	return t.conn, use{t.loan}
}

// endedTx returns a transaction that has ended.
func endedTx(ctx context.Context, pool *pgxpool.Pool) (tx pgx.Tx, err error) {
	err = pool.AcquireFunc(ctx, func(conn *pgxpool.Conn) error {
		if tx, err = conn.Conn().Begin(ctx); err != nil {
			return err
		}
		return tx.Rollback(ctx)
	})
	return tx, err
}

// emptyQuery does nothing, so pgx can be made to begin and commit without effect.
const emptyQuery = ";"

var errBusy = errors.New("pgxstore: the connection is busy; close the transaction's rows and batches first")

// native calls do with pgx's own transaction, for savepoints and large objects.
func (t *lentTx) native(ctx context.Context, do func(pgx.Tx) error) error {
	if !t.enter() {
		return pgx.ErrTxClosed
	}
	defer t.leave()
	if t.nested != nil {
		return do(t.nested)
	}
	if t.own == nil {
		// pgx closes a connection on which BeginTx fails, even if nothing was sent.
		if err := ctx.Err(); err != nil {
			return err
		}
		if t.conn.PgConn().IsBusy() {
			return errBusy
		}
		own, err := t.conn.BeginTx(ctx, pgx.TxOptions{BeginQuery: emptyQuery, CommitQuery: emptyQuery})
		if err != nil {
			return err
		}
		t.own = own
	}
	return do(t.own)
}

// endNative ends pgx's own transaction, and with it the large objects that the work holds.
// It sends neither COMMIT nor ROLLBACK.
func (l *loan) endNative(ctx context.Context) error {
	own := l.own
	if l.own = nil; own == nil {
		return nil
	}
	return own.Commit(ctx)
}

func (t *lentTx) Begin(ctx context.Context) (pgx.Tx, error) {
	inner := &lentTx{loan: t.loan}
	if w := work.From(ctx); w != nil && !w.Keep.Load() {
		inner.unkept = w
	}
	err := t.native(ctx, func(tx pgx.Tx) (err error) {
		inner.nested, err = tx.Begin(ctx)
		return err
	})
	if err != nil {
		return nil, err
	}
	return inner, nil
}

// LargeObjects cannot return an error, so after one its methods return [pgx.ErrTxClosed].
func (t *lentTx) LargeObjects() pgx.LargeObjects {
	objects := t.ended.LargeObjects()
	_ = t.native(context.Background(), func(tx pgx.Tx) error {
		objects = tx.LargeObjects()
		return nil
	})
	return objects
}

// savepointPatience bounds the statement that ends a savepoint.
const savepointPatience = 10 * time.Second

// endNested ends a savepoint even if ctx has ended. pgx would then send nothing, and the
// inbox would commit writes that the work takes for undone.
func (t *lentTx) endNested(ctx context.Context, how func(pgx.Tx, context.Context) error) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), savepointPatience)
	defer cancel()
	return t.native(ctx, func(tx pgx.Tx) error {
		err := how(tx, ctx)
		if pgconn.SafeToRetry(err) {
			t.noteRollback() // the savepoint's writes still stand, so nothing may be committed
		}
		return err
	})
}

func (t *lentTx) Commit(ctx context.Context) error {
	if t.nested != nil {
		if err := ctx.Err(); err != nil {
			return errors.Join(err, t.Rollback(ctx))
		}
		return t.endNested(ctx, pgx.Tx.Commit)
	}
	return errors.New("pgxstore: the inbox commits this transaction when the handler returns; to end one yourself, nest it with pgx.BeginFunc")
}

// Rollback does roll back, so that the inbox never commits what the work meant to undo.
func (t *lentTx) Rollback(ctx context.Context) error {
	if t.nested != nil {
		err := t.endNested(ctx, pgx.Tx.Rollback)
		if err == nil && t.unkept != nil && t.unkept.Keep.Load() {
			t.keptUndone.Store(true)
		}
		return err
	}
	if !t.enter() {
		return pgx.ErrTxClosed
	}
	defer t.leave()
	t.noteRollback()
	_ = t.endNative(ctx) // a connection that fails there fails here too
	_, err := t.conn.Exec(ctx, "rollback")
	return err
}

func (t *lentTx) CopyFrom(ctx context.Context, table pgx.Identifier, columns []string, source pgx.CopyFromSource) (int64, error) {
	q, use := t.querier()
	defer use.end()
	return q.CopyFrom(ctx, table, columns, source)
}

func (t *lentTx) Prepare(ctx context.Context, name, sql string) (*pgconn.StatementDescription, error) {
	q, use := t.querier()
	defer use.end()
	return q.Prepare(ctx, name, sql)
}

func (t *lentTx) Exec(ctx context.Context, sql string, args ...any) (pgconn.CommandTag, error) {
	q, use := t.querier()
	defer use.end()
	return q.Exec(ctx, sql, args...)
}

func (t *lentTx) SendBatch(ctx context.Context, b *pgx.Batch) pgx.BatchResults {
	q, use := t.querier()
	return &lentBatch{q.SendBatch(ctx, b), use}
}

func (t *lentTx) Query(ctx context.Context, sql string, args ...any) (pgx.Rows, error) {
	q, use := t.querier()
	rows, err := q.Query(ctx, sql, args...)
	if err != nil {
		use.end()
		return rows, err
	}
	return &lentRows{rows, use}, nil
}

func (t *lentTx) QueryRow(ctx context.Context, sql string, args ...any) pgx.Row {
	q, use := t.querier()
	return &lentRow{q.QueryRow(ctx, sql, args...), use}
}

func (t *lentTx) Conn() *pgx.Conn { return t.conn }
