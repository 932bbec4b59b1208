package transport_test

import (
	"context"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport"
)

func TestATicketsHookMayCallAnAPIDuringAClose(t *testing.T) {
	for _, method := range []string{"PUT", "GET"} {
		t.Run(method, func(t *testing.T) {
			defer func() {
				if v := recover(); v != nil {
					t.Errorf("panic: %v", v)
				}
			}()
			var closes atomic.Int32
			s := serveWith(t, func(w http.ResponseWriter, r *http.Request) {
				if r.Header.Get("Idempotent-Close") == "" {
					w.WriteHeader(http.StatusBadGateway)
					return
				}
				closes.Add(1)
			})
			store := serveWith(t, func(http.ResponseWriter, *http.Request) {})
			storec := quickClient(policy.Unkeyed())
			ctx, op := policy.Begin(t.Context(), "")
			op.OnTicket(func(ctx context.Context, ticket string) error {
				_, err := sendText(ctx, storec, method, store.URL+"/jobs/9/ticket", ticket)
				return err
			})
			_, _ = sendText(ctx, quickClient(policy.Inbox()), "POST", s.URL, "10")
			if rep := op.GiveUp(ctx); rep.Outcome != policy.Succeeded {
				t.Errorf("closes %d: %v; Settle: %v", closes.Load(), rep.Err(), op.Settle(policy.Applied))
			}
		})
	}
}

func TestATicketsHookDoesNotInheritAsRead(t *testing.T) {
	var n atomic.Int32
	store := serveWith(t, func(w http.ResponseWriter, _ *http.Request) { n.Add(1); w.WriteHeader(http.StatusBadGateway) })
	c := quickClient(policy.Unkeyed())
	ctx, op := policy.Begin(transport.AsRead(t.Context()), "")
	op.OnTicket(func(ctx context.Context, ticket string) error {
		_, err := sendText(ctx, c, "POST", store.URL+"/tickets", ticket)
		return err
	})
	_, _ = sendText(ctx, c, "POST", store.URL+"/pay", "10")
	if n.Load() > 1 {
		t.Errorf("the hook's unkeyed POST was sent %d times", n.Load())
	}
}

// Each try nests in the last, so the hooks of all are in its context.
func TestALoopThatReusesItsContextKeepsTheNewestTicket(t *testing.T) {
	for _, firstTry := range []string{"is refused", "fails before its write"} {
		namedBubble(t, firstTry, func(t *testing.T) {
			ctx, ticket := t.Context(), ""
			try := func(write func(context.Context)) (key string) {
				var op *policy.Operation
				ctx, op = policy.Begin(ctx, "")
				op.OnTicket(func(_ context.Context, text string) error { ticket = text; return nil })
				write(ctx)
				return op.Key()
			}
			try(func(ctx context.Context) {
				if firstTry == "is refused" {
					callThrough(over(answering(reply(429)), once(policy.Keyed())), request(ctx, "POST", apiURL, "x"))
				}
			})
			ticket = ""
			var atEachSend []string
			crashable := baseFunc(func(*http.Request) (*http.Response, error) {
				atEachSend = append(atEachSend, ticket)
				return reply(http.StatusBadGateway), nil
			})
			inDoubt := try(func(ctx context.Context) {
				callThrough(over(crashable, policy.Keyed()), request(ctx, "POST", apiURL, "x"))
			})
			for _, stored := range append(atEachSend, ticket) {
				if _, op, err := policy.Restore(t.Context(), stored); err != nil || op.Key() != inDoubt {
					t.Errorf("a restart would use the key %q, want %q; error %v", op.Key(), inDoubt, err)
				}
			}
		})
	}
}

func TestDoDoesNotRunUnderAKeyThatExpiredWhileItsTicketWasSaved(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := once(policy.Keyed())
		p.Key.Retention = time.Hour
		runs := 0
		publish := func(ctx context.Context) (string, error) { runs++; return policy.KeyOf(ctx), io.EOF }
		ctx, op := policy.Begin(t.Context(), "")
		_, _ = policy.Do(ctx, p, publish)
		ticket := op.Ticket()

		time.Sleep(time.Hour - time.Minute)
		ctx, op, _ = policy.Restore(t.Context(), ticket)
		op.OnTicket(func(context.Context, string) error { time.Sleep(2 * time.Minute); return nil })
		if _, err := policy.Do(ctx, p, publish); runs != 1 || policy.OutcomeOf(err) != policy.Unknown {
			t.Errorf("%d runs, and then %v; want one, and unknown", runs, err)
		}
	})
}

