package transport_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/saferetry/saferetry/idempotencykey"
	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport"
	"github.com/saferetry/saferetry/transport/transporttest"
)

func TestDoubtGoesDownToAFunctionWithItsOwnBegin(t *testing.T) {
	for name, c := range map[string]struct {
		p      policy.Policy
		method string
		key    func() string
		leaves bool
	}{
		"no key":                 {policy.Keyed(), "POST", func() string { return "" }, false},
		"a random key":           {policy.Keyed(), "POST", idempotencykey.New, false},
		"a lasting key":          {policy.Keyed(), "POST", func() string { return "pay-9" }, true},
		"a lasting key, ignored": {policy.Unkeyed(), "POST", func() string { return "pay-9" }, false},
		"a PUT":                  {policy.Unkeyed(), "PUT", func() string { return "" }, true},
	} {
		for _, resumed := range []bool{false, true} {
			r := onSockets(t, once(c.p), transporttest.ApplyThenDrop)
			charge := func(ctx context.Context) ended {
				ctx, _ = policy.Begin(ctx, c.key())
				return exchangeWith(r.client, request(ctx, c.method, r.api.URL, "x"))
			}
			outer, _ := policy.Begin(t.Context(), "")
			charge(outer)
			if resumed {
				outer, _ = policy.Resume(t.Context(), "job-9")
			}
			again := charge(outer)
			if c.leaves && again.Outcome != policy.Succeeded || !c.leaves && (again.Outcome != policy.Unknown || len(r.api.Arrivals()) != 1) {
				t.Errorf("%s, resumed %t: %v after %v", name, resumed, again.Err(), r.api.Arrivals())
			}
		}
	}
}

func TestASpentKeyGoesDownToo(t *testing.T) {
	base := answering(reply(409), reply(500), reply(201))
	rt := over(base, once(policy.Mollie()))
	outer, _ := policy.Begin(t.Context(), "")
	for range 3 {
		ctx, _ := policy.Resume(outer, "pay-9")
		callThrough(rt, request(ctx, "POST", apiURL, "x"))
	}
	if base.sent() != 2 {
		t.Errorf("%d sent", base.sent())
	}
}

func TestAKeyThatMayBeNewOnEachTryTellsNoWritesApart(t *testing.T) {
	base := answering(reply(503), reply(201))
	outer, _ := policy.Begin(t.Context(), "")
	for try := range 2 {
		ctx, _ := policy.Begin(outer, fmt.Sprint("try-", try))
		callThrough(over(base, once(policy.Keyed())), request(ctx, "POST", apiURL, "x"))
	}
	if base.sent() != 1 {
		t.Errorf("%d sent", base.sent())
	}
}

func TestWritesWithLastingKeysOfTheirOwnDoNotHoldEachOtherUp(t *testing.T) {
	rt := over(answering(reply(503), reply(201)), once(policy.Keyed()))
	outer, _ := policy.Begin(t.Context(), "")
	for _, want := range []policy.Outcome{policy.Unknown, policy.Succeeded} {
		ctx, _ := policy.Resume(outer, idempotencykey.New()) // as stored for each subscriber
		callThrough(rt, request(ctx, "POST", apiURL, "x")).want(t, want, 1)
	}
}

func TestATicketGuardsTheOperationsInsideItsOwn(t *testing.T) {
	for name, c := range map[string]struct {
		p     policy.Policy
		pause time.Duration
		sent  int
	}{
		"a key that holds": {policy.Stripe(), time.Hour, 2},
		"a key too old":    {policy.Stripe(), 24 * time.Hour, 1},
		"a spent key":      {policy.Mollie(), 0, 1},
	} {
		synctest.Test(t, func(t *testing.T) {
			base, ticket := answering(reply(500), reply(201)), ""
			handle := func(job context.Context) {
				ctx, _ := policy.Resume(job, "pay-9")
				callThrough(over(base, once(c.p)), request(ctx, "POST", apiURL, "x"))
			}
			job, op := policy.Begin(t.Context(), "")
			op.OnTicket(func(_ context.Context, newest string) error { ticket = newest; return nil })
			handle(job)
			time.Sleep(c.pause)
			job, _, _ = policy.Restore(t.Context(), ticket)
			if handle(job); base.sent() != c.sent {
				t.Errorf("%s: %d sent", name, base.sent())
			}
		})
	}
}

func TestAnOperationInsideAResumedOneStillHasAKeyForItsSDK(t *testing.T) {
	job, _ := policy.Resume(t.Context(), "job-9")
	ctx, op := policy.Begin(job, "")
	base := answering(reply(201))
	if key, posted := op.Key(), callThrough(over(base, policy.Keyed()), request(ctx, "POST", apiURL, "x")); key == "" || base.sent() != 0 {
		t.Errorf("the key is %q, and %d were sent: %v", key, base.sent(), posted.Err())
	}
}

