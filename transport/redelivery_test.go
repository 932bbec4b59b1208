package transport_test

import (
	"context"
	"crypto/rand"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/saferetry/saferetry/idempotencykey"
	"github.com/saferetry/saferetry/policy"
)

// ticketedJob is a job that keeps one ticket between its deliveries.
type ticketedJob struct{ ticket string }

func (j *ticketedJob) deliver(t *testing.T) context.Context { return j.inside(t.Context(), t) }

func (j *ticketedJob) inside(outer context.Context, t *testing.T) context.Context {
	t.Helper()
	ctx, op := policy.Begin(outer, "")
	if j.ticket != "" {
		var err error
		if ctx, op, err = policy.Restore(outer, j.ticket); err != nil {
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

func TestAWriteWithATicketOfItsOwnNeedsNoOthers(t *testing.T) {
	var job ticketedJob
	for name, deliver := range map[string]func() context.Context{
		"a ticket": func() context.Context { return job.deliver(t) },
		"Resume":   func() context.Context { ctx, _ := policy.Resume(t.Context(), "batch-9"); return ctx },
	} {
		base := answering(reply(504), reply(201))
		rt := over(base, policy.Unkeyed())
		var first, second ticketedJob
		callThrough(rt, request(first.inside(deliver(), t), "POST", apiURL, "1")).want(t, policy.Unknown, 1)

		ctx := deliver()
		callThrough(rt, request(first.inside(ctx, t), "POST", apiURL, "1")).wantRefused(t, "its ticket says")
		if got := callThrough(rt, request(second.inside(ctx, t), "POST", apiURL, "2")); got.Outcome != policy.Succeeded || base.sent() != 2 {
			t.Errorf("inside %s: %d sent, and the second ended with %v", name, base.sent(), got.Err())
		}
	}
}

func TestATicketWithAWriteInsideCannotBeSettledAsFailed(t *testing.T) {
	var job ticketedJob
	ctx, _ := policy.Begin(job.deliver(t), "")
	callThrough(over(answering(reply(201)), policy.Keyed()), request(ctx, "POST", apiURL, "x"))
	if _, op, _ := policy.Restore(t.Context(), job.ticket); op.Settle(policy.Failed) == nil {
		t.Error("it was settled")
	}
}

func TestATicketThatIsAddedLaterDoesNotEraseAnEarlierWrite(t *testing.T) {
	base := answering(reply(504), reply(201))
	rt := over(base, policy.Unkeyed())
	var job, receipt ticketedJob
	ctx, _ := policy.Begin(job.deliver(t), "")
	callThrough(rt, request(ctx, "POST", apiURL, "x"))
	if got := callThrough(rt, request(receipt.inside(job.deliver(t), t), "POST", apiURL, "x")); got.Outcome != policy.Unknown || base.sent() != 1 {
		t.Errorf("%v, and %d sent", got.Outcome, base.sent())
	}
}

func TestATicketsHookDoesNotEraseASettlement(t *testing.T) {
	ctx, _ := policy.Resume(t.Context(), "job-9")
	ctx, op := policy.Begin(ctx, "")
	if err := op.Settle(policy.Applied); err != nil {
		t.Fatal(err)
	}
	op.OnTicket(func(context.Context, string) error { return nil })
	callThrough(over(answering(reply(201)), policy.Unkeyed()), request(ctx, "POST", apiURL, "x")).wantRefused(t, "found applied")
}

func TestATicketGuardsWhatFollowsItsWriteUnderResume(t *testing.T) {
	for name, c := range map[string]struct {
		begins bool
		pause  time.Duration
	}{"a key past its retention": {false, 25 * time.Hour}, "a plain Begin further in": {true, 0}} {
		synctest.Test(t, func(t *testing.T) {
			shipments := answering(reply(201))
			var job ticketedJob
			for range 2 {
				ctx := job.deliver(t)
				callThrough(over(answering(reply(201)), policy.Keyed()), request(ctx, "POST", apiURL, "charge"))
				if ctx, _ = policy.Resume(ctx, "ship-9"); c.begins {
					callThrough(over(answering(reply(201)), policy.Keyed()), request(ctx, "POST", apiURL+"/labels", "x"))
					ctx, _ = policy.Begin(ctx, "")
				}
				callThrough(over(shipments, policy.Stripe()), request(ctx, "POST", apiURL+"/shipments", "x"))
				time.Sleep(c.pause)
			}
			if shipments.sent() != 1 {
				t.Errorf("%s: %d sent", name, shipments.sent())
			}
		})
	}
}

func TestATicketRemembersA202ThatWasTakenForSuccess(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		base := answering(reply(202))
		rt := over(base, settlingIn(time.Second), neverFound)
		var job ticketedJob
		callThrough(rt, request(job.deliver(t), "POST", apiURL, "x")).want(t, policy.Succeeded, 1)
		if got := callThrough(rt, request(job.deliver(t), "POST", apiURL, "x")); got.Outcome != policy.Unknown || base.sent() != 1 {
			t.Errorf("%v, and %d sent", got.Outcome, base.sent())
		}
	})
}

// The job has a ticket, and its write a Resume. The first delivery got 202, and the job is still queued.
func TestATicketRemembersThe202OfAWriteInsideIt(t *testing.T) {
	namedBubble(t, "", func(t *testing.T) {
		queued := 0
		base := served(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { queued++; w.WriteHeader(http.StatusAccepted) }))
		rt := over(base, settlingIn(time.Second), neverFound)
		var job ticketedJob
		for range 2 {
			ctx, _ := policy.Resume(job.deliver(t), idempotencykey.Derive("order-9", "pay"))
			callThrough(rt, request(ctx, "POST", apiURL, "x"))
		}
		if queued != 1 {
			t.Errorf("%d jobs queued", queued)
		}
	})
}
