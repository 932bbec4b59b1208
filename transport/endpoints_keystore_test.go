package transport_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport"
	"github.com/saferetry/saferetry/transport/transporttest"
)

func oneAttempt(p policy.Policy) policy.Policy {
	p.Retry.MaxAttempts = 1
	return p
}

func TestAWriteInDoubtStaysAmongTheEndpointsOfItsKeyStore(t *testing.T) {
	alone := policy.Endpoint{Host: "eu1.pay.test"}
	sameStore := policy.Keyed()
	sameStore.Key.Store = "pay"
	for name, c := range map[string]struct {
		policy    policy.Policy
		endpoints []policy.Endpoint
		fault     transporttest.Fault
		outcome   policy.Outcome
		visits    string
	}{
		"a sibling knows the key":    {policy.Keyed(), []policy.Endpoint{eu1, eu2, us1}, transporttest.ApplyThenDrop, policy.Succeeded, "eu1 eu2"},
		"a 503 proves nothing":       {policy.Keyed(), []policy.Endpoint{eu1, us1}, transporttest.ApplyThenStatus(503), policy.Unknown, "eu1 eu1 eu1 eu1"},
		"no KeyStore is its own":     {policy.Keyed(), []policy.Endpoint{alone, {Host: "eu2.pay.test", Standby: true}}, transporttest.ApplyThenHang, policy.Unknown, "eu1 eu1 eu1"},
		"KeyStore outranks a policy": {sameStore, []policy.Endpoint{alone, {Host: "us1.pay.test", Standby: true}}, transporttest.ApplyThenDrop, policy.Unknown, "eu1 eu1 eu1 eu1"},
		"unkeyed is never repeated":  {policy.Unkeyed(), []policy.Endpoint{eu1, eu2}, transporttest.ApplyThenDrop, policy.Unknown, "eu1"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				api := newRegions(t).always(eu1.Host, c.fault)
				if got := chargeThrough(t.Context(), over(api, c.policy, payAt(c.endpoints...))); got.Outcome != c.outcome {
					t.Errorf("the outcome is %v, want %v: %v", got.Outcome, c.outcome, got.Err())
				}
				api.wantVisits(c.visits)
				api.wantApplied(1)
			})
		})
	}
}

func TestAWriteThatWasNotAppliedGoesAnywhereAtOnce(t *testing.T) {
	for _, fault := range []transporttest.Fault{transporttest.FailToConnect, transporttest.Refuse(429), transporttest.Refuse(421)} {
		synctest.Test(t, func(t *testing.T) {
			api, start := newRegions(t).always(eu1.Host, fault), time.Now()
			chargeThrough(t.Context(), over(api, policy.Unkeyed(), payAt(eu1, us1))).want(t, policy.Succeeded, 2)
			api.wantVisits("eu1 us1")
			api.wantApplied(1)
			if took := time.Since(start); took != 0 {
				t.Errorf("%v: the call waited %v", fault, took)
			}
		})
	}
}

func TestALaterRefusalDoesNotFreeAWriteFromItsKeyStore(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api := newRegions(t).script(eu1.Host, transporttest.ApplyThenDrop)
		rt := over(api, oneAttempt(policy.Keyed()), payAt(eu1, us1))
		ctx, _ := policy.Begin(t.Context(), "")
		chargeThrough(ctx, rt).want(t, policy.Unknown, 1)

		if err := rt.ForceBreaker("", eu1.Host, true); err != nil {
			t.Fatal(err)
		}
		chargeThrough(ctx, rt).want(t, policy.Unknown, 1)
		if err := rt.SetEndpoints("pay.test", us1); err != nil {
			t.Fatal(err)
		}
		if got := chargeThrough(ctx, rt); got.Outcome != policy.Unknown || !errors.Is(got.err, transport.ErrOperation) || !strings.Contains(got.err.Error(), `"pay.test#eu"`) {
			t.Errorf("with its key store gone: %v", got.err)
		}
		if err := rt.UpdateEndpoints(nil); err != nil {
			t.Fatal(err)
		}
		chargeThrough(ctx, rt).want(t, policy.Unknown, 1)

		if err := rt.SetEndpoints("pay.test", preferred(us1), eu2); err != nil {
			t.Fatal(err)
		}
		chargeThrough(ctx, rt).want(t, policy.Succeeded, 2)
		api.wantVisits("eu1 eu2")
		api.wantApplied(1)
	})
}

