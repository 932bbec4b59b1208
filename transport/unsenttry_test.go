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

// chargeInDoubt applies a charge under ctx, and loses its answer.
func chargeInDoubt(ctx context.Context) {
	api := &copyLedger{script: "l", keys: map[string]bool{}}
	callThrough(over(api, policy.Unkeyed()), request(ctx, http.MethodPost, apiURL, "charge"))
}

var errNoToken = policy.Mark(errors.New("no token"), policy.Transient)

// unsentTries are the ways in which a try can end before its request reaches the chain.
var unsentTries = map[string]func(context.Context, *policy.Operation) policy.Outcome{
	"the deadline has passed": func(ctx context.Context, _ *policy.Operation) policy.Outcome {
		ctx, cancel := context.WithTimeout(ctx, -time.Second)
		defer cancel()
		_, err := policy.Do(ctx, policy.Keyed(), func(context.Context) (int, error) { return 0, nil })
		return policy.OutcomeOf(err)
	},
	"its function gets no token": func(ctx context.Context, _ *policy.Operation) policy.Outcome {
		_, err := policy.Do(ctx, policy.Unkeyed(), func(context.Context) (int, error) { return 0, errNoToken })
		return policy.OutcomeOf(err)
	},
	"it gets no token, without Do": func(_ context.Context, op *policy.Operation) policy.Outcome {
		return op.Report(errNoToken).Outcome
	},
}

func TestATryThatSendsNothingKeepsTheDoubtOfItsKey(t *testing.T) {
	for _, key := range []string{idempotencykey.Derive("order-9", "pay"), "pay-9"} {
		for name, try := range unsentTries {
			inOwnBubble(t, func(t *testing.T) {
				job, _ := policy.Begin(t.Context(), "")
				first, _ := policy.Begin(job, key)
				chargeInDoubt(first)
				if got := try(policy.Begin(job, key)); got != policy.Unknown {
					t.Errorf("%s: got %v, want Unknown", name, got)
				}

				first, _ = policy.Begin(t.Context(), key)
				chargeInDoubt(first)
				if got := try(policy.Begin(first, key)); got != policy.Unknown {
					t.Errorf("%s, on the first try's context: got %v, want Unknown", name, got)
				}
			})
		}
	}
}

func TestATryThatSendsNothingIsTransientIfItsKeyIsNotInDoubt(t *testing.T) {
	for name, try := range unsentTries {
		inOwnBubble(t, func(t *testing.T) {
			job, _ := policy.Begin(t.Context(), "")
			first, _ := policy.Begin(job, "pay-9")
			chargeInDoubt(first)
			for _, other := range []string{"pay-10", ""} {
				if got := try(policy.Begin(job, other)); got != policy.Transient {
					t.Errorf("%s, under the key %q: got %v", name, other, got)
				}
			}

			second, _ := policy.Begin(job, "pay-10")
			p := policy.Keyed()
			p.Retry.MaxAttempts = 1
			callThrough(over(&copyLedger{script: "l", keys: map[string]bool{}}, p), request(second, http.MethodPost, apiURL, "other"))
			replaysDecline := baseFunc(func(*http.Request) (*http.Response, error) { return reply(402, "Idempotent-Replayed", "true"), nil })
			second, _ = policy.Begin(job, "pay-10")
			callThrough(over(replaysDecline, p), request(second, http.MethodPost, apiURL, "other")).want(t, policy.Permanent, 1)
			if got := try(policy.Begin(job, "pay-10")); got != policy.Transient {
				t.Errorf("%s, after a repeat has settled the doubt: got %v", name, got)
			}
		})
	}
}

func TestAnotherWriteUnderTheSameKeyDoesNotLiftItsDoubt(t *testing.T) {
	key := idempotencykey.Derive("event-9")
	for _, other := range []string{"http://other.test/hooks", "http://api.test/receipts"} {
		for _, outermost := range []bool{false, true} {
			for name, try := range unsentTries {
				inOwnBubble(t, func(t *testing.T) {
					job, _ := policy.Begin(t.Context(), key)
					first := job
					if !outermost {
						first, _ = policy.Begin(job, key)
					}
					chargeInDoubt(first)

					p := policy.Keyed()
					p.Retry.MaxAttempts = 1
					subscriber := over(&copyLedger{script: "l", keys: map[string]bool{}}, p)
					for _, want := range []policy.Outcome{policy.Unknown, policy.Succeeded} {
						second, _ := policy.Begin(job, key)
						callThrough(subscriber, request(second, http.MethodPost, other, "event")).want(t, want, 1)
					}
					if got := try(policy.Begin(job, key)); got != policy.Unknown {
						t.Errorf("%s, after a write to %s: got %v, want Unknown", name, other, got)
					}
				})
			}
		}
	}
}

func TestARepeatThatSettlesAWriteLiftsTheDoubtOfItsKey(t *testing.T) {
	key := idempotencykey.Derive("order-9", "pay")
	p := policy.Keyed()
	p.Retry.MaxAttempts = 1
	replaysDecline := baseFunc(func(*http.Request) (*http.Response, error) { return reply(402, "Idempotent-Replayed", "true"), nil })
	for _, outermost := range []bool{false, true} {
		inOwnBubble(t, func(t *testing.T) {
			job, _ := policy.Begin(t.Context(), key)
			ctx := job
			if !outermost {
				ctx, _ = policy.Begin(job, key)
			}
			callThrough(over(answering(reply(502)), p), request(ctx, http.MethodPost, apiURL, "charge")).want(t, policy.Unknown, 1)
			ctx, _ = policy.Begin(job, key)
			callThrough(over(replaysDecline, p), request(ctx, http.MethodPost, "http://standby.test/charges", "charge")).want(t, policy.Unknown, 0)
			ctx, _ = policy.Begin(job, key)
			callThrough(over(replaysDecline, p), request(ctx, http.MethodPost, apiURL, "charge")).want(t, policy.Permanent, 1)

			for range 2 {
				if _, op := policy.Begin(job, key); op.Report(errNoToken).Outcome != policy.Transient {
					t.Errorf("got %v, want Transient", op.Report(errNoToken).Outcome)
				}
			}
		})
	}
}
