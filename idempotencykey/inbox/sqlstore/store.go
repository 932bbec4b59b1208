package sqlstore

import (
	"context"
	"database/sql"
	"errors"
	"fmt"

	"github.com/saferetry/saferetry/idempotencykey/inbox/driver"
	"github.com/saferetry/saferetry/idempotencykey/inbox/internal/table"
	"github.com/saferetry/saferetry/internal/sqlschema"
)

// Dialect names a database.
type Dialect string

// The dialects.
const (
	SQLite     Dialect = "sqlite"
	PostgreSQL Dialect = "postgresql"
	MySQL      Dialect = "mysql" // MariaDB too
)

// Store is an inbox.Store in the table saferetry_inbox. It is safe for concurrent
// use, so make one and share it. Any number of processes may share the table.
type Store struct {
	records *table.Records
}

// Records implements inbox.Store.
func (s *Store) Records() driver.Records {
	if s == nil || s.records == nil {
		return nil
	}
	return s.records
}

// Option changes a default of [New].
type Option func(*settings)

type settings struct {
	leased    bool
	isolation sql.IsolationLevel
}

// WithoutTransaction is for work whose effect is outside the database, which a
// rollback would not undo. The claim is committed before the work starts, under a
// lease, and [Tx] returns nil. Work that is cut off is not run again: its outcome
// is unknown until its record expires or a person settles it.
func WithoutTransaction() Option {
	return func(s *settings) { s.leased = true }
}

// WithIsolation sets the isolation level of the shared transaction; the default
// is the database's. [New] refuses a level that the database cannot give. If the
// commit meets a serialization failure, the client gets 503 and its retry runs.
func WithIsolation(level sql.IsolationLevel) Option {
	return func(s *settings) { s.isolation = level }
}

// New returns a store in db, which remains the caller's to close. It creates or
// upgrades its tables if need be, which several processes may do at once, and
// refuses tables that a later release has upgraded. If they are up to date (see
// [Schema]), it needs no right to create any.
func New(ctx context.Context, db *sql.DB, dialect Dialect, options ...Option) (*Store, error) {
	if db == nil {
		return nil, errors.New("sqlstore: the database is nil")
	}
	var s settings
	for _, option := range options {
		if option != nil {
			option(&s)
		}
	}
	d := sqlschema.Dialect(dialect)
	if err := checkIsolation(ctx, db, d, s.isolation); err != nil {
		return nil, fmt.Errorf("sqlstore: trying the isolation level %v: %w", s.isolation, err)
	}
	began, err := table.Prepare(ctx, db, d)
	if err != nil {
		return nil, fmt.Errorf("sqlstore: %w", err)
	}
	database := &database{pool: db, isolation: s.isolation, endIgnoresContext: d == sqlschema.MySQL}
	if d == sqlschema.MySQL {
		if err := database.readAutocommit(ctx, s.leased); err != nil {
			return nil, fmt.Errorf("sqlstore: %w", err)
		}
	}
	records, err := table.New(ctx, database, table.Config{Dialect: d, Began: began, Leased: s.leased})
	if err == nil {
		err = database.prepare(ctx, d, records.Frequent())
	}
	if err != nil {
		return nil, fmt.Errorf("sqlstore: %w", err)
	}
	return &Store{records: records}, nil
}

// Schema returns the SQL that creates the store's tables in an empty database,
// for those who use a migration tool of their own.
func Schema(dialect Dialect) (string, error) {
	d := sqlschema.Dialect(dialect)
	if err := table.Schema.Check(d); err != nil {
		return "", fmt.Errorf("sqlstore: %w", err)
	}
	return table.SQL(d), nil
}

// checkIsolation opens a transaction, since the levels on offer depend on the driver
// and the server as well as the dialect.
func checkIsolation(ctx context.Context, db *sql.DB, d sqlschema.Dialect, level sql.IsolationLevel) error {
	if level == sql.LevelDefault {
		return nil
	}
	if d == sqlschema.SQLite && (level < sql.LevelDefault || level > sql.LevelSerializable) {
		// Its driver ignores the level, and so would accept any.
		return errors.New("unsupported isolation: SQLite gives Serializable, which serves for the weaker levels too")
	}
	return untilUnlocked(ctx, func() error {
		tx, err := db.BeginTx(ctx, &sql.TxOptions{Isolation: level})
		if err != nil {
			return err
		}
		return tx.Rollback()
	})
}

// Tx returns the transaction of the request or message that ctx belongs to. The
// inbox commits it or rolls it back; the handler must do neither.
//
// It returns nil where there is none: for a request that the inbox passes through,
// under [WithoutTransaction], and with another kind of store.
func Tx(ctx context.Context) *sql.Tx { return driver.Tx[*sql.Tx](ctx) }

// Purge deletes the records that had expired when it was called, and returns how
// many, even after an error. It works in batches of 1,000, each a transaction of
// its own, so it can run beside requests and in several processes at once.
//
// Purge only frees space: an expired record counts as absent either way.
func (s *Store) Purge(ctx context.Context) (int64, error) {
	if s == nil || s.records == nil {
		return 0, errors.New("sqlstore: the store is nil or zero, want one from New")
	}
	n, err := s.records.Purge(ctx)
	if err != nil {
		return n, fmt.Errorf("sqlstore: purging: %w", err)
	}
	return n, nil
}

// KeepPurging calls [Store.Purge] at once and then every minute, until ctx ends.
// It logs a failure to the default slog logger and goes on.
func (s *Store) KeepPurging(ctx context.Context) { table.KeepPurging(ctx, s.Purge) }