// lostAtEU returns the ticket of a write that eu1 has applied, and whose answer was lost.
func lostAtEU(t *testing.T, api *regions, p policy.Policy) (ticket string) {
	api.script(eu1.Host, transporttest.ApplyThenDrop)
	ctx, op := policy.Begin(t.Context(), "order-1")
	op.OnTicket(func(_ context.Context, saved string) error {
		ticket = saved
		return nil
	})
	chargeThrough(ctx, over(api, oneAttempt(p), payAt(eu1, us1))).want(t, policy.Unknown, 1)
	api.wantVisits("eu1")
	return ticket
}

func restored(t *testing.T, ticket string) context.Context {
	ctx, _, err := policy.Restore(t.Context(), ticket)
	if err != nil {
		t.Fatal(err)
	}
	return ctx
}

func TestATicketKeepsItsKeyStoreAcrossARestart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api := newRegions(t)
		ticket := lostAtEU(t, api, policy.Keyed())
		got := chargeThrough(restored(t, ticket), over(api, policy.Keyed(), payAt(preferred(us1), eu2)))
		if got.Outcome != policy.Succeeded || !got.Replayed {
			t.Errorf("after the restart: %+v", got)
		}
		api.wantVisits("eu2")
		api.wantApplied(1)
	})
}

func TestTwoDownstreamsThatSayEUDoNotShareKeys(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api := newRegions(t)
		ticket := lostAtEU(t, api, policy.Keyed())
		rt := over(api, policy.Keyed(), transport.WithEndpoints("other.test", policy.Endpoint{Host: "xx1.other.test", KeyStore: "eu"}))
		callThrough(rt, request(restored(t, ticket), http.MethodPost, "http://other.test/charges", "amount=5")).want(t, policy.Unknown, 0)
		api.wantApplied(1)
	})
}

func TestAResumedWriteNeedsItsKeyStoreToBeCertain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api := newRegions(t)
		resume := func(rt http.RoundTripper) ended {
			ctx, _ := policy.Resume(t.Context(), "order-1")
			return chargeThrough(ctx, rt)
		}
		rt := over(api, policy.Keyed(), payAt(eu1, us1))
		if got := resume(rt); got.Outcome != policy.Unknown || !strings.Contains(got.err.Error(), "OnTicket") {
			t.Errorf("with two key stores: %v", got.err)
		}
		_, op := policy.Begin(t.Context(), "order-1")
		chargeThrough(restored(t, op.Ticket()), rt).want(t, policy.Unknown, 0)

		// An outer chain cannot see the endpoints of one that it does not know is there.
		wrapped := over(baseFunc(over(api, policy.Keyed(), payAt(eu1, policy.Endpoint{Host: "pay.test"})).RoundTrip), policy.Keyed())
		resume(wrapped).want(t, policy.Unknown, 0)

		if err := rt.SetEndpoints("pay.test", us1); err != nil {
			t.Fatal(err)
		}
		resume(rt).want(t, policy.Unknown, 0) // it may have gone to the store that has been removed
		api.wantVisits("")

		resume(over(api, policy.Keyed(), payAt(eu1, eu2))).want(t, policy.Succeeded, 1)
	})
}

