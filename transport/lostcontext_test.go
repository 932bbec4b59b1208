package transport_test

import (
	"context"
	"net/http"
	"testing"

	"github.com/saferetry/saferetry/policy"
)

// waysToReport run some work as an operation, and return its outcome.
var waysToReport = map[string]func(context.Context, func(context.Context) error) policy.Outcome{
	"Report": func(ctx context.Context, work func(context.Context) error) policy.Outcome {
		ctx, op := policy.Begin(ctx, "")
		return op.Report(work(ctx)).Outcome
	},
	"Do": func(ctx context.Context, work func(context.Context) error) policy.Outcome {
		_, err := policy.Do(ctx, policy.Keyed(), func(ctx context.Context) (int, error) { return 0, work(ctx) })
		return policy.OutcomeOf(err)
	},
	"Report after Do": func(ctx context.Context, work func(context.Context) error) policy.Outcome {
		ctx, op := policy.Begin(ctx, "")
		_, err := policy.Do(ctx, policy.Keyed(), func(ctx context.Context) (int, error) { return 0, work(ctx) })
		return op.Report(err).Outcome
	},
}

func chargeWithKey(ctx context.Context, rt http.RoundTripper, key string) error {
	req := request(ctx, http.MethodPost, apiURL, "charge")
	req.Header.Set("Idempotency-Key", key)
	return callThrough(rt, req).Err()
}

func TestAnSDKThatKeepsTheKeyAndDropsTheContextLeavesTheOperationUnknown(t *testing.T) {
	for name, report := range waysToReport {
		for _, script := range []string{"lr", "lc", "54"} {
			inOwnBubble(t, func(t *testing.T) {
				api := &copyLedger{script: script, keys: map[string]bool{}}
				rt := over(api, once(policy.Keyed()))
				got := report(t.Context(), func(ctx context.Context) error {
					_ = chargeWithKey(t.Context(), rt, policy.KeyOf(ctx))
					return chargeWithKey(t.Context(), rt, policy.KeyOf(ctx))
				})
				if got != policy.Unknown || len(api.keys) != 1 {
					t.Errorf("%s, %s: %v with %d applied, want unknown with 1", name, script, got, len(api.keys))
				}
			})
		}
	}
}

func TestAFailureThatHidesNoWriteIsBelieved(t *testing.T) {
	refusing := func(p policy.Policy) http.RoundTripper { return over(&copyLedger{script: "r"}, once(p)) }
	required := policy.Keyed()
	required.RequireOperation = true
	for what, work := range map[string]func(context.Context) error{
		"a read": func(ctx context.Context) error {
			return callThrough(refusing(policy.Keyed()), request(ctx, http.MethodGet, apiURL, "")).Err()
		},
		"a token's POST on another context": func(context.Context) error {
			return callThrough(refusing(policy.Keyed()), request(context.Background(), http.MethodPost, apiURL, "grant")).Err()
		},
		"a nested operation with the same key": func(ctx context.Context) error {
			ctx, op := policy.Begin(ctx, policy.KeyOf(ctx))
			return op.Report(chargeWithKey(ctx, refusing(policy.Keyed()), op.Key())).Err()
		},
		"a refusal by RequireOperation": func(ctx context.Context) error {
			return chargeWithKey(context.Background(), refusing(required), policy.KeyOf(ctx))
		},
	} {
		for name, report := range waysToReport {
			inOwnBubble(t, func(t *testing.T) {
				got := report(t.Context(), func(ctx context.Context) error {
					policy.KeyOf(ctx)
					return work(ctx)
				})
				if got != policy.Transient && got != policy.Permanent {
					t.Errorf("%s, %s: got %v, want it not applied", name, what, got)
				}
			})
		}
	}
}
