package policy_test

import (
	"context"
	"errors"
	"io"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/saferetry/saferetry/policy"
)

// failing is a function that returns its errors in turn, and repeats the last.
type failing struct {
	errs []error
	keys []string
}

func (f *failing) run(ctx context.Context) (int, error) {
	f.keys = append(f.keys, policy.KeyOf(ctx))
	return len(f.keys), f.errs[min(len(f.keys), len(f.errs))-1]
}

func reportIn(err error) policy.Report {
	if failed, ok := errors.AsType[*policy.Error](err); ok {
		return failed.Report
	}
	return policy.Report{Outcome: policy.OutcomeOf(err)}
}

func TestWhatDoRepeats(t *testing.T) {
	for name, c := range map[string]struct {
		p       policy.Policy
		resume  bool
		errs    []error
		runs    int
		outcome policy.Outcome
	}{
		"transient, then well":       {policy.Unkeyed(), false, []error{errTransient, nil}, 2, policy.Succeeded},
		"transient for ever":         {policy.Unkeyed(), false, []error{errTransient}, 4, policy.Transient},
		"permanent":                  {policy.Keyed(), false, []error{errPermanent}, 1, policy.Permanent},
		"unknown, unkeyed":           {policy.Unkeyed(), false, []error{io.EOF}, 1, policy.Unknown},
		"unknown, harmless":          {policy.Idempotent(), false, []error{io.EOF, nil}, 2, policy.Succeeded},
		"unknown, then refused":      {policy.Keyed(), false, []error{io.EOF, errTransient}, 4, policy.Unknown},
		"unknown, then rejected":     {policy.Keyed(), false, []error{io.EOF, errPermanent}, 2, policy.Unknown},
		"applied, then failed":       {policy.Keyed(), false, []error{policy.Mark(io.EOF, policy.Succeeded)}, 1, policy.Succeeded},
		"resumed, unkeyed":           {policy.Unkeyed(), true, []error{nil}, 0, policy.Unknown},
		"resumed, keyed":             {policy.Keyed(), true, []error{errTransient, nil}, 2, policy.Succeeded},
		"resumed, keyed, and denied": {policy.Keyed(), true, []error{errPermanent}, 1, policy.Unknown},
	} {
		synctest.Test(t, func(t *testing.T) {
			ctx, f := t.Context(), &failing{errs: c.errs}
			if c.resume {
				ctx, _ = policy.Resume(ctx, "k")
			}
			runs, err := policy.Do(ctx, c.p, f.run)
			if runs != c.runs || policy.OutcomeOf(err) != c.outcome || runs > 0 && !errors.Is(err, c.errs[len(c.errs)-1]) {
				t.Errorf("%s: %d runs, %v: %v", name, runs, policy.OutcomeOf(err), err)
			}
			if len(slices.Compact(f.keys)) > 1 || slices.Contains(f.keys[:min(runs, 1)], "") {
				t.Errorf("%s: keys %q", name, f.keys)
			}
		})
	}
}

func TestDoKeepsToItsTime(t *testing.T) {
	for name, c := range map[string]struct {
		err              error
		deadline, cancel time.Duration
		runs             int
		took             time.Duration
		reason           policy.Reason
	}{
		"total":            {errTransient, time.Hour, time.Hour, 3, 24 * time.Second, policy.ReasonDeadline},
		"caller's":         {errTransient, 20 * time.Second, time.Hour, 2, 12 * time.Second, policy.ReasonDeadline},
		"cancelled":        {errTransient, time.Hour, time.Second, 1, time.Second, policy.ReasonCanceled},
		"a delay":          {policy.RetryAfter(errTransient, 20*time.Second), time.Hour, time.Hour, 2, 20 * time.Second, policy.ReasonDeadline},
		"too long a delay": {policy.RetryAfter(errTransient, time.Hour), time.Hour, time.Hour, 1, 0, policy.ReasonRetryAfter},
	} {
		synctest.Test(t, func(t *testing.T) {
			ctx, cancel := context.WithTimeout(t.Context(), c.deadline)
			defer cancel()
			time.AfterFunc(c.cancel, cancel)
			began := time.Now()
			runs, err := policy.Do(ctx, policy.Policy{Retry: policy.Retries{Backoff: policy.Fixed(12 * time.Second)}}, (&failing{errs: []error{c.err}}).run)
			rep, took := reportIn(err), time.Since(began)
			if runs != c.runs || took < c.took || took > c.took+c.took/20 || rep.Reason != c.reason || rep.Outcome != policy.Transient {
				t.Errorf("%s: %d runs in %v: %v", name, runs, took, err)
			}
			if errors.Is(err, context.Canceled) != (c.reason == policy.ReasonCanceled) {
				t.Errorf("%s: %v", name, err)
			}
		})
	}
}

