package table

import (
	"context"
	"database/sql"

	"github.com/jackc/pgx/v5"
)

// Scan copies the columns of a row.
type Scan = func(into ...any) error

// Querier runs a statement on a pool or in a transaction, and calls each for
// every row that it returns.
type Querier func(ctx context.Context, query string, args []any, each func(Scan) error) error

// SQL returns the querier of a *sql.DB or a *sql.Tx.
func SQL(db interface {
	QueryContext(context.Context, string, ...any) (*sql.Rows, error)
}) Querier {
	return func(ctx context.Context, query string, args []any, each func(Scan) error) error {
		rows, err := db.QueryContext(ctx, query, args...)
		if err != nil {
			return err
		}
		defer rows.Close()
		for rows.Next() {
			if err := each(rows.Scan); err != nil {
				return err
			}
		}
		return rows.Err()
	}
}

// Pgx returns the querier of a *pgxpool.Pool or a pgx.Tx.
func Pgx(db interface {
	Query(context.Context, string, ...any) (pgx.Rows, error)
}) Querier {
	return func(ctx context.Context, query string, args []any, each func(Scan) error) error {
		rows, err := db.Query(ctx, query, args...)
		if err != nil {
			return err
		}
		defer rows.Close()
		for rows.Next() {
			if err := each(rows.Scan); err != nil {
				return err
			}
		}
		return rows.Err()
	}
}

// count runs a statement, and returns how many rows it returned.
func (q Querier) count(ctx context.Context, query string, args ...any) (n int, err error) {
	err = q(ctx, query, args, func(Scan) error { n++; return nil })
	return n, err
}
