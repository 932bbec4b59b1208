package transport_test

import (
	"context"
	"io"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport"
)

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
