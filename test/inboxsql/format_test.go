package inboxsql_test

import (
	"context"
	"errors"
	"net/http"
	"os"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/saferetry/saferetry/idempotencykey/inbox"
	"github.com/saferetry/saferetry/idempotencykey/inbox/sqlstore"
	"github.com/saferetry/saferetry/internal/sqlschema"
	"github.com/saferetry/saferetry/test/testdb"
)

// The samples are databases as version 1 wrote them. They never change: if this
// test fails, an upgrade would forget its users' keys.
func TestRecordsOfVersion1AreHonoured(t *testing.T) {
	testdb.EachAndMySQL(t, func(t *testing.T, d testdb.Database) {
		synctest.Test(t, func(t *testing.T) {
			time.Sleep(time.Until(time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC))) // after their leases, within their retention
			db := d.Open(t)
			for _, name := range []string{"v1-" + string(d.Dialect), "additions-v1"} {
				sample, err := os.ReadFile("testdata/" + name + ".sql")
				must(t, err)
				exec(t, db, string(sample))
			}
			store := newStore(t, d, db)
			mustNotRun := func(http.ResponseWriter, *http.Request) { t.Error("the handler ran") }
			h, canonical := wrap(t, store, mustNotRun), wrap(t, store, mustNotRun, inbox.WithCanonicalJSON())

			got := post(h, "applied", `{"order":9}`)
			want(t, got, 201, true)
			if links := got.Header()["Link"]; got.Body.String() != `{"points":10}` || strings.Join(links, " ") != "</a> </b>" {
				t.Errorf("the replay has headers %v and body %q", got.Header(), got.Body)
			}
			want(t, post(h, "applied", `{"order":10}`), 422, false)
			want(t, post(canonical, "canonical", `{"b": [true, null, "é"], "a": 1}`), 201, true)
			want(t, post(h, "rejected", ""), 402, true)
			want(t, post(h, "failed", ""), 502, true)
			want(t, post(h, "abandoned", ""), 500, true)
			want(t, closeKey(h, "since the store began", 59*time.Minute), 410, false)
			want(t, closeKey(h, "before it", 61*time.Minute), 500, false)

			consumer, err := inbox.NewConsumer(store)
			if err != nil {
				t.Fatal(err)
			}
			if ran, err := consumer.Do(t.Context(), "points", "message-1", func(context.Context) error { return nil }); ran || err != nil {
				t.Errorf("Do returned %t, %v; want a duplicate", ran, err)
			}
		})
	})
}

func TestSchemaServesAMigrationTool(t *testing.T) {
	testdb.EachAndMySQL(t, func(t *testing.T, d testdb.Database) {
		script, err := sqlstore.Schema(sqlstore.Dialect(d.Dialect))
		if err != nil {
			t.Fatal(err)
		}
		db := d.Open(t)
		exec(t, db, script)
		exec(t, db, createEffects)
		h := wrap(t, newStore(t, d, db), apply)
		want(t, post(h, "k", ""), 201, false)
		want(t, post(h, "k", ""), 201, true)

		exec(t, db, "INSERT INTO saferetry_inbox_version (version) VALUES (99)")
		if _, err := sqlstore.New(t.Context(), db, sqlstore.Dialect(d.Dialect)); !errors.Is(err, sqlschema.ErrNewer) {
			t.Errorf("a later release's tables gave %v", err)
		}
	})
}

func TestBadArgumentsAreNamed(t *testing.T) {
	db := testdb.SQLite(t).Open(t)
	_, noDatabase := sqlstore.New(t.Context(), nil, sqlstore.SQLite)
	_, unknown := sqlstore.New(t.Context(), db, "oracle")
	_, wrong := sqlstore.New(t.Context(), db, sqlstore.PostgreSQL)
	_, none := sqlstore.Schema("")
	for part, err := range map[string]error{
		"database is nil": noDatabase, `dialect is "oracle"`: unknown, "on postgresql": wrong, `dialect is ""`: none,
	} {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Errorf("got %v, want an error with %q", err, part)
		}
	}
}
