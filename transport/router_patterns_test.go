package transport_test

import (
	"bytes"
	"context"
	"errors"
	"log"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/saferetry/saferetry/circuit"
	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport"
)

func TestEachHostOfAWildcardHasItsOwnLimitAndBreaker(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		shops := policy.Policy{Rate: policy.Rate{PerSecond: 1}}
		rt := over(answering(reply(200)), policy.Unkeyed(), transport.WithRoutes(policy.Route{Name: "shops", Host: "*.shops.test", Policy: shops}))
		get := func(host string) error { return callThrough(rt, request(t.Context(), "GET", "http://"+host, "")).err }

		began := time.Now()
		if err := errors.Join(get("a.shops.test"), get("b.shops.test"), get("a.shops.test")); err != nil || time.Since(began) != time.Second {
			t.Errorf("three calls to two shops took %v: %v", time.Since(began), err)
		}
		if err := errors.Join(rt.ForceBreaker("shops", "a.shops.test", true), get("b.shops.test")); err != nil || !errors.Is(get("a.shops.test"), circuit.ErrOpen) {
			t.Errorf("forcing one shop's breaker: %v", err)
		}
		if rt.ForceBreaker("shops", "shops.test", true) == nil || rt.ForceBreaker("shops", "*.shops.test", true) == nil {
			t.Error("a name that is not one of the wildcard's hosts was taken")
		}
	})
}

func TestAMisspeltRouteLoadsWithOneWarning(t *testing.T) {
	var logged bytes.Buffer
	defer log.SetOutput(log.Writer())
	log.SetOutput(&logged)

	misspelt := policy.Route{Name: "shops", Host: ".shops.test", PathPrefix: "/orders/:id"}
	rt := over(answering(reply(200)), policy.Unkeyed(), transport.WithRoutes(misspelt))
	if err := rt.Update(policy.Unkeyed(), misspelt); err != nil {
		t.Fatal(err)
	}
	if text := logged.String(); strings.Count(text, "*.shops.test") != 1 || strings.Count(text, "/orders/{id}") != 1 {
		t.Errorf("logged %s", text)
	}
}

func TestARouteCanSayThatItsPostsAreReads(t *testing.T) {
	search := transport.WithRoutes(policy.Route{Name: "search", PathPrefix: "/{index}/search", Reads: true, Policy: briefly(policy.Unkeyed())})
	for name, c := range map[string]struct {
		ctx      context.Context
		path     string
		first    *http.Response
		want     policy.Outcome
		attempts int
	}{
		"the endpoint":              {t.Context(), "/books/search", reply(502), policy.Succeeded, 2},
		"a path below it":           {t.Context(), "/books/search/saved", reply(502), policy.Unknown, 1},
		"a path that may not be it": {t.Context(), "/a%2Fb/search", reply(502), policy.Unknown, 1},
		"a declared write":          {transport.AsKeyed(t.Context(), false), "/books/search", reply(502), policy.Unknown, 1},
		"a read that is redirected": {t.Context(), "/books/search", reply(307, "Location", "/find"), policy.Succeeded, 3},
		"a write redirected to it":  {t.Context(), "/orders", reply(307, "Location", "/books/search"), policy.Unknown, 2},
	} {
		base := answering(c.first, reply(200))
		if c.first.StatusCode == http.StatusTemporaryRedirect {
			base = answering(c.first, reply(502), reply(200))
		}
		got := callThrough(over(base, briefly(policy.Unkeyed()), search), request(c.ctx, "POST", "http://api.test"+c.path, "x"))
		if got.Outcome != c.want || base.sent() != c.attempts || (got.Key == "") != (c.want == policy.Succeeded) {
			t.Errorf("%s: %v after %d attempts, with the key %q", name, got.Outcome, base.sent(), got.Key)
		}
	}
}

func TestManualRoutesWithPatterns(t *testing.T) {
	routes := transport.WithRoutes(
		policy.Route{Name: "shops", Host: "*.shops.example.com"},
		policy.Route{Name: "captures", Host: "*.shops.example.com", PathPrefix: "/orders/{id}/capture", Policy: policy.Keyed()},
	)
	search := policy.Route{Name: "search", Host: "search.example.com", PathPrefix: "/{index}/_search", Reads: true}

	for url, want := range map[string]policy.Outcome{
		"http://a.shops.example.com/orders/9/capture": policy.Succeeded,
		"http://a.shops.example.com/orders/9/refund":  policy.Unknown,
		"http://search.example.com/books/_search":     policy.Succeeded,
	} {
		synctest.Test(t, func(t *testing.T) {
			rt := over(answering(reply(502), reply(200)), policy.Unkeyed(), routes, transport.WithRoutes(search))
			if got := callThrough(rt, request(t.Context(), "POST", url, "x")); got.Outcome != want {
				t.Errorf("%s: %v, want %v", url, got.Outcome, want)
			}
		})
	}
}
