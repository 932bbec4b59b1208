package inboxsql_test

import (
	"context"
	"net/http"
	"testing"

	"github.com/saferetry/saferetry/idempotencykey/inbox"
	"github.com/saferetry/saferetry/idempotencykey/inbox/sqlstore"
	"github.com/saferetry/saferetry/test/testdb"
)

// A sum of the request alone would let a reader of the table try every PIN.
func TestEqualRequestsUnderTwoKeysAreStoredAsDifferentSums(t *testing.T) {
	d := testdb.SQLite(t)
	db := d.Open(t)
	h := wrap(t, newStore(t, d, db), func(http.ResponseWriter, *http.Request) {})
	want(t, post(h, "one", "pin=1234"), 200, false)
	want(t, post(h, "two", "pin=1234"), 200, false)

	if sums := count(t, db, "SELECT count(DISTINCT fingerprint) FROM saferetry_inbox"); sums != 2 {
		t.Errorf("got %d different sums, want 2", sums)
	}
}

// A rollback would undo a write that the memory store remembers as applied.
func TestMemoryStoreHidesAnOuterTransaction(t *testing.T) {
	d := testdb.SQLite(t)
	consumer, err := inbox.NewConsumer(inbox.NewMemoryStore())
	if err != nil {
		t.Fatal(err)
	}
	h := wrap(t, newStore(t, d, d.Open(t)), func(_ http.ResponseWriter, r *http.Request) {
		ran, err := consumer.Do(r.Context(), "mail", "message-1", func(ctx context.Context) error {
			if sqlstore.Tx(ctx) != nil {
				t.Error("the message's work has the request's transaction")
			}
			return nil
		})
		if !ran || err != nil {
			t.Errorf("Do returned %t, %v", ran, err)
		}
	})
	want(t, post(h, "k", ""), 200, false)
}
