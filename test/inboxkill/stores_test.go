//go:build unix

package inboxkill_test

import (
	"context"
	"database/sql"
	"testing"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/redis/go-redis/v9"

	"github.com/saferetry/saferetry/idempotencykey/inbox"
	"github.com/saferetry/saferetry/idempotencykey/inbox/pgxstore"
	"github.com/saferetry/saferetry/idempotencykey/inbox/redisstore"
	"github.com/saferetry/saferetry/idempotencykey/inbox/sqlstore"
	"github.com/saferetry/saferetry/test/testdb"
)

// config describes a server. Its effects go to Database, and so do its records unless
// it has Redis.
type config struct {
	Database testdb.Database
	Leased   bool
	Pgx      bool
	Redis    string // an address
	Prefix   string // of the keys in Redis

	program string // the default is this test's own
}

// eachSQLStore runs test as a subtest for every store that can share a transaction.
func eachSQLStore(t *testing.T, test func(*testing.T, config)) {
	testdb.EachAndMySQL(t, func(t *testing.T, d testdb.Database) { test(t, config{Database: d}) })
	t.Run("pgxstore", func(t *testing.T) { test(t, config{Database: testdb.PostgreSQL(t), Pgx: true}) })
}

// store also returns the function that closes what it has opened.
func (c config) store(ctx context.Context, db *sql.DB) (inbox.Store, func(), error) {
	switch {
	case c.Redis != "":
		client := redis.NewClient(&redis.Options{Addr: c.Redis})
		store, err := redisstore.New(ctx, client, redisstore.WithPrefix(c.Prefix))
		return store, func() { client.Close() }, err
	case c.Pgx:
		pool, err := pgxpool.New(ctx, c.Database.DSN+"&pool_max_conns=4")
		if err != nil {
			return nil, nil, err
		}
		var options []pgxstore.Option
		if c.Leased {
			options = append(options, pgxstore.WithoutTransaction())
		}
		store, err := pgxstore.New(ctx, pool, options...)
		return store, pool.Close, err
	}
	var options []sqlstore.Option
	if c.Leased {
		options = append(options, sqlstore.WithoutTransaction())
	}
	store, err := sqlstore.New(ctx, db, sqlstore.Dialect(c.Database.Dialect), options...)
	return store, func() {}, err
}

// write makes an effect, in the inbox's transaction if there is one.
func (c config) write(ctx context.Context, db *sql.DB, operation, run string) (err error) {
	query := c.Database.Bind(insertEffect)
	if tx := pgxstore.Tx(ctx); tx != nil {
		_, err = tx.Exec(ctx, query, operation, run)
	} else if tx := sqlstore.Tx(ctx); tx != nil {
		_, err = tx.ExecContext(ctx, query, operation, run)
	} else {
		_, err = db.ExecContext(ctx, query, operation, run)
	}
	return err
}
