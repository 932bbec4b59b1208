package transport_test

import (
	"context"
	"errors"
	"net/http"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport"
)

// The first attempt fails, and the downstream records that and asks for a retry. The
// second is held up on its way. Both have one id, so a lookup finds the first's failure.
func TestAFailureThatWasRetriedDoesNotSpeakForTheRetry(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var sent, applied atomic.Int32
		base := baseFunc(func(*http.Request) (*http.Response, error) {
			if sent.Add(1) == 1 {
				return &http.Response{StatusCode: http.StatusPaymentRequired, Header: http.Header{"X-Should-Retry": {"true"}}, Body: http.NoBody}, nil
			}
			time.AfterFunc(4*time.Second, func() { applied.Add(1) })
			return nil, context.DeadlineExceeded
		})
		p := policy.Unkeyed()
		p.Answers.RetryHeader, p.Timeout.Settle = "X-Should-Retry", 5*time.Second
		rt := over(base, p, transport.WithLookup("", func(context.Context, *http.Request) (policy.Finding, *http.Response, error) {
			if applied.Load() > 0 {
				return policy.Applied, &http.Response{StatusCode: http.StatusOK, Header: http.Header{}}, nil
			}
			return policy.Failed, nil, nil
		}))
		ctx, op := policy.Begin(t.Context(), "")
		callThrough(rt, request(ctx, http.MethodPost, apiURL, "x"))
		time.Sleep(time.Minute)
		if got := op.Report(nil).Outcome; got != policy.Succeeded || applied.Load() != 1 || sent.Load() != 2 {
			t.Errorf("%v with %d applied of %d sent, want succeeded with one of two", got, applied.Load(), sent.Load())
		}
	})
}

// One run is declined, and the other is held up on its way. No key keeps that decline.
func TestOneRunsDeclineDoesNotSpeakForAnother(t *testing.T) {
	declined, late := errors.New("declined"), errors.New("timed out")
	for name, c := range map[string]struct {
		p    policy.Policy
		runs [2]error
	}{
		"a decline that is retried":    {policy.Unkeyed(), [2]error{policy.Mark(declined, policy.Transient), late}},
		"a repeat that is declined":    {policy.Idempotent(), [2]error{late, policy.Mark(declined, policy.Permanent)}},
		"a repeat whose reply is lost": {policy.Idempotent(), [2]error{late, errors.New("connection reset")}},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var runs int
				var applied atomic.Int32
				c.p.Retry.MaxAttempts, c.p.Timeout.Settle = 2, 5*time.Second
				_, err := policy.Do(t.Context(), c.p, func(context.Context) (string, error) {
					err := c.runs[runs]
					if runs++; errors.Is(err, late) {
						time.AfterFunc(4*time.Second, func() { applied.Add(1) })
					}
					return "", err
				}, policy.Lookup(func(context.Context) (policy.Finding, string, error) {
					if applied.Load() > 0 {
						return policy.Applied, "done", nil
					}
					return policy.Failed, "", nil
				}))
				time.Sleep(time.Minute)
				if err != nil || applied.Load() != 1 || runs != 2 {
					t.Errorf("%v with %d applied in %d runs, want success with one in two", policy.OutcomeOf(err), applied.Load(), runs)
				}
			})
		})
	}
}

// An earlier process's run is held up on its way. This one's is declined, and its reply is lost.
func TestAResumedRunsDeclineDoesNotSpeakForAnEarlierProcess(t *testing.T) {
	successOnly := policy.Keyed()
	successOnly.Key.SuccessOnly = true
	for name, p := range map[string]policy.Policy{"Idempotent": policy.Idempotent(), "SuccessOnly": successOnly} {
		synctest.Test(t, func(t *testing.T) {
			var applied atomic.Bool
			time.AfterFunc(4*time.Second, func() { applied.Store(true) })
			p.Retry.MaxAttempts, p.Timeout.Settle = 1, 5*time.Second
			ctx, _ := policy.Resume(t.Context(), "order-9")
			_, err := policy.Do(ctx, p, func(context.Context) (string, error) {
				return "", errors.New("connection reset")
			}, policy.Lookup(func(context.Context) (policy.Finding, string, error) {
				if applied.Load() {
					return policy.Applied, "done", nil
				}
				return policy.Failed, "", nil
			}))
			time.Sleep(time.Minute)
			if err != nil {
				t.Errorf("%s: %v for a write that was applied, want success", name, policy.OutcomeOf(err))
			}
		})
	}
}

