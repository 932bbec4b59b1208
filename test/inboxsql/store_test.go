package inboxsql_test

import (
	"context"
	"database/sql"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/saferetry/saferetry/idempotencykey/inbox"
	"github.com/saferetry/saferetry/idempotencykey/inbox/driver/storetest"
	"github.com/saferetry/saferetry/idempotencykey/inbox/sqlstore"
	"github.com/saferetry/saferetry/test/testdb"
)

// The business table has no constraint, so that it would show a double effect.
const createEffects = "CREATE TABLE effects (name TEXT NOT NULL)"

// insertEffect has no placeholder, since those differ between dialects.
func insertEffect(name string) string {
	return "INSERT INTO effects (name) VALUES ('" + strings.ReplaceAll(name, "'", "''") + "')"
}

func newStore(tb testing.TB, d testdb.Database, db *sql.DB, options ...sqlstore.Option) *sqlstore.Store {
	tb.Helper()
	store, err := sqlstore.New(tb.Context(), db, sqlstore.Dialect(d.Dialect), options...)
	if err != nil {
		tb.Fatal(err)
	}
	return store
}

func exec(tb testing.TB, db *sql.DB, query string, args ...any) {
	tb.Helper()
	if _, err := db.Exec(query, args...); err != nil {
		tb.Fatal(err)
	}
}

func count(tb testing.TB, db *sql.DB, query string, args ...any) (n int) {
	tb.Helper()
	if err := db.QueryRow(query, args...).Scan(&n); err != nil {
		tb.Fatal(err)
	}
	return n
}

func wantRows(t *testing.T, db *sql.DB, table string, want int) {
	t.Helper()
	if got := count(t, db, "SELECT count(*) FROM "+table); got != want {
		t.Errorf("%d rows in %s, want %d", got, table, want)
	}
}

func oneCaller(*http.Request) string { return "account-1" }

func wrap(tb testing.TB, store inbox.Store, h http.HandlerFunc, options ...inbox.Option) http.Handler {
	tb.Helper()
	box, err := inbox.New(store, oneCaller, append(options, inbox.WithLogger(slog.New(slog.DiscardHandler)))...)
	if err != nil {
		tb.Fatal(err)
	}
	return box.Wrap(h)
}

func post(h http.Handler, key, body string) *httptest.ResponseRecorder {
	ctx, cancel := context.WithCancel(context.Background()) // as a server's is, so a driver watches it
	defer cancel()
	r := httptest.NewRequestWithContext(ctx, http.MethodPost, "/points", strings.NewReader(body))
	r.Header.Set("Idempotency-Key", key)
	w := httptest.NewRecorder()
	h.ServeHTTP(w, r)
	return w
}

func want(t *testing.T, got *httptest.ResponseRecorder, status int, replayed bool) {
	t.Helper()
	if got.Code != status || (got.Header().Get("Idempotent-Replayed") == "true") != replayed {
		t.Errorf("got %d %v %s; want %d, replayed: %t", got.Code, got.Header(), got.Body, status, replayed)
	}
}

// apply is a handler that writes one effect in the shared transaction.
func apply(w http.ResponseWriter, r *http.Request) {
	if _, err := sqlstore.Tx(r.Context()).ExecContext(r.Context(), insertEffect(r.Header.Get("Idempotency-Key"))); err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	w.WriteHeader(http.StatusCreated)
}

func TestSQLStoreConforms(t *testing.T) {
	testdb.EachAndMySQL(t, func(t *testing.T, d testdb.Database) {
		t.Parallel()
		exec(t, d.Open(t), createEffects)
		t.Run("shared transaction", func(t *testing.T) { storetest.Run(t, backend(d)) })
		t.Run("leases", func(t *testing.T) { storetest.Run(t, backend(d, sqlstore.WithoutTransaction())) })
	})
}

func backend(d testdb.Database, options ...sqlstore.Option) func(*testing.T) storetest.Backend {
	return func(t *testing.T) storetest.Backend {
		db := d.Open(t)
		return storetest.Backend{
			Here:  newStore(t, d, db, options...),
			There: newStore(t, d, db, options...),
			Apply: func(ctx context.Context) (err error) {
				if tx := sqlstore.Tx(ctx); tx != nil {
					_, err = tx.ExecContext(ctx, insertEffect(t.Name()))
				} else {
					_, err = db.ExecContext(ctx, insertEffect(t.Name()))
				}
				return err
			},
			Effects: func() int { return count(t, db, d.Bind("SELECT count(*) FROM effects WHERE name = $1"), t.Name()) },
		}
	}
}
