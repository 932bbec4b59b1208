package transport_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport"
	"github.com/saferetry/saferetry/transport/transporttest"
)

func TestTheCallerSettlesUnlessTheChainSawOtherwise(t *testing.T) {
	lost, declined := transporttest.ApplyThenDrop, transporttest.Refuse(402)
	for _, c := range []struct {
		fault   transporttest.Fault
		finding policy.Finding
		refused bool
		outcome policy.Outcome
		by      policy.Settlement
	}{
		{lost, policy.Applied, false, policy.Succeeded, policy.SettledByCaller},
		{transporttest.Drop, policy.Failed, false, policy.Permanent, policy.SettledByCaller},
		{lost, policy.Undecided, false, policy.Unknown, ""},
		{lost, policy.NotFound, true, policy.Unknown, ""},
		{lost, 99, true, policy.Unknown, ""},
		{transporttest.Succeed, policy.Applied, false, policy.Succeeded, ""},
		{transporttest.Succeed, policy.Failed, true, policy.Succeeded, ""},
		{declined, policy.Applied, true, policy.Permanent, ""},
		{declined, policy.Failed, false, policy.Permanent, ""},
	} {
		synctest.Test(t, func(t *testing.T) {
			r := inBubble(t, policy.Unkeyed(), c.fault)
			ctx, op := policy.Begin(t.Context(), "")
			e := r.post(ctx)
			err := op.Settle(c.finding)
			if rep := op.Report(e.err); (err != nil) != c.refused || rep.Outcome != c.outcome || rep.SettledBy != c.by {
				t.Errorf("%+v: got %v and %+v", c, err, rep)
			}
			// Only a write that was not applied may be sent again.
			if r.post(ctx); r.api.Applied() != 1 {
				t.Errorf("%+v: ledger %v", c, r.api.Arrivals())
			}
		})
	}
}

func TestAWriteInFlightCannotBeSettledAsFailed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := inBubble(t, policy.Unkeyed(), transporttest.Slow(2*time.Second))
		ctx, op := policy.Begin(t.Context(), "")
		time.AfterFunc(time.Second, func() {
			if op.Settle(policy.Failed) == nil {
				t.Error("it was settled")
			}
		})
		r.post(ctx).want(t, policy.Succeeded, 1)
	})
}

func TestDoAsksItsLookup(t *testing.T) {
	never := policy.RetryIf(func(error) bool { return false })
	for name, c := range map[string]struct {
		fault             transporttest.Fault
		settle            time.Duration
		lookupErr         error
		options           []policy.DoOption
		outcome           policy.Outcome
		value             string
		arrivals, applied int
	}{
		"the answer is lost":  {transporttest.ApplyThenDrop, 0, nil, nil, policy.Succeeded, "looked up", 1, 1},
		"the request is late": {transporttest.Slow(4 * time.Second), 5 * time.Second, nil, nil, policy.Succeeded, "looked up", 1, 1},
		"the request is lost": {transporttest.Drop, 5 * time.Second, nil, nil, policy.Succeeded, "sent", 2, 1},
		"a retry is vetoed":   {transporttest.Drop, 5 * time.Second, nil, []policy.DoOption{never}, policy.Transient, "sent", 1, 0},
		"nothing is promised": {transporttest.Drop, 0, nil, nil, policy.Unknown, "sent", 1, 0},
		"the lookup fails":    {transporttest.Drop, time.Millisecond, errors.New("down"), nil, policy.Unknown, "sent", 1, 0},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				p := settlingIn(c.settle)
				r := &lookupRig{rig: inBubble(t, p, c.fault)}
				lookup := policy.Lookup(func(ctx context.Context) (policy.Finding, string, error) {
					if c.settle == 0 { // a refused write would spoil a NotFound
						if e := r.post(ctx); !errors.Is(e.err, transport.ErrOperation) {
							t.Errorf("a lookup's write got %v, want a refusal", e.err)
						}
					}
					finding, _, _ := r.fromLedger(ctx, nil) //nolint:bodyclose // it is in memory
					return finding, "looked up", c.lookupErr
				})
				value, err := policy.Do(t.Context(), p, func(ctx context.Context) (string, error) { return "sent", r.post(ctx).err }, append(c.options, lookup)...)
				if policy.OutcomeOf(err) != c.outcome || value != c.value {
					t.Errorf("got %q and %v, want %q and %v", value, err, c.value, c.outcome)
				}
				r.wantLedger(c.arrivals, c.applied)
			})
		})
	}
}

func TestDoLooksUpAWriteThatBypassesTheChain(t *testing.T) {
	for finding, want := range map[policy.Finding]struct {
		outcome policy.Outcome
		runs    int
	}{
		policy.Applied: {policy.Succeeded, 1}, policy.Failed: {policy.Permanent, 1},
		policy.NotFound: {policy.Transient, 4}, policy.Undecided: {policy.Unknown, 1},
	} {
		synctest.Test(t, func(t *testing.T) {
			runs := 0
			write := func(context.Context) (int, error) { runs++; return 0, errors.New("no answer") }
			lookup := func(context.Context) (policy.Finding, int, error) { return finding, 9, nil }
			if _, err := policy.Do(t.Context(), settlingIn(time.Second), write, policy.Lookup(lookup)); policy.OutcomeOf(err) != want.outcome || runs != want.runs {
				t.Errorf("%v: got %v after %d runs, want %+v", finding, err, runs, want)
			}
		})
	}
}

func TestDoRefusesALookupOfAnotherType(t *testing.T) {
	lookup := policy.Lookup(func(context.Context) (policy.Finding, string, error) { return policy.Applied, "", nil })
	_, err := policy.Do(t.Context(), policy.Unkeyed(), func(context.Context) (int, error) { t.Error("it ran"); return 0, nil }, lookup)
	if policy.OutcomeOf(err) != policy.Permanent {
		t.Errorf("got %v, want Permanent", err)
	}
}
