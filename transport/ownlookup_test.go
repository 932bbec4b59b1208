package transport_test

import (
	"context"
	"io"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/policy/saga"
	"github.com/saferetry/saferetry/transport"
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

func TestTheLookupOfDoWaitsForTheTransportsLongerSettle(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := once(policy.Unkeyed())
		p.Timeout.Settle = 10 * time.Second
		rt, landsAt := over(answering(reply(504)), p), time.Now().Add(5*time.Second)
		p.Timeout.Settle = time.Second
		_, err := policy.Do(t.Context(), p, func(ctx context.Context) (int, error) {
			return 0, callThrough(rt, request(ctx, "POST", apiURL, "x")).Err()
		}, policy.Lookup(func(context.Context) (policy.Finding, int, error) {
			if time.Now().Before(landsAt) {
				return policy.NotFound, 0, nil
			}
			return policy.Applied, 0, nil
		}))
		if err != nil {
			t.Errorf("a write that landed late ended with %v", err)
		}
	})
}

func TestTheTransportsLongerSettleHoldsAfterARestart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := once(policy.Unkeyed())
		p.Timeout.Settle = 10 * time.Second
		sent, landsAt := 0, time.Now().Add(5*time.Second)
		rt := over(baseFunc(func(req *http.Request) (*http.Response, error) {
			sent++ // each lands five seconds later
			return answering(reply(504)).RoundTrip(req)
		}), p)
		ctx, op := policy.Begin(t.Context(), "")
		callThrough(rt, request(ctx, "POST", apiURL, "x"))

		ctx, _, _ = policy.Restore(t.Context(), op.Ticket())
		p = policy.Unkeyed()
		p.Timeout.Settle = time.Second
		_, err := policy.Do(ctx, p, func(ctx context.Context) (int, error) {
			return 0, callThrough(rt, request(ctx, "POST", apiURL, "x")).Err()
		}, policy.Lookup(func(context.Context) (policy.Finding, int, error) {
			if time.Now().Before(landsAt) {
				return policy.NotFound, 0, nil
			}
			return policy.Applied, 0, nil
		}))
		if sent != 1 || err != nil {
			t.Errorf("applied %d times, and ended with %v", sent, err)
		}
	})
}

func TestASagasInquiryWaitsForTheTransportsLongerSettle(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := once(policy.Unkeyed())
		p.Timeout.Settle = 10 * time.Second
		base, landsAt := answering(reply(504)), time.Now().Add(5*time.Second)
		rt := over(base, p)
		s, err := saga.New(saga.Config[int]{Name: "checkout", Steps: []saga.Step[int]{{
			Name: "pay", Settle: time.Second,
			Do: func(ctx context.Context, _ *int) error {
				return callThrough(rt, request(ctx, "POST", apiURL, "x")).Err()
			},
			Inquire: func(context.Context, *int) (saga.Finding, error) {
				if time.Now().Before(landsAt) {
					return saga.NotFound, nil
				}
				return saga.Applied, nil
			},
		}}})
		if err != nil {
			t.Fatal(err)
		}
		if rep, err := s.Run(t.Context(), "order-9", 0); rep.Status != saga.Completed || base.sent() != 1 {
			t.Errorf("%v after %d sends, with the error %v", rep, base.sent(), err)
		}
	})
}

func TestTheChainsLookupWaitsForTheLongestSettle(t *testing.T) {
	long := once(policy.Unkeyed())
	long.Timeout.Settle = 10 * time.Second
	for name, charge := range map[string]func(context.Context, http.RoundTripper, func(context.Context) error) error{
		"of a ticket": func(ctx context.Context, base http.RoundTripper, post func(context.Context) error) error {
			first, op := policy.Begin(ctx, "")
			callThrough(over(base, long), request(first, "POST", apiURL, "x"))
			ctx, _, _ = policy.Restore(ctx, op.Ticket())
			return post(ctx)
		},
		"of an earlier operation": func(ctx context.Context, base http.RoundTripper, post func(context.Context) error) error {
			ctx, _ = policy.Begin(ctx, "")
			first, _ := policy.Begin(ctx, "order-9")
			callThrough(over(base, long), request(first, "POST", apiURL, "x"))
			second, _ := policy.Begin(ctx, "order-9")
			return post(second)
		},
		"of Do": func(ctx context.Context, _ http.RoundTripper, post func(context.Context) error) error {
			_, err := policy.Do(ctx, long, func(ctx context.Context) (int, error) { return 0, post(ctx) })
			return err
		},
	} {
		namedBubble(t, name, func(t *testing.T) {
			p, base, landsAt := policy.Unkeyed(), answering(reply(504)), time.Now().Add(5*time.Second)
			p.Timeout.Settle = time.Second
			rt := over(base, p, transport.WithLookup("", func(context.Context, *http.Request) (policy.Finding, *http.Response, error) {
				if time.Now().Before(landsAt) {
					return policy.NotFound, nil, nil
				}
				return policy.Applied, reply(200), nil
			}))
			err := charge(t.Context(), base, func(ctx context.Context) error { return callThrough(rt, request(ctx, "POST", apiURL, "x")).Err() })
			if err != nil || base.sent() != 1 {
				t.Errorf("%d sent, with the error %v", base.sent(), err)
			}
		})
	}
}

