package inboxstacks_test

import (
	"context"
	"database/sql"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/saferetry/saferetry/idempotencykey/inbox"
	"github.com/saferetry/saferetry/idempotencykey/inbox/sqlstore"
	"github.com/saferetry/saferetry/test/testdb"
)

const createCharges = "CREATE TABLE charges (amount INTEGER NOT NULL)"

// shop is an inbox in the same database as a table of charges.
type shop struct {
	t     *testing.T
	db    *sql.DB
	store *sqlstore.Store
	box   *inbox.Inbox
	runs  atomic.Int64
}

func newShop(t *testing.T, options ...sqlstore.Option) *shop {
	return newShopIn(t, testdb.SQLite(t), options...)
}

func newShopIn(t *testing.T, d testdb.Database, options ...sqlstore.Option) *shop {
	s := &shop{t: t, db: d.Open(t)}
	_, err := s.db.Exec(createCharges)
	must(t, err)
	s.store, err = sqlstore.New(t.Context(), s.db, sqlstore.Dialect(d.Dialect), options...)
	must(t, err)
	s.box = newInbox(t, s.store)
	return s
}

func newInbox(t *testing.T, store inbox.Store, options ...inbox.Option) *inbox.Inbox {
	box, err := inbox.New(store, func(*http.Request) string { return "account-1" }, append(options, inbox.WithLogger(slog.New(slog.DiscardHandler)))...)
	must(t, err)
	return box
}

// charge writes in the inbox's transaction, if there is one.
func (s *shop) charge(ctx context.Context) {
	s.runs.Add(1)
	exec := s.db.ExecContext
	if tx := sqlstore.Tx(ctx); tx != nil {
		exec = tx.ExecContext
	}
	if _, err := exec(ctx, "INSERT INTO charges VALUES (10)"); err != nil {
		s.t.Error(err)
	}
}

func (s *shop) wantLedger(runs, charges int) {
	s.t.Helper()
	var got int
	must(s.t, s.db.QueryRow("SELECT count(*) FROM charges").Scan(&got))
	if gotRuns := int(s.runs.Load()); gotRuns != runs || got != charges {
		s.t.Errorf("%d runs left %d charges, want %d and %d", gotRuns, got, runs, charges)
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func send(h http.Handler, method, key string) *httptest.ResponseRecorder {
	r, w := httptest.NewRequest(method, "/charges", strings.NewReader(`{"amount":10}`)), httptest.NewRecorder()
	r.Header.Set("Idempotency-Key", key)
	h.ServeHTTP(w, r)
	return w
}

// wantTwice sends one request twice, and wants the same answer both times.
func wantTwice(t *testing.T, h http.Handler, key string, status int, body string) {
	t.Helper()
	for range 2 {
		if got := send(h, http.MethodPost, key); got.Code != status || strings.TrimSpace(got.Body.String()) != body {
			t.Errorf("got %d %q, want %d %q", got.Code, got.Body, status, body)
		}
	}
}
