package outbox

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jackc/pgx/v5/stdlib"
	"github.com/riverqueue/river"
	"github.com/riverqueue/river/riverdriver"
	"github.com/riverqueue/river/riverdriver/riverdatabasesql"
	"github.com/riverqueue/river/riverdriver/riverpgxv5"
	"github.com/riverqueue/river/riverdriver/riversqlite"
	"github.com/riverqueue/river/rivermigrate"

	"github.com/saferetry/saferetry/idempotencykey/outbox/internal/table"
	"github.com/saferetry/saferetry/internal/sqlschema"
)

// Outbox holds the messages of one [Config.Name] in a database, or in a schema of
// PostgreSQL. Any number of processes may open the same one. It is safe for
// concurrent use, and runs nothing in the background outside [Outbox.Relay].
type Outbox[Tx any] struct {
	database[Tx]
	config Config[Tx]
	table  *table.Table
	jobs   *river.Client[Tx] // it only inserts and reads
	turns  chan struct{}     // bounds our own transactions, which each hold a connection
}

// database hides the difference between database/sql and pgx.
type database[Tx any] struct {
	dialect  sqlschema.Dialect
	driver   riverdriver.Driver[Tx]
	pool     table.Querier
	in       func(Tx) table.Querier
	transact func(context.Context, func(Tx) error) error // at READ COMMITTED
}

var errNoDatabase = errors.New("outbox: the database is nil")

// NewSQLite opens the outbox in a SQLite database, and creates or upgrades its tables
// and River's. The database needs a busy timeout, or else a pool of one connection.
func NewSQLite(ctx context.Context, db *sql.DB, config Config[*sql.Tx]) (*Outbox[*sql.Tx], error) {
	if db == nil {
		return nil, errNoDatabase
	}
	var busyTimeout int
	err := persist(ctx, sqlschema.Busy, func() error { return db.QueryRowContext(ctx, "PRAGMA busy_timeout").Scan(&busyTimeout) })
	if err != nil {
		return nil, fmt.Errorf("outbox: reading the database as SQLite: %w", err)
	}
	if busyTimeout == 0 && db.Stats().MaxOpenConnections != 1 {
		return nil, errors.New("outbox: the database has no busy timeout, so your transactions would fail whenever the relay writes; " +
			"set one in its DSN, such as _pragma=busy_timeout(10000), or call SetMaxOpenConns(1)")
	}
	return open(ctx, db, sqlDatabase(db, sqlschema.SQLite, riversqlite.New(db), sql.LevelDefault), config)
}

// NewPostgreSQL opens the outbox in PostgreSQL through database/sql, and creates or
// upgrades its tables and River's. They go in the first schema of the search path.
func NewPostgreSQL(ctx context.Context, db *sql.DB, config Config[*sql.Tx]) (*Outbox[*sql.Tx], error) {
	if db == nil {
		return nil, errNoDatabase
	}
	return open(ctx, db, sqlDatabase(db, sqlschema.PostgreSQL, riverdatabasesql.New(db), sql.LevelReadCommitted), config)
}

// NewPgx is [NewPostgreSQL] for a program that uses pgx directly.
func NewPgx(ctx context.Context, pool *pgxpool.Pool, config Config[pgx.Tx]) (*Outbox[pgx.Tx], error) {
	if pool == nil {
		return nil, errNoDatabase
	}
	db := stdlib.OpenDBFromPool(pool)
	defer db.Close()
	return open(ctx, db, database[pgx.Tx]{
		dialect: sqlschema.PostgreSQL, driver: riverpgxv5.New(pool), pool: table.Pgx(pool),
		in: func(tx pgx.Tx) table.Querier { return table.Pgx(tx) },
		transact: func(ctx context.Context, work func(pgx.Tx) error) error {
			return pgx.BeginTxFunc(ctx, pool, pgx.TxOptions{IsoLevel: pgx.ReadCommitted}, work)
		},
	}, config)
}

