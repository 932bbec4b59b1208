package transport_test

import (
	"context"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport"
)

// One provider refuses, and the other's answer is lost. The job then starts again with the first.
func TestAWriteInDoubtStaysWithItsFallback(t *testing.T) {
	for _, ways := range []string{"chain function", "function chain", "function function"} {
		for _, again := range []string{"in a loop", "from a ticket"} {
			namedBubble(t, ways+", "+again, func(t *testing.T) {
				applied, down := map[string]bool{}, "eu" // each store applies the key once
				write := func(ctx context.Context, way, store string) {
					p := once(policy.Keyed())
					p.Key.Store = store
					arrive := func() error {
						if store == down {
							return policy.Mark(io.EOF, policy.Transient)
						}
						applied[store] = true
						return io.EOF
					}
					if way == "function" {
						_, _ = policy.Do(ctx, p, func(ctx context.Context) (string, error) { return policy.KeyOf(ctx), arrive() })
						return
					}
					base := baseFunc(func(*http.Request) (*http.Response, error) { return nil, arrive() })
					callThrough(over(base, p), request(ctx, "POST", apiURL, "x"))
				}
				first, second, _ := strings.Cut(ways, " ")
				ctx, op := policy.Begin(t.Context(), "")
				saved := saving(op)
				write(ctx, first, "eu")
				write(ctx, second, "us")
				if down = ""; again == "from a ticket" {
					ctx, _ = restore(t, *saved)
				}
				if write(ctx, first, "eu"); len(applied) != 1 {
					t.Errorf("applied at %v, want us alone", applied)
				}
				clear(applied)
				if write(ctx, second, "us"); !applied["us"] {
					t.Error("the write was not repeated at its own key store")
				}
			})
		}
	}
}

func TestDoMayNameTheKeyStoreOfAChainThatDoesNot(t *testing.T) {
	r, p := onSockets(t, policy.Keyed()), policy.Keyed()
	p.Key.Store = "eu"
	ctx, _ := policy.Resume(t.Context(), "order-9")
	if _, err := policy.Do(ctx, p, func(ctx context.Context) (bool, error) { return true, r.post(ctx).Err() }); err != nil {
		t.Error(err)
	}
	r.wantLedger(1, 1)
}

// A fallback's success leaves the report Unknown, so the loop starts again with the first provider.
func TestAWriteThatAFallbackHasMadeGoesToNoOtherKeyStore(t *testing.T) {
	eu, us := once(policy.Keyed()), once(policy.Keyed())
	eu.Key.Store, us.Key.Store = "eu", "us"
	applied, down := map[string]bool{}, true
	api := over(baseFunc(func(*http.Request) (*http.Response, error) {
		if down {
			return reply(http.StatusTooManyRequests), nil
		}
		applied["eu"] = true
		return reply(http.StatusCreated), nil
	}), eu)
	ctx, op := policy.Begin(t.Context(), "")
	for range 3 {
		err := callThrough(api, request(ctx, "POST", apiURL, "x")).Err()
		if policy.OutcomeOf(err) == policy.Transient {
			_, err = policy.Do(ctx, us, func(ctx context.Context) (string, error) { applied["us"] = true; return policy.KeyOf(ctx), nil })
		}
		if got := op.Report(err).Outcome; len(applied) != 1 || got != policy.Unknown {
			t.Fatalf("applied at %v, and %v; want us alone, and unknown", applied, got)
		}
		down = false
	}
}

