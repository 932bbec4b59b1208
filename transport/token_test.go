package transport_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport"
)

type accessToken struct {
	number int32
	expiry time.Time
}

func (a accessToken) Valid() bool { return time.Now().Before(a.expiry) }

func (a accessToken) SetAuthHeader(req *http.Request) {
	req.Header.Set("Authorization", fmt.Sprint("t", a.number))
}

// issuer takes a second to make a token that lasts an hour.
type issuer struct{ issued atomic.Int32 }

func (i *issuer) fetch(context.Context) (accessToken, error) {
	time.Sleep(time.Second)
	return accessToken{i.issued.Add(1), time.Now().Add(time.Hour)}, nil
}

func (s *scripted) tokens() (sent []string) {
	for _, req := range s.requests {
		sent = append(sent, req.Header.Get("Authorization"))
	}
	return sent
}

func TestA401GetsOneNewToken(t *testing.T) {
	for name, c := range map[string]struct {
		replies []*http.Response
		want    policy.Outcome
		tokens  []string
	}{
		"it helps":           {[]*http.Response{reply(401), reply(200)}, policy.Succeeded, []string{"t1", "t2"}},
		"it does not help":   {[]*http.Response{reply(401)}, policy.Permanent, []string{"t1", "t2"}},
		"a 403 gets none":    {[]*http.Response{reply(403)}, policy.Permanent, []string{"t1"}},
		"a stored 401 stays": {[]*http.Response{reply(401, "Idempotent-Replayed", "true")}, policy.Permanent, []string{"t1"}},
	} {
		synctest.Test(t, func(t *testing.T) {
			base := answering(c.replies...)
			got := callThrough(over(base, policy.Unkeyed(), transport.WithToken("", new(issuer).fetch)), request(t.Context(), "POST", apiURL, "x"))
			if got.Outcome != c.want || !slices.Equal(base.tokens(), c.tokens) {
				t.Errorf("%s: %v with %v", name, got.Outcome, base.tokens())
			}
		})
	}
}

func TestCallersShareEachFetch(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var tokens issuer
		rt := over(baseFunc(func(req *http.Request) (*http.Response, error) {
			if req.Header.Get("Authorization") == "t1" {
				return reply(401), nil
			}
			return reply(200), nil
		}), policy.Unkeyed(), transport.WithToken("", tokens.fetch))

		impatient, cancel := context.WithTimeout(t.Context(), time.Millisecond)
		defer cancel()
		callThrough(rt, request(impatient, "POST", apiURL, "x")).want(t, policy.Transient, 0)
		for _, issued := range []int32{2, 3} {
			var callers sync.WaitGroup
			for range 20 {
				callers.Go(func() {
					if got := callThrough(rt, request(t.Context(), "POST", apiURL, "x")); got.Outcome != policy.Succeeded {
						t.Error(got.Err())
					}
				})
			}
			if callers.Wait(); tokens.issued.Load() != issued {
				t.Errorf("%d tokens were issued, want %d", tokens.issued.Load(), issued)
			}
			time.Sleep(time.Hour)
		}
	})
}

func TestATokenGoesOnlyToItsDownstream(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		base := answering(reply(302, "Location", "/here"), reply(302, "Location", "http://b.shops.test/"), reply(200))
		rt := over(base, policy.Unkeyed(), transport.WithRoutes(policy.Route{Name: "shops", Host: "*.shops.test"}), transport.WithToken("shops", new(issuer).fetch))
		own := request(t.Context(), "GET", "http://a.shops.test", "")
		own.Header.Set("Authorization", "mine")
		for _, req := range []*http.Request{request(t.Context(), "GET", "http://a.shops.test", ""), request(t.Context(), "GET", apiURL, ""), own} {
			callThrough(rt, req)
		}
		if want := []string{"t1", "t1", "", "", "mine"}; !slices.Equal(base.tokens(), want) {
			t.Errorf("sent %q, want %q", base.tokens(), want)
		}
	})
}