func TestDoNeverCancelsItsFunction(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, err := policy.Do(t.Context(), policy.Unkeyed(), func(ctx context.Context) (context.Context, error) {
			time.Sleep(time.Hour)
			return ctx, nil
		})
		if err != nil || ctx.Err() != nil {
			t.Errorf("%v, and the context has %v", err, ctx.Err())
		}
	})
}

func TestDosHooks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var heard []int
		onRetry := policy.OnRetry(func(rep policy.Report, _ time.Duration) { heard = append(heard, rep.Attempts) })
		eofOnly := policy.RetryIf(func(err error) bool { return errors.Is(err, io.EOF) })
		runs, err := policy.Do(t.Context(), policy.Idempotent(), (&failing{errs: []error{io.EOF, io.EOF, io.ErrClosedPipe}}).run, onRetry, eofOnly)
		if runs != 3 || reportIn(err).Reason != policy.ReasonVetoed || !slices.Equal(heard, []int{1, 2}) {
			t.Errorf("%d runs, heard %v: %v", runs, heard, err)
		}
		if runs, _ := policy.Do(t.Context(), policy.Unkeyed(), (&failing{errs: []error{io.EOF}}).run, eofOnly); runs != 1 {
			t.Errorf("a predicate forced %d runs", runs)
		}
	})
}

func TestDoInsideDoDoesNotMultiply(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := &failing{errs: []error{errTransient}}
		runs, err := policy.Do(t.Context(), policy.Keyed(), func(ctx context.Context) (int, error) { return policy.Do(ctx, policy.Keyed(), f.run) })
		if runs != 4 || policy.OutcomeOf(err) != policy.Transient {
			t.Errorf("%d runs: %v", runs, err)
		}
	})
}

func TestASecondDoRemembersTheFirstsDoubt(t *testing.T) {
	ctx, op := policy.Begin(t.Context(), "")
	f := &failing{errs: []error{io.EOF}}
	_, _ = policy.Do(ctx, policy.Unkeyed(), f.run)
	_, err := policy.Do(ctx, policy.Unkeyed(), f.run)
	if len(f.keys) != 1 || reportIn(err).Reason != policy.ReasonUnsafe || op.Report(errPermanent).Outcome != policy.Unknown {
		t.Errorf("%d runs: %v", len(f.keys), err)
	}
}

func TestDoDoesNotStartUnderABadPolicyOrAnEndedContext(t *testing.T) {
	f := &failing{errs: []error{nil}}
	_, err := policy.Do(t.Context(), policy.Policy{Retry: policy.Retries{MaxAttempts: -1}}, f.run)
	if policy.OutcomeOf(err) != policy.Permanent || !strings.Contains(err.Error(), "retry.maxAttempts is -1") {
		t.Errorf("error: %v", err)
	}
	if _, err = policy.Do(t.Context(), policy.Keyed(), f.run, nil); policy.OutcomeOf(err) != policy.Permanent {
		t.Errorf("with a nil option: %v", err)
	}
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err = policy.Do(ctx, policy.Keyed(), f.run); policy.OutcomeOf(err) != policy.Transient || !errors.Is(err, context.Canceled) || len(f.keys) > 0 {
		t.Errorf("%d runs: %v", len(f.keys), err)
	}
}

func TestAQueryInsideDoLiftsNoDoubt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		query, publish := &failing{errs: []error{nil}}, &failing{errs: []error{io.EOF, errTransient}}
		_, err := policy.Do(t.Context(), policy.Keyed(), func(ctx context.Context) (int, error) {
			_, _ = policy.Do(ctx, policy.Idempotent(), query.run)
			return publish.run(ctx)
		})
		if policy.OutcomeOf(err) != policy.Unknown {
			t.Errorf("after a lost answer: %v", err)
		}

		resumed, _ := policy.Resume(t.Context(), "k")
		_, _ = policy.Do(resumed, policy.Idempotent(), query.run)
		if runs, err := policy.Do(resumed, policy.Unkeyed(), publish.run); runs != 0 || policy.OutcomeOf(err) != policy.Unknown {
			t.Errorf("under Resume, %d runs: %v", runs, err)
		}
	})
}