// The first provider turns the mail down, and has recovered when the loop comes back to it.
func TestALoopDoesNotGoBackOnItsFallback(t *testing.T) {
	eu, us := once(policy.Keyed()), once(policy.Unkeyed())
	eu.Key.Store, us.Key.Store = "eu", "us"
	fallbacks := map[string]error{"succeeds": nil, "is in doubt": io.EOF, "is refused": policy.Mark(io.EOF, policy.Transient)}
	for _, turnedDown := range []int{http.StatusTooManyRequests, http.StatusForbidden} {
		for _, way := range []string{"request", "request in Do"} {
			for ends, fallbackErr := range fallbacks {
				namedBubble(t, http.StatusText(turnedDown)+" to a "+way+", fallback "+ends, func(t *testing.T) {
					applied, status := map[string]int{}, turnedDown
					api := over(baseFunc(func(*http.Request) (*http.Response, error) {
						if status == http.StatusCreated {
							applied["eu"]++
						}
						return reply(status), nil
					}), eu)
					post := func(ctx context.Context) (bool, error) {
						return true, callThrough(api, request(ctx, "POST", apiURL, "x")).Err()
					}
					mail := func(ctx context.Context) (err error) {
						if way == "request" {
							_, err = post(ctx)
						} else {
							_, err = policy.Do(ctx, eu, post)
						}
						if got := policy.OutcomeOf(err); got == policy.Transient || got == policy.Permanent {
							_, err = policy.Do(ctx, us, func(context.Context) (bool, error) {
								if ends != "is refused" {
									applied["us"]++
								}
								return true, fallbackErr
							})
						}
						return err
					}
					ctx, op := policy.Begin(t.Context(), "")
					for try := 0; try < 3 && op.Report(mail(ctx)).Outcome != policy.Succeeded; try++ {
						status = http.StatusCreated
					}
					if applied["eu"]+applied["us"] != 1 {
						t.Errorf("applied %v, want once", applied)
					}
				})
			}
		}
	}
}

// The same loop, with a Do around the request and a fallback that takes no key.
func TestADoTakesNoWriteAwayFromItsFallbacksKeyStore(t *testing.T) {
	eu, us := once(policy.Unkeyed()), once(policy.Unkeyed())
	eu.Key.Store, us.Key.Store = "eu", "us"
	applied, down := map[string]int{}, true
	api := over(baseFunc(func(*http.Request) (*http.Response, error) {
		if down {
			return reply(http.StatusTooManyRequests), nil
		}
		applied["eu"]++
		return reply(http.StatusCreated), nil
	}), eu)
	ctx, op := policy.Begin(t.Context(), "")
	for range 3 {
		_, err := policy.Do(ctx, eu, func(ctx context.Context) (int, error) {
			return 0, callThrough(api, request(ctx, "POST", apiURL, "x")).Err()
		})
		if policy.OutcomeOf(err) == policy.Transient {
			_, err = policy.Do(ctx, us, func(context.Context) (int, error) { applied["us"]++; return 0, nil })
		}
		if got := op.Report(err).Outcome; applied["eu"]+applied["us"] != 1 || got != policy.Unknown {
			t.Fatalf("applied %v, and %v; want once, and unknown", applied, got)
		}
		down = false
	}
}

// The first provider's answer is lost, and only a later question shows that the write has failed there.
func TestALoopDoesNotGoBackOnAFallbackAfterSettledDoubt(t *testing.T) {
	for _, way := range []string{"Settle", "failed", "not found"} {
		namedBubble(t, way, func(t *testing.T) {
			eu, us := once(policy.Unkeyed()), once(policy.Unkeyed())
			eu.Key.Store, us.Key.Store, eu.Timeout.Settle = "eu", "us", time.Second
			applied, status := map[string]int{}, http.StatusGatewayTimeout
			findings := map[string]policy.Finding{"failed": policy.Failed, "not found": policy.NotFound}
			api := over(baseFunc(func(*http.Request) (*http.Response, error) {
				if status == http.StatusCreated {
					applied["eu"]++
				}
				return reply(status), nil
			}), eu, transport.WithLookup("", func(context.Context, *http.Request) (policy.Finding, *http.Response, error) {
				return findings[way], nil, nil
			}))
			ctx, op := policy.Begin(t.Context(), "")
			for range 3 {
				err := callThrough(api, request(ctx, "POST", apiURL, "x")).Err()
				if way == "Settle" && status != http.StatusCreated {
					if err := op.Settle(policy.Failed); err != nil {
						t.Fatal(err)
					}
				}
				if got := op.Report(err).Outcome; got == policy.Transient || got == policy.Permanent {
					_, err = policy.Do(ctx, us, func(context.Context) (int, error) { applied["us"]++; return 0, nil })
				}
				if op.Report(err).Outcome == policy.Succeeded {
					break
				}
				status = http.StatusCreated
			}
			if applied["eu"] != 0 || applied["us"] != 1 {
				t.Errorf("applied %v, want once, by the fallback", applied)
			}
		})
	}
}

