package transport_test

import (
	"net/http"
	"testing"

	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport"
)

func TestA303ThatOnlyMovesToHTTPSIsNoSuccess(t *testing.T) {
	for _, c := range []struct {
		url, location string
		want          policy.Outcome
	}{
		{"http://api.test/orders", "https://api.test/orders", policy.Unknown},
		{"http://api.test", "https://api.test/", policy.Unknown},
		{"http://api.test/orders", "https://api.test/orders/9", policy.Succeeded},
		{"https://api.test/orders", "http://api.test/orders", policy.Succeeded}, // an origin behind a TLS proxy
		{"http://api.test/orders", "/orders", policy.Succeeded},
	} {
		rt := over(answering(to(http.StatusSeeOther, c.location), reply(200)), policy.Keyed())
		if got := callThrough(rt, request(t.Context(), "POST", c.url, "x")); got.Outcome != c.want {
			t.Errorf("%s to %s: got %v, want %v", c.url, c.location, got.Outcome, c.want)
		}
	}
}

func TestA303ThatMovesALayersPathToHTTPSIsNoSuccess(t *testing.T) {
	versioning := func(next http.RoundTripper) http.RoundTripper {
		return baseFunc(func(req *http.Request) (*http.Response, error) {
			req = req.Clone(req.Context())
			req.URL.Path = "/v1" + req.URL.Path
			return next.RoundTrip(req)
		})
	}
	base := answering(to(http.StatusSeeOther, "https://api.test/v1/orders"), reply(200))
	rt := over(base, policy.Keyed(), transport.WithCallLayers(versioning))
	callThrough(rt, request(t.Context(), "POST", "http://api.test/orders", "x")).want(t, policy.Unknown, 1)
}
