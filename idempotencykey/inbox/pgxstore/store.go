package pgxstore

import (
	"context"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jackc/pgx/v5/stdlib"

	"github.com/saferetry/saferetry/idempotencykey/inbox/driver"
	"github.com/saferetry/saferetry/idempotencykey/inbox/internal/table"
	"github.com/saferetry/saferetry/internal/sqlschema"
)

// Store is an inbox.Store in the table saferetry_inbox. It is safe for concurrent
// use, so make one and share it. Any number of processes may share the table.
type Store struct {
	records *table.Records
}

// Option changes a default of [New].
type Option func(*settings)

type settings struct {
	leased    bool
	isolation pgx.TxIsoLevel
}

// WithoutTransaction is for work whose effect is outside the database, which a
// rollback would not undo. The claim is committed before the work starts, under a
// lease, and [Tx] returns nil. Work that is cut off is not run again: its outcome
// is unknown until its record expires or a person settles it.
func WithoutTransaction() Option {
	return func(s *settings) { s.leased = true }
}

// WithIsolation sets the isolation level of the shared transaction; the default is
// the database's. If the commit meets a serialization failure, the client gets 503
// and its retry runs.
func WithIsolation(level pgx.TxIsoLevel) Option {
	return func(s *settings) { s.isolation = level }
}

func (s settings) begin() (string, error) {
	switch s.isolation {
	case "":
		return begin, nil
	case pgx.Serializable, pgx.RepeatableRead, pgx.ReadCommitted, pgx.ReadUncommitted:
		return begin + " isolation level " + string(s.isolation), nil
	}
	return "", fmt.Errorf("the isolation level is %q, want one of pgx's, such as pgx.Serializable", s.isolation)
}

// New returns a store in pool, which remains the caller's to close. It creates its
// tables if need be, which several processes may do at once, and refuses tables that a
// later release has upgraded. If they exist (see sqlstore.Schema), it needs no right
// to create any.
func New(ctx context.Context, pool *pgxpool.Pool, options ...Option) (*Store, error) {
	if pool == nil {
		return nil, errors.New("pgxstore: the pool is nil")
	}
	var s settings
	for _, option := range options {
		if option != nil {
			option(&s)
		}
	}
	records, err := open(ctx, pool, s)
	if err != nil {
		return nil, fmt.Errorf("pgxstore: %w", err)
	}
	return &Store{records: records}, nil
}

func open(ctx context.Context, pool *pgxpool.Pool, s settings) (*table.Records, error) {
	begin, err := s.begin()
	if err != nil {
		return nil, err
	}
	view := stdlib.OpenDBFromPool(pool)
	defer view.Close() // leaves the pool open
	began, err := table.Prepare(ctx, view, sqlschema.PostgreSQL)
	if err != nil {
		return nil, err
	}
	ended, err := endedTx(ctx, pool)
	if err != nil {
		return nil, err
	}
	db := &database{pool: pool, begin: begin, ended: ended, direct: sendsDirectly(pool.Config().ConnConfig)}
	return table.New(ctx, db, table.Config{Dialect: sqlschema.PostgreSQL, Began: began, Leased: s.leased})
}

// Records implements inbox.Store.
func (s *Store) Records() driver.Records {
	if s == nil || s.records == nil {
		return nil
	}
	return s.records
}

// Tx returns the transaction of the request or message that ctx belongs to. The inbox
// commits it or rolls it back; the handler must do neither. The handler may nest
// transactions in it, with Begin or [pgx.BeginFunc], and each of those is a savepoint.
//
// It returns nil where there is none: for a request that the inbox passes through,
// under [WithoutTransaction], and with another kind of store.
func Tx(ctx context.Context) pgx.Tx { return driver.Tx[pgx.Tx](ctx) }

// Purge deletes the records that had expired when it was called, and returns how
// many, even after an error. It can run beside requests and in several processes at
// once. It only frees space: an expired record counts as absent either way.
func (s *Store) Purge(ctx context.Context) (int64, error) {
	if s.Records() == nil {
		return 0, errors.New("pgxstore: the store is nil or zero, want one from New")
	}
	n, err := s.records.Purge(ctx)
	if err != nil {
		return n, fmt.Errorf("pgxstore: purging: %w", err)
	}
	return n, nil
}

// KeepPurging calls [Store.Purge] at once and then every minute, until ctx ends.
// It logs a failure to the default slog logger and goes on.
func (s *Store) KeepPurging(ctx context.Context) { table.KeepPurging(ctx, s.Purge) }