func TestARejectedWriteStaysWithItsFallback(t *testing.T) {
	for _, way := range []string{"the rejection is logged first", "the repeat is in a Do"} {
		namedBubble(t, way, func(t *testing.T) {
			eu, us := once(policy.Unkeyed()), once(policy.Unkeyed())
			eu.Key.Store, us.Key.Store = "eu", "us"
			applied, status := map[string]int{}, http.StatusForbidden
			api := over(baseFunc(func(*http.Request) (*http.Response, error) {
				if status == http.StatusCreated {
					applied["eu"]++
				}
				return reply(status), nil
			}), eu)
			post := func(ctx context.Context) (int, error) {
				return 0, callThrough(api, request(ctx, "POST", apiURL, "x")).Err()
			}
			ctx, _ := policy.Begin(t.Context(), "")
			_, _ = post(ctx)
			if way == "the rejection is logged first" {
				_, _ = policy.Do(ctx, policy.Unkeyed(), func(context.Context) (int, error) { return 0, nil })
			}
			_, _ = policy.Do(ctx, us, func(context.Context) (int, error) { applied["us"]++; return 0, nil })
			if status = http.StatusCreated; way == "the repeat is in a Do" {
				_, _ = policy.Do(ctx, eu, post)
			} else {
				_, _ = post(ctx)
			}
			if applied["eu"] != 0 || applied["us"] != 1 {
				t.Errorf("applied %v, want once, by the fallback", applied)
			}
		})
	}
}

func TestALoopInsideANamedDoDoesNotGoBackOnItsFallback(t *testing.T) {
	eu, us := once(policy.Keyed()), once(policy.Keyed())
	eu.Key.Store, us.Key.Store = "eu", "us"
	for _, fallbackErr := range []error{nil, io.EOF} {
		applied, status := map[string]int{}, http.StatusTooManyRequests
		api := over(baseFunc(func(*http.Request) (*http.Response, error) {
			if status == http.StatusCreated {
				applied["eu"]++
			}
			return reply(status), nil
		}), eu)
		_, _ = policy.Do(t.Context(), eu, func(ctx context.Context) (int, error) {
			_ = callThrough(api, request(ctx, "POST", apiURL, "x")).Err()
			_, _ = policy.Do(ctx, us, func(ctx context.Context) (string, error) { applied["us"]++; return policy.KeyOf(ctx), fallbackErr })
			status = http.StatusCreated
			return 0, callThrough(api, request(ctx, "POST", apiURL, "x")).Err()
		})
		if applied["eu"] != 0 || applied["us"] != 1 {
			t.Errorf("the fallback returns %v: applied %v, want once, by the fallback", fallbackErr, applied)
		}
	}
}

// A function is tried first and a request second, inside a Do that has the function's policy.
func TestANamedDoKeepsAFunctionAndItsFallbackRequestApart(t *testing.T) {
	for _, lostAt := range []string{"eu", "us"} {
		namedBubble(t, "the answer is lost at "+lostAt, func(t *testing.T) {
			eu, us := once(policy.Keyed()), once(policy.Keyed())
			eu.Key.Store, us.Key.Store = "eu", "us"
			applied, down := map[string]bool{}, lostAt == "us" // each store applies the key once
			api := over(baseFunc(func(*http.Request) (*http.Response, error) {
				applied["us"] = true
				return reply(http.StatusGatewayTimeout), nil
			}), us)
			publish := func(ctx context.Context) (string, error) {
				if down {
					return "", policy.Mark(io.EOF, policy.Transient)
				}
				applied["eu"] = true
				return policy.KeyOf(ctx), io.EOF
			}
			ctx, _ := policy.Begin(t.Context(), "")
			for range 2 {
				_, _ = policy.Do(ctx, eu, func(ctx context.Context) (int, error) {
					if _, err := policy.Do(ctx, eu, publish); err == nil {
						return 0, nil
					}
					return 0, callThrough(api, request(ctx, "POST", apiURL, "x")).Err()
				})
				down = false
			}
			if len(applied) != 1 || !applied[lostAt] {
				t.Errorf("applied at %v, want %s alone", applied, lostAt)
			}
		})
	}
}
