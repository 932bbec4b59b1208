package inboxsql_test

import (
	"crypto/rand"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/saferetry/saferetry/internal/keyrecord"
	"github.com/saferetry/saferetry/test/testdb"
)

func closeKey(h http.Handler, key string, age time.Duration) *httptest.ResponseRecorder {
	r, w := httptest.NewRequest(http.MethodPost, "/points", nil), httptest.NewRecorder()
	r.Header.Set("Idempotency-Key", key)
	r.Header.Set(keyrecord.CloseHeader, keyrecord.FormatAge(age))
	h.ServeHTTP(w, r)
	return w
}

func TestMemoryOutlastsARestartButNotTheTable(t *testing.T) {
	testdb.EachAndMySQL(t, func(t *testing.T, d testdb.Database) {
		synctest.Test(t, func(t *testing.T) {
			db := d.Open(t)
			restart := func() http.Handler { return wrap(t, newStore(t, d, db), apply) }
			restart()
			time.Sleep(time.Hour)
			want(t, closeKey(restart(), "a", time.Minute), 410, false)
			want(t, closeKey(restart(), "b", 2*time.Hour), 500, false)

			exec(t, db, "DROP TABLE saferetry_inbox; DROP TABLE saferetry_inbox_version")
			for range 2 {
				want(t, closeKey(restart(), "c", time.Minute), 500, false)
			}
			time.Sleep(time.Hour)
			want(t, closeKey(restart(), "c", time.Minute), 410, false)
		})
	})
}

func TestTablesOfVersion1ServeARoleThatMayNotChangeThem(t *testing.T) {
	d := newLedger(t)
	admin, role := d.Open(t), "test_"+strings.ToLower(rand.Text())
	sample, err := os.ReadFile("testdata/v1-postgresql.sql")
	must(t, err)
	exec(t, admin, string(sample))
	var schema string
	must(t, admin.QueryRow("SELECT current_schema()").Scan(&schema))
	exec(t, admin, "CREATE ROLE "+role+"; GRANT USAGE ON SCHEMA "+schema+" TO "+role+
		"; GRANT SELECT, INSERT, UPDATE, DELETE ON saferetry_inbox, effects TO "+role+"; GRANT SELECT ON saferetry_inbox_version TO "+role)
	t.Cleanup(func() { exec(t, admin, "DROP OWNED BY "+role+"; DROP ROLE "+role) })
	d.DSN += "&role=" + role

	synctest.Test(t, func(t *testing.T) {
		handlers := map[string]http.Handler{
			"sqlstore": wrap(t, newStore(t, d, d.Open(t)), apply),
			"pgxstore": wrap(t, newPgxStore(t, d.Pool(t)), applyInPgx),
		}
		time.Sleep(time.Minute)
		for key, h := range handlers {
			want(t, post(h, "applied", `{"order":9}`), 201, true)
			want(t, post(h, key, ""), 201, false)
			want(t, closeKey(h, key+" since the start", time.Second), 410, false)
			want(t, closeKey(h, key+" before it", time.Hour), 500, false)
		}
	})
	wantRows(t, admin, "pg_tables WHERE schemaname = current_schema()", 3)
}
