package transport_test

import (
	"context"
	"errors"
	"net/http"
	"syscall"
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

// triesTwiceWithoutContext is an SDK's charge whose first answer is lost, and whose retry is refused.
func triesTwiceWithoutContext() (charge func(context.Context) (int, error), runs *int) {
	rt, runs := over(&copyLedger{script: "lr", keys: map[string]bool{}}, once(policy.Keyed())), new(int)
	return func(ctx context.Context) (int, error) {
		*runs++
		_ = chargeWithKey(context.Background(), rt, policy.KeyOf(ctx))
		return 0, chargeWithKey(context.Background(), rt, policy.KeyOf(ctx))
	}, runs
}

func TestDoRemembersTheDoubtOfAnSDKThatDropsTheContext(t *testing.T) {
	for name, story := range map[string]func(*testing.T){
		"a later try that sends nothing is unknown": func(t *testing.T) {
			charge, _ := triesTwiceWithoutContext()
			ctx, _ := policy.Begin(t.Context(), "")
			ctx, cancel := context.WithCancel(ctx)
			_, _ = policy.Do(ctx, policy.Keyed(), charge)
			cancel()
			if _, err := policy.Do(ctx, policy.Keyed(), charge); policy.OutcomeOf(err) != policy.Unknown {
				t.Errorf("got %v, want unknown", err)
			}
		},
		"the operation around it is unknown": func(t *testing.T) {
			charge, _ := triesTwiceWithoutContext()
			ctx, job := policy.Begin(t.Context(), "")
			ctx, _ = policy.Begin(ctx, "")
			_, _ = policy.Do(ctx, policy.Keyed(), charge)
			if got := job.Report(policy.Mark(errors.New("no token"), policy.Transient)); got.Outcome != policy.Unknown {
				t.Errorf("got %v, want unknown", got.Outcome)
			}
		},
		"only a key lets it run again": func(t *testing.T) {
			successOnly := policy.Keyed()
			successOnly.Key.SuccessOnly = true
			for p, want := range map[policy.Policy]int{policy.Unkeyed(): 1, successOnly: 1, policy.Keyed(): 2} {
				charge, runs := triesTwiceWithoutContext()
				ctx, _ := policy.Begin(t.Context(), "")
				_, _ = policy.Do(ctx, p, charge)
				if _, err := policy.Do(ctx, p, charge); *runs != want || (err == nil) != (want == 2) {
					t.Errorf("ran %d times, want %d: %v", *runs, want, err)
				}
			}
		},
		"its lookup is asked": func(t *testing.T) {
			charge, _ := triesTwiceWithoutContext()
			found := policy.Lookup(func(context.Context) (policy.Finding, int, error) { return policy.Applied, 9, nil })
			if id, err := policy.Do(t.Context(), policy.Keyed(), charge, found); id != 9 || err != nil {
				t.Errorf("got %d and %v, want the lookup's value", id, err)
			}
		},
		"the refused connection is hidden": func(t *testing.T) {
			charge, _ := triesTwiceWithoutContext()
			if _, err := policy.Do(t.Context(), policy.Keyed(), charge); err == nil || errors.Is(err, syscall.ECONNREFUSED) {
				t.Errorf("got %v, want an error that does not read as not sent", err)
			}
		},
	} {
		t.Run(name, func(t *testing.T) { inOwnBubble(t, story) })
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