func TestADifferentWriteThatReusesAContextLeaves(t *testing.T) {
	for _, first := range []int{201, 502} {
		for _, start := range []func(context.Context, string) (context.Context, *policy.Operation){policy.Begin, policy.Resume} {
			rt := over(answering(reply(first), reply(201)), once(policy.Keyed()))
			ctx, _ := start(t.Context(), "order-9")
			callThrough(rt, request(ctx, "POST", apiURL, "amount=5"))
			for _, body := range []string{"amount=6", "amount=7", "amount=7"} {
				ctx, _ = policy.Begin(ctx, "")
				callThrough(rt, request(ctx, "POST", apiURL, body)).want(t, policy.Succeeded, 1)
			}
		}
	}
}

// It tries every program of three steps inside one operation, with every fate of
// each step's request.
func TestNoWayOfNestingBeginAndDoRepeatsAWrite(t *testing.T) {
	type step func(context.Context, func(context.Context) error) error
	direct := func(ctx context.Context, send func(context.Context) error) error { return send(ctx) }
	inDo := func(inner step) step {
		return func(ctx context.Context, send func(context.Context) error) error {
			_, err := policy.Do(ctx, once(policy.Keyed()), func(ctx context.Context) (int, error) { return 0, inner(ctx, send) })
			return err
		}
	}
	inBegin := func(inner step) step {
		return func(ctx context.Context, send func(context.Context) error) error {
			ctx, op := policy.Begin(ctx, "")
			return op.Report(inner(ctx, send)).Err()
		}
	}
	steps := []step{direct, inDo(direct), inBegin(direct), inDo(inBegin(direct)), inBegin(inDo(direct)), inDo(inDo(direct))}
	const lost, unseen, refused, fates = 0, 1, 2, 3 // any other request is applied and answered
	choices := len(steps) * (fates + 1)

	for program := range 4 * choices * choices * choices {
		keyed, resumed, rest := program&1 == 1, program&2 == 2, program/4
		fate, effects, keys := 0, 0, map[string]bool{}
		ctx, outer := policy.Begin(t.Context(), "")
		if resumed {
			ctx, outer = policy.Resume(t.Context(), "order-9")
			effects, keys["order-9"] = 1, true
		}
		rt := over(baseFunc(func(req *http.Request) (*http.Response, error) {
			if key := req.Header.Get(idempotencykey.Header); fate != unseen && fate != refused && (!keyed || !keys[key]) {
				effects, keys[key] = effects+1, true
			}
			if fate == lost || fate == unseen {
				return nil, io.ErrUnexpectedEOF
			}
			return reply(map[bool]int{true: 429, false: 201}[fate == refused]), nil
		}), once(policy.Policy{Keyed: keyed}))

		var story []string
		for range 3 {
			choice := rest % choices
			rest, fate = rest/choices, choice/len(steps)
			story = append(story, fmt.Sprintf("step %d, fate %d", choice%len(steps), fate))
			err := steps[choice%len(steps)](ctx, func(ctx context.Context) error { return callThrough(rt, request(ctx, "POST", apiURL, "")).Err() })
			for _, outcome := range []policy.Outcome{policy.OutcomeOf(err), outer.Report(err).Outcome} {
				if effects > 1 || outcome != policy.Unknown && (outcome == policy.Succeeded) != (effects == 1) {
					t.Fatalf("keyed %t, resumed %t, %q: %v with %d effects", keyed, resumed, story, outcome, effects)
				}
			}
			if err == nil {
				break
			}
		}
	}
}

func TestAStreamInDoubtIsNotSentAgainUnderAFreshKey(t *testing.T) {
	base := answering(reply(503), reply(201))
	outer, _ := policy.Begin(t.Context(), "")
	for range 2 {
		ctx, _ := policy.Begin(outer, idempotencykey.New())
		req, _ := http.NewRequestWithContext(ctx, http.MethodPost, apiURL, io.MultiReader(strings.NewReader("x")))
		callThrough(over(base, once(policy.Keyed())), req)
	}
	if base.sent() != 1 {
		t.Errorf("%d sent", base.sent())
	}
}