func TestTheLookupOfDoDoesNotSpeakForAnotherKeyStore(t *testing.T) {
	for name, p := range map[string]policy.Policy{"keyed": once(policy.Keyed()), "unkeyed": policy.Unkeyed()} {
		for store, want := range map[string]policy.Outcome{"eu": policy.Succeeded, "us": policy.Unknown} {
			namedBubble(t, name+", "+store, func(t *testing.T) {
				applied := map[string]int{}
				transfer := func(ctx context.Context, at string, answer error, options ...policy.DoOption) error {
					p.Key.Store, p.Timeout.Settle = at, time.Second
					_, err := policy.Do(ctx, p, func(ctx context.Context) (string, error) {
						applied[at] = 1
						return policy.KeyOf(ctx), answer
					}, options...)
					return err
				}
				ctx, op := policy.Begin(t.Context(), "")
				_ = transfer(ctx, "eu", io.EOF)

				ctx, _, _ = policy.Restore(t.Context(), op.Ticket())
				err := transfer(ctx, store, nil, policy.Lookup(func(context.Context) (policy.Finding, string, error) {
					if applied[store] == 0 {
						return policy.NotFound, "", nil
					}
					return policy.Applied, "", nil
				}))
				if got := policy.OutcomeOf(err); got != want || len(applied) != 1 {
					t.Errorf("%v and applied at %v, want %v", got, applied, want)
				}
			})
		}
	}
}

// The fallback's answer was lost. The next delivery starts with the first provider, and
// its request is stopped before the last step of the chain.
func TestTheChainsLookupDoesNotSpeakForAFunctionsKeyStore(t *testing.T) {
	passing := func(next http.RoundTripper) http.RoundTripper { return baseFunc(next.RoundTrip) }
	for _, stop := range []string{"nothing", "a layer", "a rate limit"} {
		for store, want := range map[string]policy.Outcome{"eu": policy.Unknown, "us": policy.Succeeded} {
			namedBubble(t, stop+", "+store, func(t *testing.T) {
				applied, fallback := map[string]int{}, once(policy.Keyed())
				fallback.Key.Store = "us"
				ctx, op := policy.Begin(t.Context(), "")
				saved := saving(op)
				_, _ = policy.Do(ctx, fallback, func(ctx context.Context) (string, error) {
					applied["us"]++
					return policy.KeyOf(ctx), io.EOF
				})

				p := policy.Unkeyed()
				p.Key.Store, p.Timeout.Settle = store, 20*time.Second
				options := []transport.Option{transport.WithLookup("", func(context.Context, *http.Request) (policy.Finding, *http.Response, error) {
					if applied[store] == 0 {
						return policy.NotFound, nil, nil
					}
					return policy.Applied, reply(http.StatusOK), nil
				})}
				switch stop {
				case "a layer":
					options = append(options, transport.WithAttemptLayers(passing))
				case "a rate limit":
					p.Keyed, p.Rate = true, policy.Rate{PerSecond: 0.01}
				}
				rt := over(baseFunc(func(req *http.Request) (*http.Response, error) {
					if req.Method == http.MethodPost {
						applied[store]++
					}
					return reply(http.StatusOK), nil
				}), p, options...)
				callThrough(rt, request(t.Context(), "GET", apiURL, ""))

				ctx, _ = restore(t, *saved)
				if got := callThrough(rt, request(ctx, "POST", apiURL, "x")); got.Outcome != want || applied["eu"]+applied["us"] != 1 {
					t.Errorf("%v and applied %v, want %v and once", got.Outcome, applied, want)
				}
			})
		}
	}
}

