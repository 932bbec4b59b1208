package transport_test

import (
	"net/http"
	"testing"

	"github.com/saferetry/saferetry/policy"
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
