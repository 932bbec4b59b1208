package transport_test

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport"
	"github.com/saferetry/saferetry/transport/transporttest"
)

type lookupFunc = func(context.Context, *http.Request) (policy.Finding, *http.Response, error)

// lookupRig is a client whose lookup reads the ledger of a server that ignores keys.
type lookupRig struct {
	*rig
	asked   atomic.Int32
	instead lookupFunc // if set, it answers in place of the ledger
}

func withLedgerLookup(t *testing.T, p policy.Policy, script []transporttest.Fault, options ...transport.Option) *lookupRig {
	r := &lookupRig{}
	options = append(options, transport.WithLookup("", func(ctx context.Context, write *http.Request) (policy.Finding, *http.Response, error) {
		if r.asked.Add(1); r.instead != nil {
			return r.instead(ctx, write)
		}
		return r.fromLedger(ctx, write)
	}))
	r.rig = newRig(t, transporttest.Config{InMemory: true, IgnoreKeys: !p.Keyed, Plan: transporttest.Plan{Script: script}}, p, options...)
	return r
}

func (r *lookupRig) fromLedger(ctx context.Context, _ *http.Request) (policy.Finding, *http.Response, error) {
	if slices.ContainsFunc(r.api.Arrivals(), func(a transporttest.Arrival) bool { return a.Applied && a.Key == policy.KeyOf(ctx) }) {
		return policy.Applied, reply(http.StatusOK), nil
	}
	return policy.NotFound, nil, nil
}

func settlingIn(d time.Duration) policy.Policy {
	return policy.Policy{Timeout: policy.Timeouts{Settle: d, Attempt: time.Second}}
}

func playing(script ...transporttest.Fault) []transporttest.Fault { return script }

func (e ended) wantSettledBy(t *testing.T, by policy.Settlement) {
	t.Helper()
	if e.SettledBy != by {
		t.Errorf("settled by %q, want %q: %v", e.SettledBy, by, e.Err())
	}
}

func wantTokensLeft(t *testing.T, rt *transport.Transport, want float64) {
	t.Helper()
	if got := rt.Snapshot()[0].Budget; got < want-0.01 || got > want+0.01 {
		t.Errorf("the budget has %v tokens, want %v", got, want)
	}
}

func TestALookupSettlesAWriteThatCannotBeRepeated(t *testing.T) {
	once := settlingIn(5 * time.Second)
	once.Retry.MaxAttempts = 1
	for name, c := range map[string]struct {
		policy            policy.Policy
		fault             transporttest.Fault
		outcome           policy.Outcome
		by                policy.Settlement
		arrivals, applied int
		asked             int32
		atLeast           time.Duration
	}{
		"no doubt":                    {settlingIn(time.Second), transporttest.Succeed, policy.Succeeded, "", 1, 1, 0, 0},
		"a rejection":                 {settlingIn(time.Second), transporttest.Refuse(402), policy.Permanent, "", 1, 0, 0, 0},
		"a repeat is safe":            {policy.Keyed(), transporttest.ApplyThenDrop, policy.Succeeded, policy.SettledByRecord, 2, 1, 0, 0},
		"the answer is lost":          {policy.Unkeyed(), transporttest.ApplyThenDrop, policy.Succeeded, policy.SettledByLookup, 1, 1, 1, 0},
		"the request is lost":         {settlingIn(5 * time.Second), transporttest.Drop, policy.Succeeded, policy.SettledByLookup, 2, 1, 2, 5 * time.Second},
		"the request is late":         {settlingIn(5 * time.Second), transporttest.Slow(4 * time.Second), policy.Succeeded, policy.SettledByLookup, 1, 1, 2, 6 * time.Second},
		"no attempt is left":          {once, transporttest.Drop, policy.Transient, policy.SettledByLookup, 1, 0, 2, 5 * time.Second},
		"nothing is promised":         {policy.Unkeyed(), transporttest.Drop, policy.Unknown, "", 1, 0, 1, 0},
		"settling outlasts the call":  {settlingIn(time.Minute), transporttest.Drop, policy.Unknown, "", 1, 0, 1, 0},
		"the server asks for a pause": {settlingIn(time.Second), transporttest.Refuse(503).WithRetryAfter(9 * time.Second), policy.Succeeded, policy.SettledByLookup, 2, 1, 2, 9 * time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r, began := withLedgerLookup(t, c.policy, playing(c.fault)), time.Now()
				e := r.post(t.Context())
				e.want(t, c.outcome, c.arrivals)
				e.wantSettledBy(t, c.by)
				r.wantLedger(c.arrivals, c.applied)
				if took := time.Since(began); r.asked.Load() != c.asked || took < c.atLeast || took > c.atLeast+time.Second {
					t.Errorf("asked %d times in %v, want %d in %v", r.asked.Load(), took, c.asked, c.atLeast)
				}
			})
		})
	}
}

