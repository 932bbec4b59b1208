package policy_test

import (
	"context"
	"io"
	"testing"
	"testing/synctest"
	"time"

	"github.com/saferetry/saferetry/idempotencykey"
	"github.com/saferetry/saferetry/policy"
)

// payout is one function's write inside a job. Each run is applied, and loses its answer.
type payout struct {
	job   context.Context
	start func(context.Context, string) (context.Context, *policy.Operation)
	p     policy.Policy
	runs  int
}

func newPayout(t *testing.T, p policy.Policy) *payout {
	p.Retry.MaxAttempts, p.Timeout.Settle = 1, time.Second
	job, _ := policy.Begin(t.Context(), "")
	return &payout{job: job, start: policy.Begin, p: p}
}

func (w *payout) send(context.Context) (int, error) {
	w.runs++
	return 0, io.ErrUnexpectedEOF
}

func (w *payout) try(order string, options ...policy.DoOption) (*policy.Operation, error) {
	ctx, op := w.start(w.job, idempotencykey.Derive(order))
	_, err := policy.Do(ctx, w.p, w.send, options...)
	return op, err
}

func (w *payout) lookup() policy.DoOption {
	return policy.Lookup(func(context.Context) (policy.Finding, int, error) {
		if w.runs > 0 {
			return policy.Applied, 0, nil
		}
		return policy.NotFound, 0, nil
	})
}

var waysToFindAPayout = map[string]func(*payout) error{
	"its lookup": func(w *payout) error {
		_, err := w.try("order-9", w.lookup())
		return err
	},
	"the lookup of a later try": func(w *payout) error {
		_, _ = w.try("order-9")
		_, err := w.try("order-9", w.lookup())
		return err
	},
	"the caller": func(w *payout) error {
		op, _ := w.try("order-9")
		return op.Settle(policy.Applied)
	},
	"the caller, after a later try": func(w *payout) error {
		_, _ = w.try("order-9")
		op, _ := w.try("order-9")
		return op.Settle(policy.Applied)
	},
}

func TestAFunctionThatWasFoundAppliedDoesNotRunAgainUnderItsDerivedKey(t *testing.T) {
	for how, find := range waysToFindAPayout {
		for _, keys := range []string{"no keys", "keys kept on success"} {
			t.Run(how+"/"+keys, func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					w := newPayout(t, policy.Unkeyed())
					if keys != "no keys" {
						w.start, w.p.Keyed, w.p.Key.SuccessOnly = policy.Resume, true, true
					}
					if err := find(w); err != nil {
						t.Fatal(err)
					}
					for range 3 {
						if _, err := w.try("order-9", w.lookup()); err != nil || w.runs != 1 {
							t.Fatalf("got %v after %d runs, want one success", err, w.runs)
						}
					}
					if _, _ = w.try("order-10"); w.runs != 2 {
						t.Error("another order was not paid")
					}
				})
			})
		}
	}
}

func TestAKeyedFunctionThatWasFoundAppliedMayGoToAnotherStore(t *testing.T) {
	for _, how := range []string{"its lookup", "the lookup of a later try", "the caller"} {
		t.Run(how, func(t *testing.T) {
			w := newPayout(t, policy.Keyed())
			w.p.Key.Store = "eu"
			if err := waysToFindAPayout[how](w); err != nil {
				t.Fatal(err)
			}
			before := w.runs
			w.p.Key.Store = "us"
			if _, err := w.try("order-9"); w.runs != before+1 {
				t.Errorf("it did not run: %v", err)
			}
		})
	}
}