func TestOneSubscriberInDoubtHoldsUpNoOther(t *testing.T) {
	rt := over(answering(reply(504), reply(201)), once(policy.Keyed()))
	outer, _ := policy.Begin(t.Context(), "")
	for i, want := range []policy.Outcome{policy.Unknown, policy.Succeeded} {
		ctx, _ := policy.Begin(outer, fmt.Sprint("evt_1NvK2xLkdIwHu7ix:sub-", i))
		callThrough(rt, request(ctx, "POST", fmt.Sprintf("https://sub%d.test/hook", i), "x")).want(t, want, 1)
	}
}

func TestALoopThatAssignsToItsContextDoesNotRepeatAnAppliedWrite(t *testing.T) {
	for _, p := range []policy.Policy{policy.Keyed(), policy.Unkeyed()} {
		api := transporttest.NewServer(t, transporttest.ApplyThenTruncate)
		rt := over(api.Base(), once(p))
		ctx, _ := policy.Begin(t.Context(), "")
		for range 3 { // the caller cannot read the answer, and tries again
			ctx, _ = policy.Begin(ctx, "")
			callThrough(rt, request(ctx, "POST", api.URL, "amount=5"))
		}
		if api.Applied() != 1 {
			t.Errorf("keyed %t: applied %d times", p.Keyed, api.Applied())
		}
		ctx, _ = policy.Begin(ctx, "")
		callThrough(rt, request(ctx, "POST", api.URL, "amount=6")).want(t, policy.Succeeded, 1)
	}
}

func TestAGuardedLoopDoesNotRepeatAnAppliedWriteAfterARefusedTry(t *testing.T) {
	for _, p := range []policy.Policy{policy.Keyed(), policy.Unkeyed()} {
		api := transporttest.NewServer(t, transporttest.Refuse(429), transporttest.ApplyThenTruncate)
		rt := over(api.Base(), once(p))
		ctx, _ := policy.Begin(t.Context(), "")
		for range 3 {
			ctx, _ = policy.Begin(ctx, "")
			callThrough(rt, request(ctx, "POST", api.URL, "amount=5"))
		}
		if api.Applied() != 1 {
			t.Errorf("keyed %t: applied %d times", p.Keyed, api.Applied())
		}
	}
}

func TestALoopIsGuardedThroughADoUnlessItsKeysDiffer(t *testing.T) {
	pay, refund := idempotencykey.Derive("pay"), idempotencykey.Derive("refund")
	for _, c := range []struct {
		keys    [2]string
		applied int
	}{{[2]string{"", ""}, 1}, {[2]string{pay, pay}, 1}, {[2]string{pay, refund}, 2}} {
		api := transporttest.NewServer(t, transporttest.ApplyThenTruncate)
		rt := over(api.Base(), once(policy.Keyed()))
		guard, _ := policy.Begin(t.Context(), "")
		for _, key := range c.keys {
			ctx, _ := policy.Begin(guard, key)
			_, _ = policy.Do(ctx, once(policy.Keyed()), func(ctx context.Context) (string, error) {
				ctx, _ = policy.Begin(ctx, "") // a helper's own
				got := callThrough(rt, request(ctx, "POST", api.URL, "amount=5"))
				return got.body, errors.Join(got.err, got.readErr)
			})
		}
		if api.Applied() != c.applied {
			t.Errorf("keys %q: applied %d times, want %d", c.keys, api.Applied(), c.applied)
		}
	}
}

func TestALookupWaitsForTheRequestOfASiblingWithTheSameWrite(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := policy.Unkeyed()
		p.Timeout.Settle, p.Retry.MaxAttempts, p.Timeout.Total = 5*time.Second, 1, 6*time.Second
		var sent int
		var charges atomic.Int32
		base := baseFunc(func(*http.Request) (*http.Response, error) {
			switch sent++; sent {
			case 1:
				time.Sleep(2 * time.Second)
			case 2:
				time.AfterFunc(2*time.Second, func() { charges.Add(1) })
			default:
				charges.Add(1)
			}
			return nil, io.ErrUnexpectedEOF
		})
		rt := over(base, p, transport.WithLookup("", func(context.Context, *http.Request) (policy.Finding, *http.Response, error) {
			if charges.Load() > 0 {
				return policy.Applied, reply(200), nil
			}
			return policy.NotFound, nil, nil
		}))
		job, _ := policy.Begin(t.Context(), "")
		first, _ := policy.Begin(job, "order-9")
		second, _ := policy.Begin(job, "order-9")
		var got ended
		for _, ctx := range []context.Context{first, second, first} {
			got = callThrough(rt, request(ctx, http.MethodPost, apiURL, "charge"))
		}
		time.Sleep(p.Timeout.Settle)
		if got.Outcome != policy.Succeeded || charges.Load() != 1 {
			t.Errorf("got %v with %d charges, want one success", got.Outcome, charges.Load())
		}
	})
}
