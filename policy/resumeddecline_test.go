package policy_test

import (
	"context"
	"errors"
	"io"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/saferetry/saferetry/policy"
)

func TestAResumedFunctionIsBelievedOnceItsLookupHasFoundNoTrace(t *testing.T) {
	declined, busy := policy.Mark(errors.New("declined"), policy.Permanent), policy.Mark(errors.New("busy"), policy.Transient)
	for name, c := range map[string]struct {
		errs     []error
		findings []policy.Finding // the last is repeated
		want     policy.Outcome
		runs     int
	}{
		"declined":                {[]error{declined}, []policy.Finding{policy.NotFound}, policy.Permanent, 1},
		"busy each time":          {[]error{busy}, []policy.Finding{policy.NotFound}, policy.Transient, 2},
		"busy, and then declined": {[]error{busy, declined}, []policy.Finding{policy.NotFound}, policy.Permanent, 2},
		"busy, and then lost":     {[]error{busy, io.EOF}, []policy.Finding{policy.NotFound, policy.NotFound, policy.Undecided}, policy.Unknown, 2},
		"no answer to the lookup": {[]error{declined}, []policy.Finding{policy.Undecided}, policy.Unknown, 0},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				p := policy.Unkeyed()
				p.Timeout.Settle, p.Retry.MaxAttempts = time.Second, 2
				pay, asked := &failing{errs: c.errs}, 0
				ctx, op := policy.Resume(t.Context(), "order-9")
				_, err := policy.Do(ctx, p, pay.run, policy.Lookup(func(context.Context) (policy.Finding, int, error) {
					asked++
					return c.findings[min(asked, len(c.findings))-1], 0, nil
				}))
				if policy.OutcomeOf(err) != c.want || op.Report(err).Outcome != c.want || len(pay.keys) != c.runs {
					t.Errorf("got %v and the report %v after %d runs, want %v after %d", err, op.Report(err).Outcome, len(pay.keys), c.want, c.runs)
				}
				if strings.Contains(err.Error(), "found that it failed") {
					t.Errorf("the lookup found no failure: %v", err)
				}
			})
		})
	}
}

func TestAResumedFunctionsFailureStandsUntilItIsTriedAgain(t *testing.T) {
	for name, p := range map[string]policy.Policy{"keyed": policy.Keyed(), "idempotent": policy.Idempotent()} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				p.Timeout.Settle = time.Second
				expired := &failing{errs: []error{policy.Mark(errors.New("the token has expired"), policy.Permanent)}}
				ctx, op := policy.Resume(t.Context(), "order-9")
				_, err := policy.Do(ctx, p, expired.run, policy.Lookup(findsNoTrace))
				if !p.Harmless {
					_, _ = policy.Do(ctx, policy.Idempotent(), func(context.Context) (string, error) { return "a new token", nil })
				}
				if got := op.Report(err).Outcome; got != policy.Permanent {
					t.Errorf("the report is %v after the failure, want permanent", got)
				}

				_, err = policy.Do(ctx, p, func(ctx context.Context) (string, error) { return policy.KeyOf(ctx), nil })
				if got := op.Report(err).Outcome; got != policy.Succeeded {
					t.Errorf("the report is %v after the next try gave %v, want succeeded", got, err)
				}
			})
		})
	}
}

func findsNoTrace(context.Context) (policy.Finding, int, error) { return policy.NotFound, 0, nil }

func TestARestoredFunctionSucceedsOnceItsLookupHasFoundNoTrace(t *testing.T) {
	for name, c := range map[string]struct {
		err  error
		want policy.Outcome
	}{
		"it succeeds":                         {nil, policy.Succeeded},
		"the work overlooks that it was lost": {io.EOF, policy.Unknown},
		"the work overlooks a decline":        {policy.Mark(errors.New("declined"), policy.Permanent), policy.Unknown},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				p := policy.Unkeyed()
				p.Timeout.Settle, p.Retry.MaxAttempts = time.Second, 1
				pay := &failing{errs: []error{io.EOF, c.err}}
				ctx, op := policy.Begin(t.Context(), "")
				_, _ = policy.Do(ctx, p, pay.run)

				ctx, op, _ = policy.Restore(t.Context(), op.Ticket())
				_, _ = policy.Do(ctx, p, pay.run, policy.Lookup(findsNoTrace))
				if got := op.Report(nil).Outcome; got != c.want || len(pay.keys) != 2 {
					t.Errorf("the report is %v after %d runs, want %v after 2", got, len(pay.keys), c.want)
				}
			})
		})
	}
}
