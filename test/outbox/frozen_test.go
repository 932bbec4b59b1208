package outbox_test

import (
	"context"
	"database/sql"
	"testing"
	"time"

	"github.com/saferetry/saferetry/idempotencykey/outbox"
	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/test/testdb"
)

// A relay that freezes inside OnResult would otherwise keep the message's row locked.
func TestTheServerEndsAResultsTransactionThatStandsStill(t *testing.T) {
	t.Parallel()
	limits := make(chan string, 1)
	s := openShop(t, testdb.PostgreSQL(t), config{
		Client: client(t, policy.Keyed()), Timeout: 40 * time.Second,
		OnResult: func(ctx context.Context, tx *sql.Tx, _ outbox.Result) error {
			var limit string
			err := tx.QueryRowContext(ctx, "SHOW idle_in_transaction_session_timeout").Scan(&limit)
			limits <- limit
			return err
		},
	})
	s.start()
	s.ends(s.add(message(unkeyedServer(t).URL, "charge")), outbox.Delivered)
	if limit := <-limits; limit != "40s" {
		t.Errorf("the transaction may stand still for %s, want 40s", limit)
	}
}