func TestALayerThatSetsTheHostHeaderDoesNotJoinKeyStores(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api := newRegions(t).always(eu1.Host, transporttest.ApplyThenDrop)
		virtualHost := func(next http.RoundTripper) http.RoundTripper {
			return baseFunc(func(req *http.Request) (*http.Response, error) {
				req = req.Clone(req.Context())
				req.Host = "pay.test"
				return next.RoundTrip(req)
			})
		}
		rt := over(api, policy.Keyed(), payAt(eu1, eu2, us1), transport.WithAttemptLayers(virtualHost))
		chargeThrough(t.Context(), rt).want(t, policy.Succeeded, 2)
		api.wantVisits("eu1 eu2")
		api.wantApplied(1)
	})
}

func TestARedirectStaysWhereTheWriteRan(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var visits []string
		base := baseFunc(func(req *http.Request) (*http.Response, error) {
			if visits = append(visits, req.URL.Host[:2]); req.Method == http.MethodPost {
				return reply(303, "Location", "/charges/1"), nil
			}
			return reply(200), nil
		})
		rt := over(base, policy.Keyed(), payAt(eu1, preferred(us1)))
		for range 30 {
			visits = nil
			chargeThrough(t.Context(), rt).want(t, policy.Succeeded, 1)
			if len(visits) != 2 || visits[0] != visits[1] {
				t.Fatalf("the write and its page went to %v", visits)
			}
		}
	})
}

func TestACloseGoesToTheWritesKeyStore(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api := newRegions(t).always(eu1.Host, transporttest.ApplyThenDrop)
		got := chargeThrough(t.Context(), over(api, oneAttempt(policy.Inbox()), payAt(eu1, eu2, us1)))
		if last := api.sent[len(api.sent)-1]; got.Outcome != policy.Succeeded || last.Header.Get("Idempotent-Close") == "" {
			t.Errorf("%+v, after the headers %v", got, last.Header)
		}
		api.wantVisits("eu1 eu2")
		api.wantApplied(1)
	})
}

// careless is a lookup that reads through rt, and takes every failure for "not found".
func (r *regions) careless(ctx context.Context, rt http.RoundTripper) policy.Finding {
	if readThrough(ctx, rt).Outcome == policy.Succeeded && r.holds(r.sent[len(r.sent)-1].URL.Host, "order-1") {
		return policy.Applied
	}
	return policy.NotFound
}

func TestALookupIsBelievedOnlyFromTheWritesKeyStore(t *testing.T) {
	p := policy.Unkeyed()
	p.Timeout.Settle = time.Second
	usFirst := []policy.Endpoint{preferred(us1), eu2}
	for name, c := range map[string]struct {
		resumed   bool
		endpoints []policy.Endpoint
		outcome   policy.Outcome
	}{
		"restored":                  {false, usFirst, policy.Succeeded},
		"its key store is gone":     {false, []policy.Endpoint{us1}, policy.Unknown},
		"the endpoints are gone":    {false, nil, policy.Unknown},
		"its key store is unknown":  {true, usFirst, policy.Unknown},
		"there is only one to have": {true, []policy.Endpoint{eu2}, policy.Succeeded},
	} {
		for _, way := range []string{"WithLookup", "its own client", "Do"} {
			t.Run(name+"/"+way, func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					api := newRegions(t)
					api.ignoreKeys = true
					ctx := restored(t, lostAtEU(t, api, p))
					if c.resumed {
						ctx, _ = policy.Resume(t.Context(), "order-1")
					}
					var rt *transport.Transport
					var options []transport.Option
					if c.endpoints != nil {
						options = append(options, payAt(c.endpoints...))
					}
					if way != "Do" {
						options = append(options, transport.WithLookup("", func(ctx context.Context, write *http.Request) (policy.Finding, *http.Response, error) {
							if way == "WithLookup" {
								return api.careless(ctx, rt), nil, nil
							} else if api.holds(write.URL.Host, "order-1") {
								return policy.Applied, nil, nil
							}
							return policy.NotFound, nil, nil
						}))
					}
					rt = over(api, p, options...)

					var outcome policy.Outcome
					if way == "Do" {
						_, err := policy.Do(ctx, p, func(ctx context.Context) (int, error) { return 0, chargeThrough(ctx, rt).Err() },
							policy.Lookup(func(ctx context.Context) (policy.Finding, int, error) { return api.careless(ctx, rt), 0, nil }))
						outcome = policy.OutcomeOf(err)
					} else {
						outcome = chargeThrough(ctx, rt).Outcome
					}
					if visits := api.visits(); outcome != c.outcome || slices.ContainsFunc(visits, func(v string) bool { return v != "eu2" }) {
						t.Errorf("%v after %v, want %v", outcome, visits, c.outcome)
					}
					api.wantApplied(1)
				})
			})
		}
	}
}