func TestALookupSeesTheWriteAndItsResponseGoesToTheCaller(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var events []string
		r := withLedgerLookup(t, policy.Unkeyed(), playing(transporttest.ApplyThenDrop), transport.WithObserver(func(_ context.Context, e transport.Event) {
			events = append(events, fmt.Sprint(e.Kind, "/", e.Finding, "/", e.SettledBy))
		}))
		unbelieved := &trackedBody{Reader: strings.NewReader("wait")}
		r.instead = func(_ context.Context, write *http.Request) (policy.Finding, *http.Response, error) {
			body, err := io.ReadAll(write.Body)
			if r.asked.Load() == 1 {
				return policy.Undecided, &http.Response{StatusCode: http.StatusOK, Body: unbelieved}, err
			}
			seen := strings.NewReader(write.Header.Get("Idempotency-Key") + " " + string(body))
			return policy.Applied, &http.Response{StatusCode: http.StatusOK, Body: io.NopCloser(seen)}, err
		}

		stream := io.MultiReader(strings.NewReader("amount=5")) // so the request has no GetBody
		e := exchangeWith(r.client, requestFrom(t.Context(), http.MethodPost, r.api.URL, stream))

		if want := r.api.Arrivals()[0].Key + " amount=5"; e.body != want || unbelieved.closes.Load() != 1 {
			t.Errorf("the caller read %q, want %q; the other response was closed %d times", e.body, want, unbelieved.closes.Load())
		}
		if want := []string{"attempt/undecided/", "lookup/undecided/", "lookup/applied/", "call/undecided/lookup"}; !slices.Equal(events, want) {
			t.Errorf("events %q, want %q", events, want)
		}
	})
}

func TestALookupCannotMistakeALongStreamForAnEmptyBody(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := withLedgerLookup(t, settlingIn(time.Second), playing(transporttest.ApplyThenDrop))
		r.instead = func(_ context.Context, write *http.Request) (policy.Finding, *http.Response, error) {
			_, err := io.ReadAll(write.Body)
			return policy.NotFound, nil, err
		}
		stream := io.MultiReader(strings.NewReader(strings.Repeat("x", 2<<20)))
		exchangeWith(r.client, requestFrom(t.Context(), http.MethodPost, r.api.URL, stream)).want(t, policy.Unknown, 1)
	})
}

func TestNotFoundCountsFromWhenTheLookupBegan(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := withLedgerLookup(t, settlingIn(5*time.Second), playing(transporttest.Slow(4*time.Second)))
		r.instead = func(ctx context.Context, write *http.Request) (policy.Finding, *http.Response, error) {
			defer time.Sleep(6 * time.Second) // so its answer is stale when it arrives
			return r.fromLedger(ctx, write)
		}
		r.post(t.Context()).want(t, policy.Succeeded, 1)
		r.wantLedger(1, 1)
	})
}

func TestWhatALookupAnswersDecidesTheOutcomeAndTheCost(t *testing.T) {
	down := errors.New("down")
	for name, c := range map[string]struct {
		finding policy.Finding
		status  int
		err     error
		outcome policy.Outcome
		asked   int32
		tokens  float64
	}{
		"applied":                  {policy.Applied, 200, nil, policy.Succeeded, 1, 100},
		"failed":                   {policy.Failed, 200, nil, policy.Permanent, 1, 100},
		"undecided":                {policy.Undecided, 200, nil, policy.Unknown, 4, 100},
		"undecided by an outage":   {policy.Undecided, 503, nil, policy.Unknown, 4, 96},
		"an error beside Applied":  {policy.Applied, 200, down, policy.Unknown, 4, 96},
		"an error beside NotFound": {policy.NotFound, 200, down, policy.Unknown, 4, 96},
		"no finding at all":        {99, 200, nil, policy.Unknown, 4, 100},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r := withLedgerLookup(t, settlingIn(time.Millisecond), playing(transporttest.Refuse(502)))
				r.instead = func(context.Context, *http.Request) (policy.Finding, *http.Response, error) {
					return c.finding, reply(c.status), c.err
				}
				e := r.post(t.Context())
				e.want(t, c.outcome, 1)
				wantTokensLeft(t, r.rt, c.tokens)
				if r.asked.Load() != c.asked || c.outcome == policy.Unknown && (e.Status != 502 || e.readErr != nil) {
					t.Errorf("asked %d times, want %d; got %+v", r.asked.Load(), c.asked, e)
				}
			})
		})
	}
}

