package transport_test

import (
	"context"
	"testing"

	"github.com/google/uuid"

	"github.com/saferetry/saferetry/idempotencykey"
	"github.com/saferetry/saferetry/policy"
)

// deliverTwice delivers a job twice, and the first answer is lost. The job hands its key to
// a function with its own Begin, and that one to another. It returns the last delivery's result.
func deliverTwice(api *keyLedger, start func() context.Context) (last ended) {
	api.script = "l"
	send := api.sender(policy.Keyed())
	for range 2 {
		ctx := start()
		for range 2 {
			ctx, _ = policy.Begin(ctx, policy.KeyOf(ctx))
		}
		last = send(ctx, apiURL)
	}
	return last
}

func TestANewKeyDoesNotLastByBeingHandedToAnInnerBegin(t *testing.T) {
	for name, newKey := range map[string]func() string{"the user's": uuid.NewString, "ours": func() string { return "" }} {
		for _, guard := range []string{"Resume", "a ticket"} {
			inOwnBubble(t, func(t *testing.T) {
				var api keyLedger
				var job ticketedJob
				last := deliverTwice(&api, func() context.Context {
					ctx, _ := policy.Resume(t.Context(), idempotencykey.Derive("order-9"))
					if guard == "a ticket" {
						ctx = job.deliver(t)
					}
					ctx, _ = policy.Begin(ctx, newKey())
					return ctx
				})
				if api.applied > 1 || last.Outcome != policy.Unknown {
					t.Errorf("%s key inside %s: %v with %d applied, want Unknown with at most 1", name, guard, last.Outcome, api.applied)
				}
			})
		}
	}
}

func TestAStoredKeyLastsHoweverOftenItIsHandedOn(t *testing.T) {
	key, ticket := uuid.NewString(), ""
	for name, start := range map[string]func(context.Context) context.Context{
		"given to Resume": func(ctx context.Context) context.Context {
			ctx, _ = policy.Resume(ctx, key)
			return ctx
		},
		"derived, inside Resume": func(ctx context.Context) context.Context {
			ctx, _ = policy.Resume(ctx, key)
			ctx, _ = policy.Begin(ctx, idempotencykey.Derive("order-9"))
			return ctx
		},
		"in a ticket, inside Resume": func(job context.Context) context.Context {
			job, _ = policy.Resume(job, "batch-9")
			ctx, op := policy.Begin(job, key)
			if ticket != "" {
				ctx, op, _ = policy.Restore(job, ticket)
			}
			op.OnTicket(func(_ context.Context, saved string) error { ticket = saved; return nil })
			return ctx
		},
	} {
		inOwnBubble(t, func(t *testing.T) {
			var api keyLedger
			last := deliverTwice(&api, func() context.Context { return start(t.Context()) })
			if api.applied != 1 || last.Outcome != policy.Succeeded {
				t.Errorf("%s: %d applied, and it ended with %v", name, api.applied, last.Err())
			}
		})
	}
}
