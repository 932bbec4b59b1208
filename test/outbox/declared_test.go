package outbox_test

import (
	"context"
	"testing"

	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport"
)

func TestWhatEnqueuesContextDeclaresIsNotDropped(t *testing.T) {
	s := openShop(t, sqlite(t), config{Client: client(t, policy.Keyed())})
	tx, err := s.db.BeginTx(t.Context(), nil)
	must(t, err)
	defer func() { _ = tx.Rollback() }()
	for _, ctx := range []context.Context{transport.AsKeyed(t.Context(), false), transport.ForTenant(t.Context(), "acme")} {
		m := message("http://pay.test/charges", "charge")
		_, err := s.Enqueue(ctx, tx, m)
		wantError(t, err, "NewRequestWithContext")

		m = message("http://pay.test/charges", "charge")
		m.Request = m.Request.WithContext(ctx)
		_, err = s.Enqueue(ctx, tx, m)
		must(t, err)
	}
}
