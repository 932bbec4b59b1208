package pgxstore

import (
	"context"
	"errors"
	"sync/atomic"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
)

// sharedTx is the inbox's transaction as the work sees it. Once it is over, it answers
// [pgx.ErrTxClosed] and leaves the connection to its next user.
type sharedTx struct {
	conn  *pgx.Conn
	ended pgx.Tx
	over  atomic.Bool
	own   pgx.Tx // pgx's view of the same transaction, made only if the work needs it
}

// querier is what a connection and a transaction have in common.
type querier interface {
	CopyFrom(context.Context, pgx.Identifier, []string, pgx.CopyFromSource) (int64, error)
	SendBatch(context.Context, *pgx.Batch) pgx.BatchResults
	Prepare(ctx context.Context, name, sql string) (*pgconn.StatementDescription, error)
	Exec(context.Context, string, ...any) (pgconn.CommandTag, error)
	Query(context.Context, string, ...any) (pgx.Rows, error)
	QueryRow(context.Context, string, ...any) pgx.Row
}

func (s *sharedTx) querier() querier {
	if s.over.Load() {
		return s.ended
	}
	return s.conn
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

// native returns pgx's own transaction, for savepoints and large objects.
func (s *sharedTx) native(ctx context.Context) (pgx.Tx, error) {
	if s.over.Load() {
		return nil, pgx.ErrTxClosed
	}
	if s.own == nil {
		own, err := s.conn.BeginTx(ctx, pgx.TxOptions{BeginQuery: emptyQuery, CommitQuery: emptyQuery})
		if err != nil {
			return nil, err
		}
		s.own = own
	}
	return s.own, nil
}

// end takes the transaction away from the work, and reports whether it was still open.
// It sends neither COMMIT nor ROLLBACK.
func (s *sharedTx) end(ctx context.Context) (open bool, err error) {
	if s.over.Swap(true) {
		return false, nil
	}
	if s.own != nil {
		err = s.own.Commit(ctx) // ends the transactions that are nested in it
	}
	return true, err
}

func (s *sharedTx) Begin(ctx context.Context) (pgx.Tx, error) {
	own, err := s.native(ctx)
	if err != nil {
		return nil, err
	}
	return own.Begin(ctx)
}

// LargeObjects cannot return an error, so after one its methods return [pgx.ErrTxClosed].
func (s *sharedTx) LargeObjects() pgx.LargeObjects {
	own, err := s.native(context.Background())
	if err != nil {
		return s.ended.LargeObjects()
	}
	return own.LargeObjects()
}

func (s *sharedTx) Commit(context.Context) error {
	return errors.New("pgxstore: the inbox commits this transaction when the handler returns; to end one yourself, nest it with pgx.BeginFunc")
}

// Rollback does roll back, so that the inbox never commits what the work meant to undo.
func (s *sharedTx) Rollback(ctx context.Context) error {
	if open, _ := s.end(ctx); !open {
		return pgx.ErrTxClosed
	}
	_, err := s.conn.Exec(ctx, "rollback")
	return err
}

func (s *sharedTx) CopyFrom(ctx context.Context, table pgx.Identifier, columns []string, source pgx.CopyFromSource) (int64, error) {
	return s.querier().CopyFrom(ctx, table, columns, source)
}

func (s *sharedTx) SendBatch(ctx context.Context, b *pgx.Batch) pgx.BatchResults {
	return s.querier().SendBatch(ctx, b)
}

func (s *sharedTx) Prepare(ctx context.Context, name, sql string) (*pgconn.StatementDescription, error) {
	return s.querier().Prepare(ctx, name, sql)
}

func (s *sharedTx) Exec(ctx context.Context, sql string, args ...any) (pgconn.CommandTag, error) {
	return s.querier().Exec(ctx, sql, args...)
}

func (s *sharedTx) Query(ctx context.Context, sql string, args ...any) (pgx.Rows, error) {
	return s.querier().Query(ctx, sql, args...)
}

func (s *sharedTx) QueryRow(ctx context.Context, sql string, args ...any) pgx.Row {
	return s.querier().QueryRow(ctx, sql, args...)
}

func (s *sharedTx) Conn() *pgx.Conn { return s.conn }

var _ pgx.Tx = (*sharedTx)(nil)
