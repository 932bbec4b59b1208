package inboxstacks_test

import (
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"testing"

	"github.com/saferetry/saferetry/idempotencykey/inbox"
	"github.com/saferetry/saferetry/idempotencykey/inbox/sqlstore"
)

func TestChosenKeyAndComparisonMayReadTheForm(t *testing.T) {
	byID := inbox.WithKey(func(r *http.Request, _ []byte) string { return r.FormValue("id") })
	byAmount := inbox.WithCompared(func(r *http.Request, _ []byte) []byte { return []byte(r.FormValue("amount")) })
	for name, c := range map[string]struct {
		query   string
		options []inbox.Option
	}{
		"a key in the query":          {"?id=1", []inbox.Option{byID}},
		"an optional key in the form": {"", []inbox.Option{byID, inbox.WithOptionalKey()}},
		"a compared field":            {"", []inbox.Option{byAmount}},
	} {
		t.Run(name, func(t *testing.T) {
			s := newShop(t)
			h := newInbox(t, s.store, c.options...).Wrap(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
				s.runs.Add(1)
				amount, _ := strconv.Atoi(r.FormValue("amount"))
				_, err := sqlstore.Tx(r.Context()).ExecContext(r.Context(), "INSERT INTO charges VALUES ($1)", amount)
				must(t, err)
			}))
			deliver := func(amount string, want int) {
				t.Helper()
				r, w := httptest.NewRequest(http.MethodPost, "/hooks"+c.query, strings.NewReader("id=1&amount="+amount)), httptest.NewRecorder()
				r.Header.Set("Content-Type", "application/x-www-form-urlencoded")
				r.Header.Set("Idempotency-Key", "k")
				if h.ServeHTTP(w, r); w.Code != want {
					t.Errorf("the amount %s got %d, want %d", amount, w.Code, want)
				}
			}
			deliver("10", 200)
			deliver("10", 200)
			deliver("99", 422)
			s.wantLedger(1, 1)
			var sum int
			must(t, s.db.QueryRow("SELECT sum(amount) FROM charges").Scan(&sum))
			if sum != 10 {
				t.Errorf("the charges come to %d, want 10", sum)
			}
		})
	}
}

func TestScopeMayReadTheForm(t *testing.T) {
	for name, options := range map[string][]inbox.Option{
		"the header's key": nil,
		"a chosen key":     {inbox.WithKey(func(r *http.Request, _ []byte) string { return r.FormValue("id") })},
	} {
		t.Run(name, func(t *testing.T) {
			s := newShop(t)
			box, err := inbox.New(s.store, func(r *http.Request) string { return r.FormValue("shop") }, options...)
			must(t, err)
			h := box.Wrap(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
				amount, _ := strconv.Atoi(r.FormValue("amount"))
				_, err := sqlstore.Tx(r.Context()).ExecContext(r.Context(), "INSERT INTO charges VALUES ($1)", amount)
				must(t, err)
			}))
			for range 2 {
				r, w := httptest.NewRequest(http.MethodPost, "/hooks?shop=acme", strings.NewReader("id=1&amount=10")), httptest.NewRecorder()
				r.Header.Set("Content-Type", "application/x-www-form-urlencoded")
				r.Header.Set("Idempotency-Key", "k")
				if h.ServeHTTP(w, r); w.Code != 200 {
					t.Errorf("got %d, want 200", w.Code)
				}
			}
			var sum int
			must(t, s.db.QueryRow("SELECT sum(amount) FROM charges").Scan(&sum))
			if sum != 10 {
				t.Errorf("the charges come to %d, want 10", sum)
			}
		})
	}
}