func sqlDatabase(db *sql.DB, d sqlschema.Dialect, driver riverdriver.Driver[*sql.Tx], level sql.IsolationLevel) database[*sql.Tx] {
	return database[*sql.Tx]{
		dialect: d, driver: driver, pool: table.SQL(db),
		in: func(tx *sql.Tx) table.Querier { return table.SQL(tx) },
		transact: func(ctx context.Context, work func(*sql.Tx) error) error {
			tx, err := db.BeginTx(ctx, &sql.TxOptions{Isolation: level})
			if err != nil {
				return err
			}
			defer tx.Rollback() //nolint:errcheck // it has nothing to do after the commit
			if err := work(tx); err != nil {
				return err
			}
			return tx.Commit()
		},
	}
}

// maxTransactions is the most that an outbox opens at once on PostgreSQL.
const maxTransactions = 8

func open[Tx any](ctx context.Context, db *sql.DB, d database[Tx], config Config[Tx]) (_ *Outbox[Tx], err error) {
	o := &Outbox[Tx]{database: d, turns: make(chan struct{}, maxTransactions)}
	if d.dialect == sqlschema.SQLite {
		o.turns = make(chan struct{}, 1)
	}
	if o.config, err = config.withDefaults(); err != nil {
		return nil, fmt.Errorf("outbox: %w", err)
	}
	o.table = table.New(d.dialect, config.Name)
	if err := table.Schema.Migrate(ctx, db, d.dialect); err != nil {
		return nil, fmt.Errorf("outbox: %w", err)
	}
	if err := o.migrateRiver(ctx); err != nil {
		return nil, fmt.Errorf("outbox: preparing River's tables: %w", err)
	}
	if o.jobs, err = river.NewClient(d.driver, o.riverConfig()); err != nil {
		return nil, fmt.Errorf("outbox: %w", err)
	}
	return o, nil
}

// migrateRiver only reads if River's tables are up to date. River takes no lock, so
// of several processes that start together all but one fail a step, and try again.
func (o *Outbox[Tx]) migrateRiver(ctx context.Context) error {
	migrator, err := rivermigrate.New(o.driver, &rivermigrate.Config{Logger: warningsOf(o.config.Logger)})
	if err != nil {
		return err
	}
	return persist(ctx, func(error) bool { return true }, func() error {
		_, err := migrator.Migrate(ctx, rivermigrate.DirectionUp, nil)
		return err
	})
}

// persist repeats work for a few seconds, while its error is worth it.
func persist(ctx context.Context, worthIt func(error) bool, work func() error) error {
	for tries := 1; ; tries++ {
		err := work()
		if err == nil || tries == 40 || !worthIt(err) || !sleep(ctx, rand.N(200*time.Millisecond)) {
			return err
		}
	}
}

// sleep returns false if ctx ends first.
func sleep(ctx context.Context, d time.Duration) bool {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
		return true
	case <-ctx.Done():
		return false
	}
}

// inTransaction runs work in a transaction of the outbox's own.
func (o *Outbox[Tx]) inTransaction(ctx context.Context, work func(context.Context, Tx) error) error {
	return o.inBareTransaction(ctx, func(ctx context.Context, tx Tx) error {
		if err := o.table.LimitIdleTime(ctx, o.in(tx), o.patience()); err != nil {
			return err
		}
		return work(ctx, tx)
	})
}

func (o *Outbox[Tx]) inBareTransaction(ctx context.Context, work func(context.Context, Tx) error) error {
	select {
	case o.turns <- struct{}{}:
		defer func() { <-o.turns }()
	case <-ctx.Done():
		return ctx.Err()
	}
	ctx, cancel := context.WithTimeout(ctx, o.patience())
	defer cancel()
	return o.transact(ctx, func(tx Tx) error { return work(ctx, tx) })
}

// patience bounds each use of the database.
func (o *Outbox[Tx]) patience() time.Duration {
	return min(max(o.config.Timeout, 5*time.Second), time.Minute)
}

// River returns a client for the outbox's jobs, such as River's web page needs. It is
// not started. The jobs are in the queue "saferetry_outbox_" + [Config.Name], which may be paused.
func (o *Outbox[Tx]) River() *river.Client[Tx] { return o.jobs }
