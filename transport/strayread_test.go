package transport_test

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/policy/saga"
	"github.com/saferetry/saferetry/transport"
)

// lossyHosts is a base whose hosts each know only their own charges. The answer to
// the first charge is lost.
type lossyHosts struct {
	readsFail bool

	mu      sync.Mutex
	charged []string
}

func (h *lossyHosts) RoundTrip(req *http.Request) (*http.Response, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	switch {
	case req.Method == http.MethodPost:
		if h.charged = append(h.charged, req.URL.Host); len(h.charged) == 1 {
			return reply(http.StatusBadGateway), nil
		}
	case h.readsFail:
		return reply(http.StatusServiceUnavailable), nil
	case len(h.charged) == 0 || h.charged[0] != req.URL.Host:
		return reply(http.StatusNotFound), nil
	}
	return reply(http.StatusOK), nil
}

func findingOf(read ended) policy.Finding {
	return map[int]policy.Finding{http.StatusOK: policy.Applied, http.StatusNotFound: policy.NotFound}[read.Status]
}

func lookingUpBy(find func(ctx context.Context, write *http.Request) policy.Finding) transport.Option {
	return transport.WithLookup("", func(ctx context.Context, write *http.Request) (policy.Finding, *http.Response, error) {
		return find(ctx, write), nil, nil
	})
}

// strayReads are the ways in which a lookup drops its context.
var strayReads = map[string]func(rt http.RoundTripper) ended{
	"no context": func(rt http.RoundTripper) ended { return readThrough(context.Background(), rt) },
	"another context": func(rt http.RoundTripper) ended {
		ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
		defer cancel()
		return readThrough(ctx, rt)
	},
	"another goroutine": func(rt http.RoundTripper) ended {
		read := make(chan ended)
		go func() { read <- readThrough(context.TODO(), rt) }()
		return <-read
	},
}

func withFixedFallback() policy.Policy {
	p := settlingIn(time.Second)
	p.Fallback.Status, p.Breaker.Disabled = http.StatusNotFound, true
	return p
}

func TestAFindingIsNotBelievedAfterAStrayReadGotTheFallback(t *testing.T) {
	for name, read := range strayReads {
		for _, way := range []string{"WithLookup", "Do"} {
			t.Run(name+"/"+way, func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					api, p := &lossyHosts{readsFail: true}, withFixedFallback()
					rt := over(api, p)
					var err error
					if way == "Do" {
						_, err = policy.Do(t.Context(), p, func(ctx context.Context) (int, error) { return 0, chargeThrough(ctx, rt).Err() },
							policy.Lookup(func(context.Context) (policy.Finding, int, error) { return findingOf(read(rt)), 0, nil }))
					} else {
						rt = over(api, p, lookingUpBy(func(context.Context, *http.Request) policy.Finding { return findingOf(read(rt)) }))
						err = chargeThrough(t.Context(), rt).Err()
					}
					if policy.OutcomeOf(err) != policy.Unknown || len(api.charged) != 1 || !strings.Contains(fmt.Sprint(err), "pass the lookup's context") {
						t.Errorf("after %d charges: %v", len(api.charged), err)
					}
				})
			})
		}
	}
}

func TestASagaDoesNotBelieveAnInquiryWhoseStrayReadGotTheFallback(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api := &lossyHosts{readsFail: true}
		rt := over(api, withFixedFallback())
		pay := saga.Step[int]{
			Name: "pay", Settle: time.Second,
			Do: func(ctx context.Context, _ *int) error { return chargeThrough(ctx, rt).Err() },
			Inquire: func(context.Context, *int) (saga.Finding, error) {
				return saga.Finding(findingOf(readThrough(context.Background(), rt))), nil
			},
		}
		checkout, err := saga.New(saga.Config[int]{Name: "checkout", Steps: []saga.Step[int]{pay}})
		if err != nil {
			t.Fatal(err)
		}
		_, err = checkout.Run(t.Context(), "order-9", 0)
		if len(api.charged) != 1 || !strings.Contains(fmt.Sprint(err), "pass the lookup's context") {
			t.Errorf("after %d charges: %v", len(api.charged), err)
		}
	})
}

func TestAStrayReadAtAnotherKeyStoreNeverHasAWriteSentAgain(t *testing.T) {
	for name, read := range strayReads {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				api := &lossyHosts{}
				var rt *transport.Transport
				rt = over(api, settlingIn(time.Second), payAt(eu1, us1), lookingUpBy(func(context.Context, *http.Request) policy.Finding {
					if err := rt.SetEndpoints("pay.test", policy.Endpoint{Host: eu1.Host, KeyStore: "eu", Standby: true}, preferred(us1)); err != nil {
						t.Error(err)
					}
					return findingOf(read(rt))
				}))
				want := policy.Succeeded // a read with no context at all is led to the right key store
				if name == "another context" {
					want = policy.Unknown
				}
				chargeThrough(t.Context(), rt).want(t, want, 1)
			})
		})
	}
}

func TestOtherReadsDoNotSpoilALookupThatUsesADatabase(t *testing.T) {
	for name, c := range map[string]struct {
		ctx       context.Context
		url       string
		readsFail bool
	}{
		"one with a context gets the fallback":  {context.WithoutCancel(t.Context()), payURL, true},
		"one of another host gets the fallback": {context.Background(), apiURL, true},
		"one with no context is answered":       {context.Background(), payURL, false},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var rt *transport.Transport
				rt = over(&lossyHosts{readsFail: c.readsFail}, withFixedFallback(), payAt(eu1, preferred(us1)),
					lookingUpBy(func(context.Context, *http.Request) policy.Finding {
						var others sync.WaitGroup
						for range 4 {
							others.Go(func() { callThrough(rt, request(c.ctx, http.MethodGet, c.url, "")) })
						}
						others.Wait()
						return policy.Applied
					}))
				chargeThrough(t.Context(), rt).want(t, policy.Succeeded, 1)
			})
		})
	}
}
