package transport_test

import (
	"context"
	"io"
	"testing"
	"testing/synctest"
	"time"

	"github.com/saferetry/saferetry/policy"
)

// doFinding runs fn under a lookup that always has the same finding.
func doFinding(ctx context.Context, p policy.Policy, finding policy.Finding, fn func(context.Context) (int, error)) policy.Outcome {
	p.Timeout.Settle = time.Second
	_, err := policy.Do(ctx, p, fn, policy.Lookup(func(context.Context) (policy.Finding, int, error) { return finding, 0, nil }))
	return policy.OutcomeOf(err)
}

func TestALookupIsNotAskedAboutAKeyThatTheFunctionDidNotUse(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, _ := policy.Begin(t.Context(), "order-9")
		callThrough(over(answering(reply(429)), once(policy.Unkeyed())), request(ctx, "POST", apiURL, "x"))
		runs := 0
		publish := func(ctx context.Context) (int, error) { runs++; return len(policy.KeyOf(ctx)), io.EOF }
		if got := doFinding(ctx, policy.Unkeyed(), policy.NotFound, publish); got != policy.Unknown || runs != 1 {
			t.Errorf("with a lent key: %v after %d runs", got, runs)
		}

		ctx, _ = policy.Resume(t.Context(), "order-9")
		publish = func(ctx context.Context) (int, error) { return len(policy.KeyOf(ctx)), nil }
		for _, want := range []policy.Outcome{policy.Succeeded, policy.Unknown} {
			if got := doFinding(ctx, policy.Keyed(), policy.NotFound, publish); got != want {
				t.Errorf("under Resume: %v, want %v", got, want)
			}
		}
	})
}

func TestAFindingSpeaksOnlyForItsOwnWrite(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		lost := func(context.Context) (int, error) { return 0, io.EOF }
		ctx, _ := policy.Begin(t.Context(), "")
		doFinding(ctx, policy.Unkeyed(), policy.Undecided, lost)
		if got := doFinding(ctx, policy.Unkeyed(), policy.Applied, lost); got != policy.Unknown {
			t.Errorf("the next item of a batch, which never ran, is %v", got)
		}

		ctx, _ = policy.Begin(t.Context(), "")
		if got := doFinding(ctx, policy.Unkeyed(), policy.Applied, lost); got != policy.Succeeded {
			t.Errorf("the function that was found applied is %v", got)
		}
		base := answering(reply(201))
		if got := callThrough(over(base, policy.Keyed()), request(ctx, "POST", apiURL, "x")); got.Outcome != policy.Unknown || base.sent() != 0 {
			t.Errorf("a later POST is %v, with %d sent", got.Outcome, base.sent())
		}
	})
}

func TestOtherWorkOnAContextDoesNotFreeAFunctionToRunAgain(t *testing.T) {
	for name, c := range map[string]struct {
		err     error
		between func(context.Context, *policy.Operation)
	}{
		"another function": {io.EOF, func(ctx context.Context, _ *policy.Operation) {
			_, _ = policy.Do(ctx, policy.Keyed(), func(ctx context.Context) (string, error) { return policy.KeyOf(ctx), nil })
		}},
		"a POST": {io.EOF, func(ctx context.Context, _ *policy.Operation) {
			callThrough(over(answering(reply(201)), policy.Keyed()), request(ctx, "POST", apiURL, "x"))
		}},
		"a finding":            {io.EOF, func(_ context.Context, op *policy.Operation) { _ = op.Settle(policy.Applied) }},
		"a failure afterwards": {policy.Mark(io.EOF, policy.Succeeded), func(context.Context, *policy.Operation) {}},
	} {
		ctx, op := policy.Begin(t.Context(), "order-9")
		runs := 0
		publish := func(ctx context.Context) (string, error) { runs++; return policy.KeyOf(ctx), c.err }
		_, _ = policy.Do(ctx, policy.Unkeyed(), publish)
		c.between(ctx, op)
		if _, err := policy.Do(ctx, policy.Unkeyed(), publish); runs != 1 || policy.OutcomeOf(err) != policy.Unknown {
			t.Errorf("after %s: %d runs, %v", name, runs, err)
		}
	}
}

func TestAFindingLiftsNoOtherWritesDoubtUnderResume(t *testing.T) {
	for _, finding := range []policy.Finding{policy.Failed, policy.NotFound} {
		synctest.Test(t, func(t *testing.T) {
			ctx, _ := policy.Resume(t.Context(), "order-9")
			doFinding(ctx, policy.Unkeyed(), finding, func(context.Context) (int, error) { return 0, policy.Mark(io.EOF, policy.Transient) })

			ran := false
			got := doFinding(ctx, policy.Unkeyed(), finding, func(context.Context) (int, error) { ran = true; return 0, nil })
			base := answering(reply(201))
			posted := callThrough(over(base, policy.Unkeyed()), request(ctx, "POST", apiURL, "x"))
			if ran || got != policy.Unknown || base.sent() != 0 || posted.Outcome != policy.Unknown {
				t.Errorf("after %v: another function ran: %t, and is %v; %d POSTs sent, %v", finding, ran, got, base.sent(), posted.Outcome)
			}
		})
	}
}

func TestAFunctionsLookupDoesNotSettleAPostBesideIt(t *testing.T) {
	for status, finding := range map[int]policy.Finding{402: policy.Applied, 502: policy.NotFound} {
		synctest.Test(t, func(t *testing.T) {
			outer, op := policy.Begin(t.Context(), "")
			base := answering(reply(status), reply(201))
			doFinding(outer, policy.Unkeyed(), finding, func(context.Context) (int, error) {
				callThrough(over(base, policy.Unkeyed()), request(outer, "POST", apiURL, "x")) // as another goroutine might
				return 0, io.EOF
			})
			if got := op.Report(io.EOF).Outcome; got != policy.Unknown || base.sent() != 1 {
				t.Errorf("after a %d: %v, with %d sent", status, got, base.sent())
			}
		})
	}
}
