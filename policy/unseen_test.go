package policy_test

import (
	"context"
	"errors"
	"io"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/saferetry/saferetry/idempotencykey"
	"github.com/saferetry/saferetry/policy"
)

// These functions write by other means than the chain, so only Do sees them.

func TestWorkThatFailsAfterAFunctionWroteIsUnknown(t *testing.T) {
	keyless := func(context.Context) (int, error) { return 0, nil }
	for name, c := range map[string]struct {
		p    policy.Policy
		fn   func(context.Context) (int, error)
		want policy.Outcome
	}{
		"a keyed write":            {policy.Keyed(), (&failing{errs: []error{nil}}).run, policy.Unknown},
		"an unkeyed write":         {policy.Unkeyed(), keyless, policy.Unknown},
		"a query":                  {policy.Idempotent(), (&failing{errs: []error{nil}}).run, policy.Permanent},
		"a query that said, Keyed": {policy.Keyed(), keyless, policy.Permanent},
	} {
		ctx, op := policy.Begin(t.Context(), "")
		_, _ = policy.Do(ctx, c.p, c.fn)
		_, err := policy.Do(t.Context(), policy.Unkeyed(), func(ctx context.Context) (int, error) {
			_, _ = policy.Do(ctx, c.p, c.fn)
			return 0, errPermanent
		})
		if got := op.Report(errPermanent).Outcome; got != c.want || policy.OutcomeOf(err) != c.want {
			t.Errorf("after %s the operation is %v, and a Do around it %v; want %v", name, got, policy.OutcomeOf(err), c.want)
		}
	}
}

func TestALoopOfDoDoesNotRepeatWhatNoKeyProtects(t *testing.T) {
	for name, c := range map[string]struct {
		first, second policy.Policy
		err           error
	}{
		"applied, then failed":    {policy.Unkeyed(), policy.Unkeyed(), policy.Mark(io.EOF, policy.Succeeded)},
		"unkeyed, and then keyed": {policy.Unkeyed(), policy.Keyed(), io.EOF},
		"a key kept on success":   {policy.Mollie(), policy.Mollie(), io.EOF},
	} {
		ctx, _ := policy.Begin(t.Context(), "")
		runs := 0
		pay := func(ctx context.Context) (int, error) {
			if runs++; c.first.Keyed {
				policy.KeyOf(ctx)
			}
			return 0, c.err
		}
		_, _ = policy.Do(ctx, c.first, pay)
		if _, err := policy.Do(ctx, c.second, pay); runs != 1 || policy.OutcomeOf(err) != policy.Unknown {
			t.Errorf("%s: %d runs, %v", name, runs, err)
		}
	}
}

func TestATicketRemembersWhatAFunctionDidToItsKey(t *testing.T) {
	for name, c := range map[string]struct {
		p     policy.Policy
		pause time.Duration
	}{
		"it began to age":                     {policy.Stripe(), 24 * time.Hour},
		"it aged, though said to be harmless": {policy.Policy{Keyed: true, Harmless: true, Key: policy.Key{Retention: time.Hour}}, time.Hour},
		"it was spent":                        {policy.Mollie(), 0},
	} {
		synctest.Test(t, func(t *testing.T) {
			c.p.Retry.MaxAttempts = 1
			var ticket string
			pay := &failing{errs: []error{io.EOF}}
			ctx, op := policy.Resume(t.Context(), "order-9")
			op.OnTicket(func(_ context.Context, newest string) error { ticket = newest; return nil })
			_, _ = policy.Do(ctx, c.p, pay.run)
			time.Sleep(c.pause)
			ctx, _, _ = policy.Restore(t.Context(), ticket)
			if _, err := policy.Do(ctx, c.p, pay.run); len(pay.keys) != 1 || policy.OutcomeOf(err) != policy.Unknown {
				t.Errorf("%s: %d runs, %v", name, len(pay.keys), err)
			}
		})
	}
}

