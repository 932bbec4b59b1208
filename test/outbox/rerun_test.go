package outbox_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/saferetry/saferetry/idempotencykey/outbox"
	"github.com/saferetry/saferetry/policy"
)

func TestWorkThatRunsAgainNeverStoresItsMessageTwice(t *testing.T) {
	inDo := func(ctx context.Context, work func(context.Context)) {
		p := policy.Keyed()
		p.Retry.MaxAttempts, p.Retry.Backoff = 2, policy.Fixed(time.Millisecond)
		_, _ = policy.Do(ctx, p, func(ctx context.Context) (struct{}, error) {
			work(ctx)
			return struct{}{}, policy.Mark(errors.New("the next step is busy"), policy.Transient)
		})
	}
	inJob := func(declare func(context.Context, string) (context.Context, *policy.Operation)) func(context.Context, func(context.Context)) {
		return func(ctx context.Context, work func(context.Context)) {
			for range 2 {
				ctx, _ := declare(ctx, "job-17")
				work(ctx)
			}
		}
	}
	same := func(ctx context.Context) context.Context { return ctx }
	nested := func(ctx context.Context) context.Context {
		ctx, _ = policy.Begin(ctx, "")
		return ctx
	}
	noKey := func(context.Context) string { return "" }
	for around, twice := range map[string]func(context.Context, func(context.Context)){
		"Do": inDo, "Resume": inJob(policy.Resume), "Begin with a key": inJob(policy.Begin),
	} {
		for name, c := range map[string]struct {
			within func(context.Context) context.Context
			key    func(context.Context) string
			stored int
		}{
			"no key":                        {same, noKey, 0},
			"its key":                       {same, policy.KeyOf, 1},
			"no key in a nested Begin":      {nested, noKey, 0},
			"the key of a nested Begin":     {nested, policy.KeyOf, 0},
			"a fixed key in a nested Begin": {nested, func(context.Context) string { return "order-9" }, 1},
		} {
			t.Run(around+"/"+name, func(t *testing.T) {
				s, runs := openShop(t, sqlite(t), config{Client: client(t, policy.Keyed())}), 0
				twice(t.Context(), func(ctx context.Context) {
					runs++
					ctx = c.within(ctx)
					_, err := s.try(outbox.Message{Request: post(ctx, "http://127.0.0.1/charges", "charge"), Key: c.key(ctx)})
					if (err != nil) != (c.stored == 0) {
						t.Errorf("Enqueue returned %v", err)
					}
				})
				if n := s.count("saferetry_outbox"); runs != 2 || n != c.stored {
					t.Errorf("%d runs stored %d messages, want 2 and %d", runs, n, c.stored)
				}
			})
		}
	}
}