func TestDoRunsAResumedWriteUnderARetentionShorterThanItsAttempt(t *testing.T) {
	p := policy.Keyed()
	p.Key.Retention, p.Timeout.Attempt, p.Timeout.Total = 2*time.Minute, 2*time.Minute, 5*time.Minute
	runs := 0
	ctx, _ := policy.Resume(t.Context(), "order-9")
	_, err := policy.Do(ctx, p, func(ctx context.Context) (string, error) { runs++; return policy.KeyOf(ctx), nil })
	if runs != 1 || err != nil {
		t.Errorf("%d runs, and then %v; want one, as the chain would send it once", runs, err)
	}
}

func TestATicketKeepsItsTermsFromAPolicyThatSaysLess(t *testing.T) {
	strict, elsewhere := once(policy.Keyed()), once(policy.Keyed())
	strict.Key.Retention, strict.Key.Store, elsewhere.Key.Store = time.Hour, "eu", "us"
	lax, raised := strict, strict
	lax.Key.Retention, raised.Key.Retention = 0, 24*time.Hour
	for name, c := range map[string]struct {
		then  policy.Policy
		after time.Duration
		sends int
	}{
		"in time":                        {lax, time.Minute, 2},
		"too late":                       {lax, 2 * time.Hour, 1},
		"too late for the old retention": {raised, 2 * time.Hour, 1},
		"at another store":               {elsewhere, time.Minute, 1},
	} {
		for _, ways := range []string{"chain chain", "chain function", "function function"} {
			namedBubble(t, name+", "+ways, func(t *testing.T) {
				sends := 0
				write := func(ctx context.Context, way string, p policy.Policy) {
					if way == "function" {
						_, _ = policy.Do(ctx, p, func(ctx context.Context) (string, error) { sends++; return policy.KeyOf(ctx), io.EOF })
						return
					}
					base := baseFunc(func(*http.Request) (*http.Response, error) { sends++; return reply(504), nil })
					callThrough(over(base, p), request(ctx, "POST", apiURL, "x"))
				}
				first, second, _ := strings.Cut(ways, " ")
				ctx, op := policy.Begin(t.Context(), "")
				write(ctx, first, strict)
				time.Sleep(c.after)
				ctx, _, _ = policy.Restore(t.Context(), op.Ticket())
				if write(ctx, second, c.then); sends != c.sends {
					t.Errorf("%d sends, want %d", sends, c.sends)
				}
			})
		}
	}
}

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

func TestSettleCountsAgainstTheRetention(t *testing.T) {
	p := once(policy.Keyed())
	p.Key.Retention, p.Timeout.Settle = time.Hour, 10*time.Minute
	for _, name := range []string{"chain", "function", "chain, with no timeout", "function, with no timeout"} {
		namedBubble(t, name, func(t *testing.T) {
			p := p
			way, _, unlimited := strings.Cut(name, ",")
			if unlimited {
				p.Timeout.Attempt, p.Timeout.Total = policy.Forever, policy.Forever
			}
			applied, keptUntil := 0, time.Time{}
			write := func(ctx context.Context, onItsWay time.Duration) {
				arrive := func() error {
					if at := time.Now().Add(onItsWay); at.After(keptUntil) {
						applied, keptUntil = applied+1, at.Add(p.Key.Retention)
					}
					return io.EOF
				}
				if way == "function" {
					_, _ = policy.Do(ctx, p, func(ctx context.Context) (string, error) { return policy.KeyOf(ctx), arrive() })
					return
				}
				callThrough(over(baseFunc(func(*http.Request) (*http.Response, error) { return nil, arrive() }), p), request(ctx, "POST", apiURL, "x"))
			}
			ctx, op := policy.Begin(t.Context(), "")
			write(ctx, 0)
			time.Sleep(53 * time.Minute)
			ctx, _ = restore(t, op.Ticket())
			if write(ctx, 8*time.Minute); applied != 1 {
				t.Errorf("applied %d times", applied)
			}
		})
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

func TestASecondHookDoesNotReplaceTheFirst(t *testing.T) {
	var stored, logged string
	ctx, op := policy.Begin(t.Context(), "")
	op.OnTicket(func(_ context.Context, ticket string) error { stored = ticket; return nil })
	op.OnTicket(func(_ context.Context, ticket string) error { logged = ticket; return nil })
	callThrough(over(answering(reply(201)), policy.Keyed()), request(ctx, "POST", apiURL, "x"))
	if stored == "" || logged != stored {
		t.Errorf("the hooks got %q and %q, want one ticket", stored, logged)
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