func TestALookupAvoidsTheEndpointThatLostTheAnswer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var asked string
		api := newRegions(t).always(eu1.Host, transporttest.ApplyThenDrop)
		lookup := transport.WithLookup("", func(_ context.Context, write *http.Request) (policy.Finding, *http.Response, error) {
			asked = write.URL.String() + " " + write.Host
			return policy.Applied, reply(200), nil
		})
		chargeThrough(t.Context(), over(api, policy.Unkeyed(), payAt(eu1, eu2, us1), lookup)).want(t, policy.Succeeded, 1)
		if asked != "http://eu2.pay.test/charges eu2.pay.test" {
			t.Errorf("the lookup was asked about %s", asked)
		}
	})
}

func TestNoWriteIsAppliedTwiceWhileEndpointsFailAndChange(t *testing.T) {
	for seed := range uint64(4) {
		synctest.Test(t, func(t *testing.T) {
			api, all := newRegions(t), []policy.Endpoint{eu1, preferred(eu2), preferred(us1), {Host: "us2.pay.test", KeyStore: "us"}, {Host: "ap1.pay.test"}}
			for i, e := range all {
				api.plan(e.Host, transporttest.Plan{Seed: seed + uint64(i), Mix: map[transporttest.Fault]float64{
					transporttest.ApplyThenDrop: .15, transporttest.ApplyThenHang: .05, transporttest.Drop: .1,
					transporttest.FailToConnect: .2, transporttest.Refuse(429): .05, transporttest.ApplyThenStatus(503): .05,
				}})
			}
			p := policy.Keyed()
			p.Retry.Budget.Disabled = true
			rt, random := over(api, p, payAt(all...)), rand.New(rand.NewPCG(seed, 0))
			outcomes := make([]policy.Outcome, 200)
			var calls sync.WaitGroup
			for n := range outcomes {
				calls.Go(func() {
					ctx, op := policy.Begin(t.Context(), fmt.Sprint("order-", n))
					for range 2 {
						outcomes[n] = callThrough(rt, request(ctx, http.MethodPost, payURL, op.Key())).Outcome
					}
				})
				time.Sleep(50 * time.Millisecond)
				random.Shuffle(len(all), func(i, j int) { all[i], all[j] = all[j], all[i] })
				if err := rt.SetEndpoints("pay.test", all[:2+random.IntN(4)]...); err != nil {
					t.Fatal(err)
				}
			}
			calls.Wait()

			applied, succeeded := map[string]int{}, 0
			for _, server := range api.servers {
				for _, a := range server.Arrivals() {
					if a.Applied {
						applied[a.Key]++
					}
				}
			}
			for n, outcome := range outcomes {
				times := applied[fmt.Sprint("order-", n)]
				if outcome == policy.Succeeded {
					succeeded++
				}
				if times > 1 || outcome != policy.Unknown && (times == 1) != (outcome == policy.Succeeded) {
					t.Errorf("seed %d: order %d is %v, and was applied %d times", seed, n, outcome, times)
				}
			}
			if succeeded < 150 {
				t.Errorf("seed %d: only %d of 200 succeeded", seed, succeeded)
			}
		})
	}
}