func TestAFunctionsEarlierDeclineIsNotTakenForItsLatestRuns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := policy.Unkeyed()
		p.Timeout.Settle = time.Second
		ctx, _ := policy.Begin(t.Context(), "")
		pay, lands := &failing{errs: []error{errPermanent, io.EOF}}, time.Now().Add(time.Second/2)
		lookup := policy.Lookup(func(context.Context) (policy.Finding, int, error) {
			if time.Now().Before(lands) {
				return policy.Failed, 0, nil
			}
			return policy.Applied, 0, nil
		})
		for _, want := range []policy.Outcome{policy.Permanent, policy.Succeeded} {
			if _, err := policy.Do(ctx, p, pay.run, lookup); policy.OutcomeOf(err) != want {
				t.Errorf("got %v, want %v", err, want)
			}
		}
	})
}

func TestALookupMayRetryItsQuestionWithDo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := policy.Unkeyed()
		p.Timeout.Settle = time.Second
		pay, find := &failing{errs: []error{io.EOF, nil}}, &failing{errs: []error{nil}}
		_, err := policy.Do(t.Context(), p, pay.run, policy.Lookup(func(ctx context.Context) (policy.Finding, int, error) {
			_, err := policy.Do(ctx, policy.Keyed(), find.run)
			return policy.NotFound, 0, err
		}))
		if err != nil || len(find.keys) != 2 || find.keys[1] != pay.keys[0] {
			t.Errorf("asked about %q for %q: %v", find.keys, pay.keys, err)
		}
	})
}

func TestAnErrorThatIsOlderThanTheLookupsFindingSaysSo(t *testing.T) {
	pay := &failing{errs: []error{io.EOF}}
	_, err := policy.Do(t.Context(), policy.Unkeyed(), pay.run, policy.Lookup(func(context.Context) (policy.Finding, int, error) {
		return policy.Failed, 0, nil
	}))
	if policy.OutcomeOf(err) != policy.Permanent || !errors.Is(err, io.EOF) || !strings.Contains(err.Error(), "since found that it failed") {
		t.Errorf("got %v", err)
	}
}

func TestATicketsHookThatUsesTheOperationsContextFailsAndSaysWhy(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, op := policy.Begin(t.Context(), "")
		pay, store := &failing{errs: []error{nil}}, &failing{errs: []error{nil}}
		op.OnTicket(func(context.Context, string) error {
			_, err := policy.Do(ctx, policy.Idempotent(), store.run)
			return err
		})
		if runs, err := policy.Do(ctx, policy.Keyed(), pay.run); runs != 0 || !strings.Contains(err.Error(), "the context that it is given") {
			t.Errorf("%d runs: %v", runs, err)
		}
	})
}

func TestAnInnerWriteIsNotRepeatedByTheDoAroundIt(t *testing.T) {
	notFound := policy.Lookup(func(context.Context) (policy.Finding, int, error) { return policy.NotFound, 0, nil })
	for _, outer := range []policy.Policy{policy.Unkeyed(), policy.Keyed(), policy.Idempotent()} {
		synctest.Test(t, func(t *testing.T) {
			outer.Timeout.Settle = time.Second
			reserved := 0
			_, err := policy.Do(t.Context(), outer, func(ctx context.Context) (int, error) {
				if _, err := policy.Do(ctx, policy.Unkeyed(), func(context.Context) (int, error) { reserved++; return 0, nil }); err != nil {
					return 0, err
				}
				return 0, io.EOF
			}, notFound)
			if reserved != 1 || policy.OutcomeOf(err) != policy.Unknown {
				t.Errorf("keyed %t: reserved %d times, %v", outer.Keyed, reserved, err)
			}
		})
	}
}

func TestASecondInnerWriteNeverGetsTheFirstsKey(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		pay, paid := &failing{errs: []error{nil}}, false
		ran, err := policy.Do(t.Context(), policy.Keyed(), func(ctx context.Context) (bool, error) {
			if !paid {
				_, err := policy.Do(ctx, policy.Keyed(), pay.run)
				paid = err == nil
				return false, errTransient
			}
			return policy.Do(ctx, policy.Keyed(), func(context.Context) (bool, error) { return true, nil })
		})
		if ran || policy.OutcomeOf(err) != policy.Unknown {
			t.Errorf("ran: %t, %v", ran, err)
		}
	})
}

func TestAFanOutDoesNotShareOneKey(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, _ := policy.Begin(t.Context(), "")
		keys := make(chan string)
		for range 3 {
			go func() {
				key, _ := policy.Do(ctx, policy.Keyed(), func(ctx context.Context) (string, error) {
					time.Sleep(time.Second)
					return policy.KeyOf(ctx), nil
				})
				keys <- key
			}()
		}
		if used := <-keys + <-keys + <-keys; used != policy.KeyOf(ctx) {
			t.Errorf("the keys that were used: %s", used)
		}
	})
}

