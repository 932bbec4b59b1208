//go:build unix

package main

import (
	"database/sql"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"testing"

	"github.com/saferetry/saferetry/examples/outbox/internal/demo"
	"github.com/saferetry/saferetry/examples/outbox/points"
)

func TestMain(m *testing.M) {
	playRole()
	m.Run()
}

func TestEachOrderCountsOnceThoughBothSidesAreKilled(t *testing.T) {
	var out strings.Builder
	must(t, run(t.Context(), &out))
	story, summary, _ := strings.Cut(out.String(), "\n\n")
	for _, kill := range []string{"relay was killed", "before the commit", "after the commit"} {
		if !strings.Contains(story, kill) {
			t.Errorf("no %q in:\n%s", kill, story)
		}
	}
	var deliveries int
	if _, err := fmt.Sscanf(summary, "30 orders, %d deliveries, 300 points", &deliveries); err != nil || deliveries <= 30 {
		t.Errorf("got %q, want 300 points from more than 30 deliveries", summary)
	}
}

func TestOrderIsNotKeptWithoutItsMessage(t *testing.T) {
	shop := open(t, shopSchema+"; DROP TABLE outbox")
	if err := placeOrder(t.Context(), shop, "customer-1"); err == nil || count(t, shop, "orders") != 0 {
		t.Errorf("placeOrder returned %v, and left %d orders", err, count(t, shop, "orders"))
	}
}

func TestMessageThatCannotBeDeliveredIsLeftToAPerson(t *testing.T) {
	shop, balances := open(t, shopSchema), open(t, points.Schema)
	box, err := points.NewInbox(t.Context(), balances)
	must(t, err)
	server := httptest.NewServer(box.Wrap(http.HandlerFunc(points.Add)))
	defer server.Close()
	client := points.NewClient(server.URL)

	must(t, placeOrder(t.Context(), shop, "too old"))
	exec(t, shop, "UPDATE outbox SET created_at = created_at - 25*3600*1000")
	must(t, placeOrder(t.Context(), shop, "")) // the service rejects it
	must(t, placeOrder(t.Context(), shop, "customer-1"))

	// Only its replay proves that a rejected message was never applied.
	for _, parked := range []int{1, 2} {
		exec(t, shop, "UPDATE outbox SET due_at = 0 WHERE due_at IS NOT NULL")
		for err = nil; err == nil; {
			err = relayNext(t.Context(), shop, client)
		}
		if got := count(t, shop, "outbox WHERE due_at IS NULL AND last_error IS NOT NULL"); got != parked || !errors.Is(err, sql.ErrNoRows) {
			t.Errorf("the relay stopped with %v and %d rows set aside, want %d", err, got, parked)
		}
	}
	if count(t, balances, "balances") != 1 || count(t, balances, "balances WHERE customer = 'customer-1' AND points = 10") != 1 {
		t.Error("want 10 points for customer-1 and no others")
	}
}

func open(t *testing.T, schema string) *sql.DB {
	db, err := demo.OpenSQLite(filepath.Join(t.TempDir(), "test.db"))
	must(t, err)
	t.Cleanup(func() { db.Close() })
	exec(t, db, schema)
	return db
}

func exec(t *testing.T, db *sql.DB, query string) {
	t.Helper()
	_, err := db.Exec(query)
	must(t, err)
}

func count(t *testing.T, db *sql.DB, rows string) (n int) {
	t.Helper()
	must(t, db.QueryRow("SELECT count(*) FROM "+rows).Scan(&n))
	return n
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
