package inboxsql_test

import (
	"database/sql"
	"strings"
	"testing"

	"github.com/saferetry/saferetry/idempotencykey/inbox"
	"github.com/saferetry/saferetry/idempotencykey/inbox/sqlstore"
	"github.com/saferetry/saferetry/test/testdb"
)

func TestIsolationLevelIsRefusedOrWorks(t *testing.T) {
	testdb.Each(t, func(t *testing.T, d testdb.Database) {
		db := d.Open(t)
		exec(t, db, createEffects)
		for level := sql.LevelDefault - 1; level <= sql.LevelLinearizable+1; level++ {
			refused := level < sql.LevelDefault || level > sql.LevelSerializable ||
				level == sql.LevelWriteCommitted && sqlstore.Dialect(d.Dialect) == sqlstore.PostgreSQL
			store, err := sqlstore.New(t.Context(), db, sqlstore.Dialect(d.Dialect), sqlstore.WithIsolation(level))
			switch {
			case (err != nil) != refused || refused && !strings.Contains(err.Error(), level.String()):
				t.Errorf("%v: got %v, want it refused by name: %t", level, err, refused)
			case !refused:
				want(t, post(wrap(t, store, apply), level.String(), ""), 201, false)
			}
		}
	})
}

func TestStoreThatNewDidNotMakeIsRefused(t *testing.T) {
	for name, store := range map[string]*sqlstore.Store{"nil": nil, "zero": {}} {
		for call, err := range map[string]error{
			"New":          errorOf(inbox.New(store, oneCaller)),
			"NewConsumer":  errorOf(inbox.NewConsumer(store)),
			"Release":      errorOf(inbox.Release(t.Context(), store, "s", "k")),
			"ReleaseClaim": errorOf(inbox.ReleaseClaim(t.Context(), store, "0123456789abcdef")),
			"Purge":        errorOf(store.Purge(t.Context())),
		} {
			if err == nil || !strings.Contains(err.Error(), "store is nil or zero") {
				t.Errorf("%s with a %s store returned %v", call, name, err)
			}
		}
	}
}

func errorOf[T any](_ T, err error) error { return err }
