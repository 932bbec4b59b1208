package transport_test

import (
	"context"
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/policy/saga"
	"github.com/saferetry/saferetry/transport"
)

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

func TestALookupWaitsForAStackedChainsLongerSettle(t *testing.T) {
	for _, lookupAbove := range []bool{true, false} {
		for _, declared := range []bool{true, false} {
			synctest.Test(t, func(t *testing.T) {
				long, short := policy.Unkeyed(), policy.Unkeyed()
				long.Timeout.Settle, short.Timeout.Settle = 10*time.Second, time.Second
				sent, landsAt := 0, time.Now().Add(5*time.Second)
				base := baseFunc(func(req *http.Request) (*http.Response, error) {
					sent++ // each lands five seconds later
					return answering(reply(504)).RoundTrip(req)
				})
				lookup := transport.WithLookup("", func(context.Context, *http.Request) (policy.Finding, *http.Response, error) {
					if time.Now().Before(landsAt) {
						return policy.NotFound, nil, nil
					}
					return policy.Applied, &http.Response{StatusCode: http.StatusOK}, nil
				})
				rt := over(over(base, short, lookup), long)
				if lookupAbove {
					rt = over(over(base, long), short, lookup)
				}
				ctx := t.Context()
				if declared {
					ctx, _ = policy.Begin(ctx, "")
				}
				if err := callThrough(rt, request(ctx, "POST", apiURL, "x")).Err(); sent != 1 || err != nil {
					t.Errorf("lookup above: %t, operation: %t: applied %d times, and ended with %v", lookupAbove, declared, sent, err)
				}
			})
		}
	}
}
