//go:build unix

package main

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/saferetry/saferetry/examples/outbox/internal/demo"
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
	db, err := demo.OpenSQLite(filepath.Join(t.TempDir(), "shop.db"))
	must(t, err)
	defer db.Close()
	_, err = db.Exec(shopSchema)
	must(t, err)
	s, err := openShop(t.Context(), db, "no-url", nil)
	must(t, err)

	refusal, orders := s.placeOrder(t.Context(), "customer-1"), 0
	must(t, db.QueryRow("SELECT count(*) FROM orders").Scan(&orders))
	if refusal == nil || orders != 0 {
		t.Errorf("placeOrder returned %v, and left %d orders", refusal, orders)
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