func TestATokenCanBeFetchedThroughTheSameClient(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var rt *transport.Transport
		base := answering(reply(200))
		rt = over(base, policy.Policy{Bulkhead: policy.Bulkhead{MaxInFlight: 1}}, transport.WithToken("", func(ctx context.Context) (accessToken, error) {
			return accessToken{number: 1}, callThrough(rt, request(ctx, "POST", "http://api.test/token", "grant")).Err()
		}))
		ctx, _ := policy.Begin(t.Context(), "order-9")
		callThrough(rt, request(ctx, "POST", apiURL, "x")).want(t, policy.Succeeded, 1)
		if !slices.Equal(base.tokens(), []string{"", "t1"}) || base.requests[0].Header.Get("Idempotency-Key") == "order-9" {
			t.Errorf("sent %q, the first with %v", base.tokens(), base.requests[0].Header)
		}
	})
}

func TestAFetchThatFailsSendsNothing(t *testing.T) {
	for want, fetch := range map[policy.Outcome]func(context.Context) (*accessToken, error){
		policy.Transient: func(context.Context) (*accessToken, error) { return nil, nil }, // using it panics
		policy.Permanent: func(context.Context) (*accessToken, error) {
			return nil, policy.Mark(errors.New("revoked"), policy.Permanent)
		},
	} {
		got := callThrough(over(answering(reply(200)), policy.Unkeyed(), transport.WithToken("", fetch)), request(t.Context(), "POST", apiURL, "x"))
		got.want(t, want, 0)
		got.wantReason(t, policy.ReasonToken)
	}
}

func TestATokenStaysAtItsAddressWhenARedirectKeepsTheHostHeader(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		base := answering(reply(302, "Location", "//cdn.test/file"), reply(200))
		req := request(t.Context(), "GET", "http://node1.test/file", "")
		req.Host = "api.test"
		callThrough(over(base, policy.Unkeyed(), transport.WithToken("", new(issuer).fetch)), req)
		if want := []string{"t1", ""}; !slices.Equal(base.tokens(), want) {
			t.Errorf("sent %q, want %q", base.tokens(), want)
		}
	})
}

func TestATokenFollowsARedirectBelowALayerThatNamesTheHost(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		resolving := transport.WithCallLayers(func(next http.RoundTripper) http.RoundTripper {
			return baseFunc(func(req *http.Request) (*http.Response, error) {
				req = req.Clone(req.Context())
				req.URL.Host, req.Host = "real."+req.URL.Host, ""
				return next.RoundTrip(req)
			})
		})
		base := answering(reply(302, "Location", "/here"), reply(302, "Location", "http://cdn.test/"), reply(200))
		callThrough(over(base, policy.Unkeyed(), resolving, transport.WithToken("", new(issuer).fetch)), request(t.Context(), "GET", apiURL, ""))
		if want := []string{"t1", "t1", ""}; !slices.Equal(base.tokens(), want) {
			t.Errorf("sent %q, want %q", base.tokens(), want)
		}
	})
}

func TestAFetchThatIgnoresItsContextIsGivenUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var fetches atomic.Int32
		rt := over(answering(reply(200)), policy.Unkeyed(), transport.WithToken("", func(context.Context) (accessToken, error) {
			if fetches.Add(1) == 1 {
				<-t.Context().Done()
			}
			return accessToken{1, time.Now().Add(time.Hour)}, nil
		}))
		callThrough(rt, request(t.Context(), "POST", apiURL, "x")).want(t, policy.Transient, 0)
		time.Sleep(time.Second)
		callThrough(rt, request(t.Context(), "POST", apiURL, "x")).want(t, policy.Succeeded, 1)
	})
}

func TestRoutesWithOtherPoliciesCanShareAToken(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		base := answering(reply(200), reply(200))
		rt := over(base, policy.Unkeyed(), transport.WithToken("orders", new(issuer).fetch, "captures"), transport.WithRoutes(
			policy.Route{Name: "orders", Host: "shop.test"},
			policy.Route{Name: "captures", Host: "shop.test", PathPrefix: "/captures", Policy: policy.Keyed()},
		))
		for _, path := range []string{"/orders", "/captures"} {
			callThrough(rt, request(t.Context(), "POST", "https://shop.test"+path, "x"))
		}
		if !slices.Equal(base.tokens(), []string{"t1", "t1"}) {
			t.Errorf("sent %q", base.tokens())
		}
	})
}