// The caller's own loop repeats Do. Its first run is declined, and its second is held up on its way.
func TestAnEarlierDosDeclineDoesNotSpeakForItsRepeat(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var runs int
		var applied atomic.Bool
		p := policy.Idempotent()
		p.Retry.MaxAttempts, p.Timeout.Settle = 1, 5*time.Second
		ctx, _ := policy.Begin(t.Context(), "")
		var err error
		for range 2 {
			_, err = policy.Do(ctx, p, func(context.Context) (string, error) {
				if runs++; runs == 1 {
					return "", policy.Mark(errors.New("declined"), policy.Transient)
				}
				time.AfterFunc(4*time.Second, func() { applied.Store(true) })
				return "", errors.New("timed out")
			}, policy.Lookup(func(context.Context) (policy.Finding, string, error) {
				if applied.Load() {
					return policy.Applied, "done", nil
				}
				return policy.Failed, "", nil
			}))
		}
		time.Sleep(time.Minute)
		if err != nil {
			t.Errorf("%v for a write that was applied, want success", policy.OutcomeOf(err))
		}
	})
}

// A helper's own Do repeats the write. Its first run is held up on its way, and its second is declined unseen.
func TestAnInnerDosDeclineDoesNotSpeakForItsOtherRun(t *testing.T) {
	for name, outer := range map[string]policy.Policy{"Idempotent": policy.Idempotent(), "Unkeyed": policy.Unkeyed()} {
		synctest.Test(t, func(t *testing.T) {
			var applied atomic.Bool
			time.AfterFunc(4*time.Second, func() { applied.Store(true) })
			inner := policy.Idempotent()
			inner.Retry.MaxAttempts, outer.Timeout.Settle = 2, 5*time.Second
			_, err := policy.Do(t.Context(), outer, func(ctx context.Context) (string, error) {
				return policy.Do(ctx, inner, func(context.Context) (string, error) { return "", errors.New("timed out") })
			}, policy.Lookup(func(context.Context) (policy.Finding, string, error) {
				if applied.Load() {
					return policy.Applied, "done", nil
				}
				return policy.Failed, "", nil
			}))
			time.Sleep(time.Minute)
			if err != nil {
				t.Errorf("%s: %v for a write that was applied, want success", name, policy.OutcomeOf(err))
			}
		})
	}
}

// The function repeats a helper's Do in a loop of its own. The first write is held up
// on its way, and the second is declined unseen.
func TestADeclineDoesNotSpeakForALoopOfInnerDos(t *testing.T) {
	for tries, want := range map[int]policy.Outcome{1: policy.Permanent, 2: policy.Succeeded} {
		synctest.Test(t, func(t *testing.T) {
			var applied atomic.Bool
			time.AfterFunc(4*time.Second, func() { applied.Store(tries > 1) })
			inner, outer := policy.Idempotent(), policy.Unkeyed()
			inner.Retry.MaxAttempts, outer.Timeout.Settle = 1, 5*time.Second
			ctx, op := policy.Begin(t.Context(), "")
			_, err := policy.Do(ctx, outer, func(ctx context.Context) (id string, err error) {
				for range tries {
					id, err = policy.Do(ctx, inner, func(context.Context) (string, error) { return "", errors.New("timed out") })
				}
				return id, err
			}, policy.Lookup(func(context.Context) (policy.Finding, string, error) {
				if applied.Load() {
					return policy.Applied, "done", nil
				}
				return policy.Failed, "", nil
			}))
			time.Sleep(time.Minute)
			if got := op.Report(err).Outcome; got != want {
				t.Errorf("%d tries: %v, want %v", tries, got, want)
			}
		})
	}
}

// The first function's write is held up on its way, and the second's is declined unseen.
func TestOneFunctionsDeclineDoesNotSpeakForAnothers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		arrives := time.Now().Add(4 * time.Second)
		outer, inner := policy.Unkeyed(), once(policy.Idempotent())
		outer.Timeout.Settle = 5 * time.Second
		got, err := policy.Do(t.Context(), outer, func(ctx context.Context) (string, error) {
			_, _ = policy.Do(ctx, inner, func(context.Context) (string, error) { return "", errors.New("timed out") })
			return policy.Do(ctx, inner, func(context.Context) (string, error) { return "", errors.New("connection reset") })
		}, policy.Lookup(func(context.Context) (policy.Finding, string, error) {
			if time.Now().Before(arrives) {
				return policy.Failed, "", nil
			}
			return policy.Applied, "done", nil
		}))
		if got != "done" || err != nil {
			t.Errorf("%q, %v", got, err)
		}
	})
}