func TestALookupCannotWriteOrOutlastTheCall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, began := withLedgerLookup(t, settlingIn(time.Second), playing(transporttest.ApplyThenDrop)), time.Now()
		r.instead = func(ctx context.Context, write *http.Request) (policy.Finding, *http.Response, error) {
			inner, _ := policy.Begin(ctx, "")
			for _, e := range []ended{exchangeWith(r.client, write), r.post(ctx), r.post(inner)} {
				if !errors.Is(e.err, transport.ErrOperation) {
					t.Errorf("a lookup's write got %v, want a refusal", e.err)
				}
			}
			<-ctx.Done()
			return policy.NotFound, nil, ctx.Err()
		}
		r.post(t.Context()).want(t, policy.Unknown, 1)
		r.wantLedger(1, 1)
		if took := time.Since(began); took != 30*time.Second {
			t.Errorf("the call took %v, want its total timeout", took)
		}
	})
}

func TestALookupSpeaksForAResumedWriteThatCannotBeSent(t *testing.T) {
	for _, fault := range playing(transporttest.Drop, transporttest.ApplyThenDrop) {
		synctest.Test(t, func(t *testing.T) {
			r := withLedgerLookup(t, settlingIn(time.Second), playing(fault))
			earlier, _ := policy.Begin(t.Context(), "order-9")
			callThrough(over(r.api.Base(), policy.Unkeyed()), request(earlier, http.MethodPost, r.api.URL+"/charges", "amount=5"))

			ctx, op := policy.Resume(t.Context(), "order-9")
			if rep := op.Report(r.post(ctx).err); rep.Outcome != policy.Succeeded || r.api.Applied() != 1 {
				t.Errorf("%v: %+v, ledger %v", fault, rep, r.api.Arrivals())
			}
		})
	}
}

func TestFailingLookupsDoNotMultiplyAnOutage(t *testing.T) {
	const calls = 2000
	for name, mix := range map[string]float64{"the whole server": 1, "only the lookup": 0.25} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r := withLedgerLookup(t, policy.Policy{Breaker: policy.Breaker{Disabled: true}}, nil)
				r.instead = func(context.Context, *http.Request) (policy.Finding, *http.Response, error) {
					return policy.Undecided, nil, errors.New("down")
				}
				if err := r.api.SetPlan(transporttest.Plan{Mix: map[transporttest.Fault]float64{transporttest.Refuse(503): mix}}); err != nil {
					t.Fatal(err)
				}
				for range calls {
					r.post(t.Context())
				}
				if asked, paidFor := int(r.asked.Load()), 100+r.api.Applied()/5; asked < 100 || asked > paidFor {
					t.Errorf("%d lookups, want 100 to %d", asked, paidFor)
				}
			})
		})
	}
}

func TestMoreLookupsAtOnceThanTokensAreAllAnswered(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const calls = 50
		p := policy.Policy{Breaker: policy.Breaker{Disabled: true}, Retry: policy.Retries{Budget: policy.Budget{Tokens: 5}}}
		r := withLedgerLookup(t, p, slices.Repeat(playing(transporttest.ApplyThenDrop), calls))
		r.instead = func(ctx context.Context, write *http.Request) (policy.Finding, *http.Response, error) {
			time.Sleep(100 * time.Millisecond)
			return r.fromLedger(ctx, write)
		}
		var wg sync.WaitGroup
		for range calls {
			wg.Go(func() { r.post(t.Context()).want(t, policy.Succeeded, 1) })
		}
		wg.Wait()
		wantTokensLeft(t, r.rt, 5)
	})
}

func TestALookupNeedsAFunctionAndADownstream(t *testing.T) {
	some := func(context.Context, *http.Request) (policy.Finding, *http.Response, error) { return 0, nil, nil }
	for want, option := range map[string]transport.Option{"is nil": transport.WithLookup("", nil), "no route": transport.WithLookup("pay", some)} {
		if _, err := transport.New(policy.Unkeyed(), option); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestAResumedWritesFirstSendNeedsNoRetry(t *testing.T) {
	for _, attempts := range []int{1, 4} {
		synctest.Test(t, func(t *testing.T) {
			p := policy.Unkeyed()
			p.Timeout.Settle, p.Retry.MaxAttempts, p.Breaker.Disabled = time.Millisecond, attempts, true
			status, sent := http.StatusBadGateway, 0
			rt := over(baseFunc(func(*http.Request) (*http.Response, error) { sent++; return reply(status), nil }), p,
				transport.WithLookup("", func(context.Context, *http.Request) (policy.Finding, *http.Response, error) {
					return policy.NotFound, nil, nil
				}))
			charge := func() policy.Report {
				ctx, _ := policy.Resume(t.Context(), rand.Text())
				return callThrough(rt, request(ctx, "POST", apiURL, "x")).Report
			}
			if charge(); sent != attempts {
				t.Errorf("%d sent, want the policy's %d attempts", sent, attempts)
			}
			for range 50 { // the outage empties the budget
				charge()
			}
			status = http.StatusCreated
			if got := charge(); got.Outcome != policy.Succeeded || got.Attempts != 1 {
				t.Errorf("with %d attempts, after the outage: %v", attempts, got.Err())
			}
		})
	}
}