// A helper begins an operation for each provider, under the order's key. The first answer is lost.
func TestDoubtThatIsTakenOverKeepsItsKeyStore(t *testing.T) {
	for store, want := range map[string]policy.Outcome{"us": policy.Succeeded, "eu": policy.Unknown} {
		namedBubble(t, store, func(t *testing.T) {
			applied := map[string]int{}
			charge := func(ctx context.Context, at string, options ...policy.DoOption) error {
				p := once(policy.Unkeyed())
				p.Key.Store, p.Timeout.Settle = at, time.Second
				rt := over(baseFunc(func(*http.Request) (*http.Response, error) { applied[at]++; return nil, io.EOF }), p)
				ctx, _ = policy.Begin(ctx, "order-9")
				_, err := policy.Do(ctx, p, func(ctx context.Context) (int, error) {
					return 0, callThrough(rt, request(ctx, "POST", "http://"+at+".test/charges", "x")).Err()
				}, options...)
				return err
			}
			ctx, _ := policy.Begin(t.Context(), "")
			_ = charge(ctx, "us")
			err := charge(ctx, store, policy.Lookup(func(context.Context) (policy.Finding, int, error) {
				if applied[store] == 0 {
					return policy.NotFound, 0, nil
				}
				return policy.Applied, 0, nil
			}))
			if got := policy.OutcomeOf(err); got != want || applied["eu"]+applied["us"] != 1 {
				t.Errorf("%v and applied %v, want %v and once", got, applied, want)
			}
		})
	}
}

// Only the transport names the first provider's key store, and not the Do around it.
func TestALookupsReadsDoNotSpeakForAFunctionsKeyStore(t *testing.T) {
	for store, want := range map[string]policy.Outcome{"us": policy.Succeeded, "eu": policy.Unknown} {
		namedBubble(t, store, func(t *testing.T) {
			applied, named := map[string]int{}, settlingIn(time.Second)
			named.Key.Store = "us"
			ctx, op := policy.Begin(t.Context(), "")
			saved := saving(op)
			_, _ = policy.Do(ctx, named, func(context.Context) (int, error) {
				if store != "us" { // otherwise the request is lost, so that NotFound is true
					applied["us"]++
				}
				return 0, io.EOF
			})

			named.Key.Store = store
			rt := over(baseFunc(func(req *http.Request) (*http.Response, error) {
				if req.Method == http.MethodGet {
					return reply(http.StatusNotFound), nil
				}
				applied[store]++
				return reply(http.StatusCreated), nil
			}), named)
			ctx, _ = restore(t, *saved)
			_, err := policy.Do(ctx, settlingIn(time.Second), func(ctx context.Context) (int, error) {
				return 0, callThrough(rt, request(ctx, "POST", apiURL, "x")).Err()
			}, policy.Lookup(func(ctx context.Context) (policy.Finding, int, error) {
				return policy.NotFound, 0, callThrough(rt, request(ctx, "GET", apiURL, "")).err
			}))
			if got := policy.OutcomeOf(err); got != want || applied["eu"]+applied["us"] != 1 {
				t.Errorf("%v and applied %v, want %v and once", got, applied, want)
			}
		})
	}
}

// The lookup is the upper chain's, and only the lower one names the key store.
func TestTheLookupOfAStackedChainIsAskedUnderResume(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		base, named := answering(reply(http.StatusCreated)), policy.Unkeyed()
		named.Key.Store = "us"
		rt := over(over(base, named), settlingIn(time.Second), transport.WithLookup("", func(context.Context, *http.Request) (policy.Finding, *http.Response, error) {
			return policy.NotFound, nil, nil
		}))
		ctx, _ := policy.Resume(t.Context(), "order-9")
		if got := callThrough(rt, request(ctx, "POST", apiURL, "x")); got.Outcome != policy.Succeeded || base.sent() != 1 {
			t.Errorf("%v with %d sent, want it sent once", got.Outcome, base.sent())
		}
	})
}

// The first provider rejects the charge, and the second one's answer is lost.
func TestTheLookupOfARejectedRequestsFallbackIsAsked(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		applied := 0
		base := baseFunc(func(req *http.Request) (*http.Response, error) {
			if req.URL.Host == "eu.test" {
				return reply(http.StatusForbidden), nil
			}
			applied++
			return nil, io.EOF
		})
		charge := func(ctx context.Context, at string) error {
			return callThrough(over(base, once(policy.Unkeyed())), request(ctx, "POST", "http://"+at+".test/charges", "x")).Err()
		}
		eu, us := settlingIn(time.Second), settlingIn(time.Second)
		eu.Key.Store, us.Key.Store = "eu", "us"
		ctx, _ := policy.Begin(t.Context(), "")
		_, _ = policy.Do(ctx, eu, func(ctx context.Context) (int, error) { return 0, charge(ctx, "eu") })
		_, err := policy.Do(ctx, us, func(ctx context.Context) (int, error) { return 0, charge(ctx, "us") },
			policy.Lookup(func(context.Context) (policy.Finding, int, error) { return policy.Applied, 0, nil }))
		if err != nil || applied != 1 {
			t.Errorf("applied %d times, and then %v; want once, and no error", applied, err)
		}
	})
}