func TestAFunctionThatGotItsKeyEarlierIsAWrite(t *testing.T) {
	ctx, op := policy.Begin(t.Context(), "order-9")
	_, _ = policy.Do(ctx, policy.Keyed(), func(context.Context) (int, error) { return 0, nil })
	if got := op.Report(errTransient).Outcome; got != policy.Unknown {
		t.Errorf("a failure after it is %v", got)
	}
}

func TestAFindingDoesNotSpeakForWorkThatFollowsIt(t *testing.T) {
	ctx, op := policy.Begin(t.Context(), "")
	_, declined := policy.Do(ctx, policy.Unkeyed(), (&failing{errs: []error{io.EOF}}).run,
		policy.Lookup(func(context.Context) (policy.Finding, int, error) { return policy.Failed, 0, nil }))
	for err, want := range map[error]policy.Outcome{declined: policy.Permanent, nil: policy.Unknown, io.EOF: policy.Unknown} {
		if got := op.Report(err).Outcome; got != want {
			t.Errorf("with %v: %v, want %v", err, got, want)
		}
	}
}

func TestDoubtGoesDownToAFunctionUnderItsOwnBegin(t *testing.T) {
	stored := idempotencykey.New()
	for name, c := range map[string]struct {
		p    policy.Policy
		keys [2]string
		runs int
	}{
		"no key":                 {policy.Keyed(), [2]string{"", ""}, 1},
		"a random key":           {policy.Keyed(), [2]string{idempotencykey.New(), idempotencykey.New()}, 1},
		"a lasting key":          {policy.Keyed(), [2]string{"pay-9", "pay-9"}, 2},
		"a lasting key, ignored": {policy.Unkeyed(), [2]string{"pay-9", "pay-9"}, 1},
		"another write's key":    {policy.Unkeyed(), [2]string{idempotencykey.Derive("9"), idempotencykey.Derive("10")}, 2},
		"a new key on each try":  {policy.Keyed(), [2]string{"pay-" + idempotencykey.New(), "pay-" + idempotencykey.New()}, 1},
		"another item's key":     {policy.Unkeyed(), [2]string{"pay-9", "pay-10"}, 2},
		"one random key twice":   {policy.Keyed(), [2]string{stored, stored}, 2},
	} {
		c.p.Retry.MaxAttempts = 1
		outer, _ := policy.Begin(t.Context(), "")
		pay := &failing{errs: []error{io.EOF}}
		for _, key := range c.keys {
			ctx, _ := policy.Begin(outer, key)
			_, _ = policy.Do(ctx, c.p, pay.run)
		}
		if len(pay.keys) != c.runs {
			t.Errorf("%s: ran under %q", name, pay.keys)
		}
	}
}

func TestATicketRemembersThatAFunctionRanWithoutAKey(t *testing.T) {
	var ticket string
	pay := &failing{errs: []error{io.EOF}}
	ctx, op := policy.Begin(t.Context(), "")
	op.OnTicket(func(_ context.Context, newest string) error { ticket = newest; return nil })
	_, _ = policy.Do(ctx, policy.Unkeyed(), pay.run)
	ctx, _, _ = policy.Restore(t.Context(), ticket)
	if runs, err := policy.Do(ctx, policy.Keyed(), pay.run); runs != 0 {
		t.Errorf("%d runs: %v", runs, err)
	}
}

func TestDoubtKeepsItsKeyStoreUnderAnotherResume(t *testing.T) {
	for first, runs := range map[error]int{io.EOF: 1, nil: 2} { // after a success, it is one event for two subscribers
		job, _ := policy.Begin(t.Context(), "")
		pay := &failing{errs: []error{first}}
		for _, store := range []string{"eu", "us"} {
			p := policy.Keyed()
			p.Key.Store, p.Retry.MaxAttempts = store, 1
			ctx, _ := policy.Resume(job, idempotencykey.Derive("order-9"))
			_, _ = policy.Do(ctx, p, pay.run)
		}
		if len(pay.keys) != runs {
			t.Errorf("after %v it ran at %d key stores, want %d", first, len(pay.keys), runs)
		}
	}
}
