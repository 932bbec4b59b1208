package transport_test

import (
	"context"
	"crypto/rand"
	"testing"

	"github.com/saferetry/saferetry/idempotencykey"
	"github.com/saferetry/saferetry/policy"
)

// ticketedJob is a job that keeps one ticket between its deliveries.
type ticketedJob struct{ ticket string }

func (j *ticketedJob) deliver(t *testing.T) context.Context {
	t.Helper()
	ctx, op := policy.Begin(t.Context(), "")
	if j.ticket != "" {
		var err error
		if ctx, op, err = policy.Restore(t.Context(), j.ticket); err != nil {
			t.Fatal(err)
		}
	}
	op.OnTicket(func(_ context.Context, ticket string) error { j.ticket = ticket; return nil })
	return ctx
}

func TestAWriteInsideATicketIsRepeatedOnlyUnderAKeyThatLasts(t *testing.T) {
	for name, c := range map[string]struct {
		key  func() string
		sent int
	}{
		"none":     {func() string { return "" }, 1},
		"random":   {rand.Text, 1},
		"prefixed": {func() string { return "pay-" + idempotencykey.New() }, 1},
		"plain":    {func() string { return "pay-9" }, 2},
		"derived":  {func() string { return idempotencykey.Derive("9") }, 2},
	} {
		for _, afterOwnWrite := range []bool{false, true} {
			receipts := answering(reply(504), reply(201))
			var job ticketedJob
			for range 2 {
				ctx := job.deliver(t)
				if afterOwnWrite {
					callThrough(over(answering(reply(201)), policy.Keyed()), request(ctx, "POST", apiURL, "charge")).want(t, policy.Succeeded, 1)
				}
				ctx, _ = policy.Begin(ctx, c.key())
				callThrough(over(receipts, once(policy.Keyed())), request(ctx, "POST", apiURL+"/receipts", "x"))
			}
			if receipts.sent() != c.sent {
				t.Errorf("%s, after the ticket's own write %t: %d sent, want %d", name, afterOwnWrite, receipts.sent(), c.sent)
			}
		}
	}
}

func TestAWriteThatNoDeliveryHasReachedIsNew(t *testing.T) {
	rt := over(answering(reply(504), reply(201), reply(201)), once(policy.Keyed()))
	var job ticketedJob
	callThrough(rt, request(job.deliver(t), "POST", apiURL, "charge")).want(t, policy.Unknown, 1)

	ctx := job.deliver(t)
	callThrough(rt, request(ctx, "POST", apiURL, "charge")).want(t, policy.Succeeded, 1)
	ctx, _ = policy.Begin(ctx, "")
	callThrough(rt, request(ctx, "POST", apiURL+"/receipts", "x")).want(t, policy.Succeeded, 1)
}

func TestATicketLendsItsKeyToNoOtherWrite(t *testing.T) {
	base := answering(reply(201), reply(201))
	rt := over(base, policy.Keyed())
	var job ticketedJob
	callThrough(rt, request(job.deliver(t), "POST", apiURL, "charge")).want(t, policy.Succeeded, 1)
	for range 2 {
		receipt := callThrough(rt, request(job.deliver(t), "POST", apiURL+"/receipts", "x"))
		receipt.wantRefused(t, "its own ticket")
		if receipt.Outcome != policy.Unknown || base.sent() != 1 {
			t.Errorf("the receipt is %v, and %d were sent", receipt.Outcome, base.sent())
		}
	}
}
