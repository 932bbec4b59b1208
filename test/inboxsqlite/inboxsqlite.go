// Package inboxsqlite tests the inbox's SQL store on one SQLite driver. Each driver has a
// package of its own below this one, because they register the same name.
package inboxsqlite

import (
	"context"
	"database/sql"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"github.com/saferetry/saferetry/idempotencykey/inbox"
	"github.com/saferetry/saferetry/idempotencykey/inbox/driver/storetest"
	"github.com/saferetry/saferetry/idempotencykey/inbox/sqlstore"
)

// Run tests the driver "sqlite3". query turns on write-ahead logging and a busy timeout.
func Run(t *testing.T, query string) {
	t.Run("it conforms", func(t *testing.T) {
		storetest.Run(t, func(t *testing.T) storetest.Backend { _, backend := open(t, query); return backend })
	})
	t.Run("it waits for another writer", func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			db, backend := open(t, query)
			consumer, err := inbox.NewConsumer(backend.Here)
			must(t, err)
			other, err := db.Begin()
			must(t, err)
			_, err = other.Exec("INSERT INTO effects VALUES (1)")
			must(t, err)
			time.AfterFunc(300*time.Millisecond, func() { _ = other.Rollback() })

			start := time.Now()
			if applied, err := consumer.Do(t.Context(), "points", "m", backend.Apply); !applied || time.Since(start) < 300*time.Millisecond {
				t.Errorf("after %v Do returned %t, %v", time.Since(start), applied, err)
			}
		})
	})
}

func open(t *testing.T, query string) (*sql.DB, storetest.Backend) {
	db, err := sql.Open("sqlite3", "file:"+filepath.Join(t.TempDir(), "test.db")+"?"+query)
	must(t, err)
	t.Cleanup(func() { db.Close() })
	_, err = db.Exec("CREATE TABLE effects (n INTEGER)")
	must(t, err)
	newStore := func() inbox.Store {
		store, err := sqlstore.New(t.Context(), db, sqlstore.SQLite)
		must(t, err)
		return store
	}
	return db, storetest.Backend{
		Here: newStore(), There: newStore(),
		Apply: func(ctx context.Context) error {
			_, err := sqlstore.Tx(ctx).ExecContext(ctx, "INSERT INTO effects VALUES (1)")
			return err
		},
		Effects: func() (n int) {
			must(t, db.QueryRow("SELECT count(*) FROM effects").Scan(&n))
			return n
		},
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
