package transport_test

import (
	"context"
	"errors"
	"net/http"
	"testing"
	"time"

	"github.com/saferetry/saferetry/idempotencykey"
	"github.com/saferetry/saferetry/policy"
)

// An SDK on its own client. The API applies the write, answers 500 and forgets the key.
func TestAnInnerFunctionsSpentKeyIsRemembered(t *testing.T) {
	for _, how := range []string{"own ticket", "loop, inner Begin", "job ticket", "loop"} {
		namedBubble(t, how, func(t *testing.T) {
			p := policy.Keyed()
			p.Key.SuccessOnly = true
			ledger := 0
			pay := func(ctx context.Context) (int, error) {
				_ = policy.KeyOf(ctx)
				if ledger++; ledger == 1 {
					return 0, errors.New("500")
				}
				return 1, nil
			}
			var job ticketedJob
			guard, _ := policy.Begin(t.Context(), "")
			key := idempotencykey.Derive("order-9", "pay")
			var err error
			for range 2 {
				var ctx context.Context
				switch how {
				case "own ticket":
					ctx = job.deliver(t)
				case "loop, inner Begin":
					ctx, _ = policy.Begin(guard, key)
				case "job ticket":
					ctx, _ = policy.Resume(job.deliver(t), key)
				case "loop":
					ctx, _ = policy.Resume(guard, key)
				}
				_, err = policy.Do(ctx, p, pay)
			}
			if ledger != 1 {
				t.Errorf("applied %d times, %v", ledger, policy.OutcomeOf(err))
			}
		})
	}
}

func TestAnInnerFunctionsKeyAgesThroughALoop(t *testing.T) {
	for _, how := range []string{"chain", "function"} {
		namedBubble(t, how, func(t *testing.T) {
			p := once(policy.Keyed())
			p.Key.Retention = 10 * time.Minute
			ledger, seen := 0, map[string]time.Time{}
			apply := func(key string) {
				if at, ok := seen[key]; !ok || time.Since(at) > p.Key.Retention {
					ledger, seen[key] = ledger+1, time.Now()
				}
			}
			rt := over(served(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				apply(r.Header.Get("Idempotency-Key"))
				w.WriteHeader(http.StatusGatewayTimeout)
			})), p)
			guard, _ := policy.Begin(t.Context(), "")
			for range 4 {
				ctx, _ := policy.Resume(guard, idempotencykey.Derive("order-9"))
				if how == "function" {
					_, _ = policy.Do(ctx, p, func(ctx context.Context) (int, error) { apply(policy.KeyOf(ctx)); return 0, errors.New("lost") })
				} else {
					callThrough(rt, request(ctx, "POST", "http://a.test/charges", "x"))
				}
				time.Sleep(4 * time.Minute)
			}
			if ledger != 1 {
				t.Errorf("applied %d times", ledger)
			}
		})
	}
}

// The loop assigns to ctx, so each Begin is inside the last.
func TestALoopThatAssignsToItsContextRepeatsNothing(t *testing.T) {
	for _, how := range []string{"chain", "shadowed", "function"} {
		namedBubble(t, how, func(t *testing.T) {
			ledger := 0
			rt := over(served(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { ledger++; w.WriteHeader(http.StatusGatewayTimeout) })), policy.Unkeyed())
			guard, _ := policy.Begin(t.Context(), "")
			ctx := guard
			for range 3 {
				if how == "shadowed" {
					ctx = guard
				}
				ctx, _ = policy.Begin(ctx, "")
				_, _ = policy.Do(ctx, policy.Unkeyed(), func(ctx context.Context) (int, error) {
					if how == "chain" {
						return 0, callThrough(rt, request(ctx, "POST", "http://a.test/charges", "x")).Err()
					}
					ledger++
					return 0, errors.New("lost")
				})
			}
			if ledger != 1 {
				t.Errorf("applied %d times", ledger)
			}
		})
	}
}