func TestALookupWaitsForARunThatASiblingHasMadeSinceTheTakeover(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newPayout(t, policy.Unkeyed())
		w.p.Retry.MaxAttempts = 2
		var ranAt time.Time // of the second run, which shows late; the first is lost
		lookup := policy.Lookup(func(context.Context) (policy.Finding, int, error) {
			if w.runs > 1 && time.Since(ranAt) >= time.Second {
				return policy.Applied, 0, nil
			}
			return policy.NotFound, 0, nil
		})
		send := func(ctx context.Context) (int, error) {
			ranAt = time.Now()
			return w.send(ctx)
		}
		try := func(ctx context.Context, limit time.Duration) error {
			ctx, cancel := context.WithTimeout(ctx, limit)
			defer cancel()
			_, err := policy.Do(ctx, w.p, send, lookup)
			return err
		}
		var holders [3]context.Context
		for i := range holders {
			holders[i], _ = policy.Begin(w.job, idempotencykey.Derive("order-9"))
		}
		w.p.Retry.Backoff = policy.Fixed(time.Millisecond)
		_ = try(holders[0], time.Millisecond)
		_ = try(holders[1], time.Millisecond)
		_ = try(holders[2], 1500*time.Millisecond)
		if err := try(holders[1], time.Minute); err != nil || w.runs != 2 {
			t.Errorf("got %v after %d runs, want a success after 2", err, w.runs)
		}
	})
}

func TestAFunctionThatFailedAfterItsWriteDoesNotRunAgainUnderItsDerivedKey(t *testing.T) {
	forgetful := policy.Keyed()
	forgetful.Key.Retention = time.Hour
	for name, c := range map[string]struct {
		p     policy.Policy
		start func(context.Context, string) (context.Context, *policy.Operation)
		runs  int // of the same order
	}{
		"no keys":            {policy.Unkeyed(), policy.Begin, 1},
		"a key that expired": {forgetful, policy.Resume, 1},
		"a key that is kept": {policy.Keyed(), policy.Resume, 2},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				runs := 0
				send := func(context.Context) (int, error) {
					runs++
					return 0, policy.Mark(io.ErrUnexpectedEOF, policy.Succeeded)
				}
				job, _ := policy.Begin(t.Context(), "")
				try := func(order string) policy.Outcome {
					ctx, _ := c.start(job, idempotencykey.Derive(order))
					_, err := policy.Do(ctx, c.p, send)
					return policy.OutcomeOf(err)
				}

				try("order-9")
				time.Sleep(2 * time.Hour)
				if got := try("order-9"); got != policy.Unknown || runs != c.runs {
					t.Errorf("%v after %d runs, want Unknown after %d", got, runs, c.runs)
				}
				if try("order-10"); runs != c.runs+1 {
					t.Error("another order was not paid")
				}
			})
		})
	}
}

func TestALookupWaitsForAWriteThatASiblingHasAppliedSinceTheTakeover(t *testing.T) {
	for name, ending := range map[string]error{
		"its function succeeded": nil,
		"it failed afterwards":   policy.Mark(io.ErrUnexpectedEOF, policy.Succeeded),
		"the caller settled it":  io.ErrUnexpectedEOF,
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				w := newPayout(t, policy.Unkeyed())
				w.p.Retry.MaxAttempts, w.p.Retry.Backoff = 2, policy.Fixed(time.Millisecond)
				var ranAt time.Time // of the second run, which shows late; the first is lost
				lookup := policy.Lookup(func(context.Context) (policy.Finding, int, error) {
					if w.runs > 1 && time.Since(ranAt) >= time.Second {
						return policy.Applied, 0, nil
					}
					return policy.NotFound, 0, nil
				})
				send := func(context.Context) (int, error) {
					ranAt = time.Now()
					if w.runs++; w.runs == 1 {
						return 0, io.ErrUnexpectedEOF
					}
					return 0, ending
				}
				try := func(ctx context.Context, limit time.Duration) error {
					ctx, cancel := context.WithTimeout(ctx, limit)
					defer cancel()
					_, err := policy.Do(ctx, w.p, send, lookup)
					return err
				}
				key := idempotencykey.Derive("order-9")
				first, _ := policy.Begin(w.job, key)
				second, _ := policy.Begin(w.job, key)
				third, op := policy.Begin(w.job, key)
				_ = try(first, time.Millisecond)
				_ = try(second, time.Millisecond)
				_ = try(third, 1500*time.Millisecond)
				if policy.OutcomeOf(ending) == policy.Unknown {
					if err := op.Settle(policy.Applied); err != nil {
						t.Fatal(err)
					}
				}
				if err := try(second, time.Minute); err != nil || w.runs != 2 {
					t.Errorf("got %v after %d runs, want a success after 2", err, w.runs)
				}
			})
		})
	}
}