func TestAPanicLeavesDoubt(t *testing.T) {
	ctx, _ := policy.Begin(t.Context(), "")
	func() {
		defer func() { _ = recover() }()
		_, _ = policy.Do(ctx, policy.Unkeyed(), func(context.Context) (int, error) { panic("after the write") })
	}()
	if runs, err := policy.Do(ctx, policy.Unkeyed(), (&failing{errs: []error{nil}}).run); runs != 0 || policy.OutcomeOf(err) != policy.Unknown {
		t.Errorf("%d runs: %v", runs, err)
	}
}

func TestADoThatHasMadeItsWriteIsNotRepeatedUnderAnotherKey(t *testing.T) {
	ctx, _ := policy.Begin(t.Context(), "order-9")
	publish := &failing{errs: []error{nil}}
	_, _ = policy.Do(ctx, policy.Keyed(), publish.run)
	if _, err := policy.Do(ctx, policy.Keyed(), publish.run); len(publish.keys) != 1 || policy.OutcomeOf(err) != policy.Unknown {
		t.Errorf("keys %q: %v", publish.keys, err)
	}
	ran, err := policy.Do(ctx, policy.Keyed(), func(context.Context) (bool, error) { return true, nil })
	if ran || !strings.Contains(err.Error(), "its own policy.Begin") {
		t.Errorf("another literal, which may make the same write, ran: %t, %v", ran, err)
	}
	if ran, err = policy.Do(ctx, policy.Idempotent(), func(context.Context) (bool, error) { return true, nil }); !ran || err != nil {
		t.Errorf("a query ran: %t, %v", ran, err)
	}
}

func TestAnyDoAfterAFailureKeepsTheKey(t *testing.T) {
	for _, failure := range []error{io.EOF, errTransient} {
		ctx, _ := policy.Begin(t.Context(), "")
		first, _ := policy.Do(ctx, policy.Policy{Keyed: true, Retry: policy.Retries{MaxAttempts: 1}},
			func(ctx context.Context) (string, error) { return policy.KeyOf(ctx), failure })
		second, err := policy.Do(ctx, policy.Keyed(), func(ctx context.Context) (string, error) { return policy.KeyOf(ctx), nil })
		if first != second || err != nil {
			t.Errorf("after %v: keys %q and %q, %v", failure, first, second, err)
		}
	}
}

func TestAFunctionWhoseInnerDoWroteRunsAgainOnlyUnderItsKey(t *testing.T) {
	for keyed, want := range map[bool]int{true: 4, false: 1} {
		synctest.Test(t, func(t *testing.T) {
			publish := &failing{errs: []error{nil}}
			_, err := policy.Do(t.Context(), policy.Policy{Keyed: keyed}, func(ctx context.Context) (int, error) {
				_, _ = policy.Do(ctx, policy.Policy{Keyed: keyed}, publish.run)
				return 0, errTransient
			})
			if len(publish.keys) != want || len(slices.Compact(publish.keys)) != 1 || policy.OutcomeOf(err) != policy.Unknown {
				t.Errorf("keyed %t: keys %q, %v", keyed, publish.keys, err)
			}
		})
	}
}

func TestARunInFlightCountsAgainstAnother(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, _ := policy.Begin(t.Context(), "")
		slow := func(context.Context) (bool, error) { time.Sleep(time.Second); return true, nil }
		go func() { _, _ = policy.Do(ctx, policy.Unkeyed(), slow) }()
		synctest.Wait()
		if ran, err := policy.Do(ctx, policy.Unkeyed(), slow); ran || policy.OutcomeOf(err) != policy.Unknown {
			t.Errorf("ran: %t, %v", ran, err)
		}
		time.Sleep(time.Second)
	})
}

func TestDoObeysTheRetention(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, op := policy.Begin(t.Context(), "")
		ticket := op.Ticket()
		for _, want := range []int{1, 0} {
			ctx, _, _ := policy.Restore(t.Context(), ticket)
			if runs, err := policy.Do(ctx, policy.Stripe(), (&failing{errs: []error{nil}}).run); runs != want {
				t.Errorf("%d runs, want %d: %v", runs, want, err)
			}
			time.Sleep(24 * time.Hour)
		}
	})
}

func TestAMarkedErrorMatchesNoOtherMarkedError(t *testing.T) {
	full, declined := policy.Mark(errors.New("full"), policy.Transient), policy.Mark(errors.New("declined"), policy.Permanent)
	runs := 0
	_, err := policy.Do(t.Context(), policy.Unkeyed(), func(context.Context) (int, error) { runs++; return 0, full },
		policy.RetryIf(func(err error) bool { return !errors.Is(err, declined) }))
	if runs == 1 || errors.Is(err, declined) || !errors.Is(err, full) {
		t.Errorf("after %d runs, %q is taken for %q: %t", runs, err, declined, errors.Is(err, declined))
	}
}
