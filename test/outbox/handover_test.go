package outbox_test

import (
	"context"
	"testing"

	"github.com/saferetry/saferetry/idempotencykey"
	"github.com/saferetry/saferetry/idempotencykey/outbox"
	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport/transporttest"
)

func TestAWriteThatATicketHasInDoubtIsNotEnqueued(t *testing.T) {
	server, direct := unkeyedServer(t, transporttest.ApplyThenDrop), client(t, policy.Unkeyed())
	s := openShop(t, sqlite(t), config{Client: direct})
	s.start()

	var ticket string
	key := idempotencykey.Derive("order-9", "pay")
	ctx, op := policy.Begin(t.Context(), key)
	op.OnTicket(func(_ context.Context, text string) error { ticket = text; return nil })
	if resp, err := direct.Do(post(ctx, server.URL+"/charges", "charge")); err == nil {
		must(t, resp.Body.Close())
	}

	// The job is delivered again, and hands its write to the outbox.
	ctx, _, err := policy.Restore(t.Context(), ticket)
	must(t, err)
	id, err := s.try(outbox.Message{Request: post(ctx, server.URL+"/charges", "charge"), Key: key})
	if err == nil {
		s.ends(id, outbox.Delivered)
	}
	wantError(t, err, "either send it or enqueue it")
	s.ends(s.add(outbox.Message{Request: post(ctx, server.URL+"/mails", "mail"), Key: idempotencykey.Derive("order-9", "mail")}), outbox.Delivered)
	wantApplied(t, server, "charge", "mail")
}
