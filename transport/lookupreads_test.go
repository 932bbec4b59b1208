package transport_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/policy/saga"
	"github.com/saferetry/saferetry/transport"
)

var askers = []string{"WithLookup", "WithLookup after Resume", "Do", "Do after Resume", "saga"}

// chargeAndAsk charges at a.test, and has find settle any doubt. It returns the error's text.
func chargeAndAsk(t *testing.T, asker string, base http.RoundTripper, p policy.Policy, find func(context.Context, http.RoundTripper) policy.Finding) string {
	t.Helper()
	ctx, rt := t.Context(), over(base, p)
	if strings.HasSuffix(asker, "Resume") {
		ctx, _ = policy.Resume(ctx, "order-9")
	}
	charge := func(ctx context.Context) error {
		return callThrough(rt, request(ctx, "POST", "http://a.test/charges", "x")).Err()
	}
	var err error
	switch {
	case asker == "saga":
		var s *saga.Saga[int]
		if s, err = saga.New(saga.Config[int]{Name: "s", Steps: []saga.Step[int]{{
			Name: "pay", Policy: p,
			Do:      func(ctx context.Context, _ *int) error { return charge(ctx) },
			Inquire: func(ctx context.Context, _ *int) (saga.Finding, error) { return saga.Finding(find(ctx, rt)), nil },
		}}}); err != nil {
			t.Fatal(err)
		}
		_, err = s.Run(ctx, "9", 0)
	case strings.HasPrefix(asker, "Do"):
		_, err = policy.Do(ctx, p, func(ctx context.Context) (int, error) { return 0, charge(ctx) },
			policy.Lookup(func(ctx context.Context) (policy.Finding, int, error) { return find(ctx, rt), 0, nil }))
	default:
		rt = over(base, p, transport.WithLookup("", func(ctx context.Context, _ *http.Request) (policy.Finding, *http.Response, error) {
			return find(ctx, rt), reply(200), nil
		}))
		err = charge(ctx)
	}
	return fmt.Sprint(err)
}

// chargedOnceIfResumed returns ledgers that hold the charge of an earlier process, if there was one.
func chargedOnceIfResumed(asker string) *twoLedgers {
	s := newTwoLedgers()
	if strings.HasSuffix(asker, "Resume") {
		s.ledger["a.test"] = 1
	}
	return s
}

func hastyLookupAt(host string) func(context.Context, http.RoundTripper) policy.Finding {
	return func(ctx context.Context, rt http.RoundTripper) policy.Finding {
		if callThrough(rt, request(ctx, "GET", "http://"+host+"/charges", "")).Status == http.StatusOK {
			return policy.Applied
		}
		return policy.NotFound
	}
}

func TestALookupThatTakesAnErrorForNotFoundIsNotBelieved(t *testing.T) {
	const cut = -1
	for _, asker := range askers {
		for _, status := range []int{302, 401, 403, 429, 500, 503, cut} {
			namedBubble(t, fmt.Sprint(asker, ",", status), func(t *testing.T) {
				s := chargedOnceIfResumed(asker)
				s.aReads = status
				base := baseFunc(func(req *http.Request) (*http.Response, error) {
					if status == cut && req.Method == http.MethodGet {
						return nil, io.ErrUnexpectedEOF
					}
					return served(s).RoundTrip(req)
				})
				if got := chargeAndAsk(t, asker, base, quickToSettle(false), hastyLookupAt("a.test")); s.total() != 1 || !strings.Contains(got, "got an error, or only a cached answer") {
					t.Errorf("ledger %v, and got %s", s.ledger, got)
				}
			})
		}
	}
}

func TestALookupIsAskedAgainAfterItsReadHasFailed(t *testing.T) {
	for _, asker := range askers {
		namedBubble(t, asker, func(t *testing.T) {
			s, questions := chargedOnceIfResumed(asker), 0
			got := chargeAndAsk(t, asker, served(s), quickToSettle(false), func(ctx context.Context, rt http.RoundTripper) policy.Finding {
				questions++
				s.aReads = map[int]int{1: http.StatusUnauthorized}[questions]
				return hastyLookupAt("a.test")(ctx, rt)
			})
			if s.total() != 1 || got != "<nil>" {
				t.Errorf("ledger %v, and got %s", s.ledger, got)
			}
		})
	}
}

// The other host may be a new base URL, a wrapper's choice or a typing mistake.
func TestAnotherHostsNotFoundIsNotBelieved(t *testing.T) {
	for _, asker := range askers[:4] {
		namedBubble(t, asker, func(t *testing.T) {
			s := chargedOnceIfResumed(asker)
			if got := chargeAndAsk(t, asker, served(s), quickToSettle(false), hastyLookupAt("b.test")); s.total() != 1 || !strings.Contains(got, "one Key.Store") {
				t.Errorf("ledger %v, and got %s", s.ledger, got)
			}
		})
	}
}

// An inquiry needs no Key.Store for that, since the first release had none.
func TestASearchAPIInTheWritesKeyStoreIsBelieved(t *testing.T) {
	for _, asker := range askers {
		namedBubble(t, asker, func(t *testing.T) {
			p, writes, charges := quickToSettle(false), 0, 0
			if asker != "saga" {
				p.Key.Store = "payments"
			}
			base := baseFunc(func(req *http.Request) (*http.Response, error) {
				if req.Method == http.MethodGet {
					return reply(http.StatusNotFound), nil
				} else if writes++; writes == 1 {
					return reply(http.StatusGatewayTimeout), nil
				}
				charges++
				return reply(http.StatusCreated), nil
			})
			if got := chargeAndAsk(t, asker, base, p, hastyLookupAt("search.test")); charges != 1 || got != "<nil>" {
				t.Errorf("%d charges, and got %s", charges, got)
			}
		})
	}
}
