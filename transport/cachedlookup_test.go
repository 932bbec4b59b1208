package transport_test

import (
	"context"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport"
)

// The first question comes before the write has landed, and the cache keeps its 404.
func TestACacheAroundTheChainCannotProveAWriteAbsent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		sent, cached := 0, false
		base := baseFunc(func(req *http.Request) (*http.Response, error) {
			if req.Method == http.MethodGet {
				return answering(reply(404)).RoundTrip(req)
			}
			sent++ // each lands a second later
			return answering(reply(504)).RoundTrip(req)
		})
		var rt http.RoundTripper
		p := policy.Unkeyed()
		p.Timeout.Settle = 5 * time.Second
		rt = over(base, p, transport.WithLookup("", func(ctx context.Context, _ *http.Request) (policy.Finding, *http.Response, error) {
			if cached {
				return policy.NotFound, nil, nil
			}
			cached = true
			resp, err := rt.RoundTrip(request(ctx, http.MethodGet, apiURL, ""))
			return policy.NotFound, resp, err
		}))
		callThrough(rt, request(t.Context(), http.MethodPost, apiURL, "x")).want(t, policy.Unknown, 1)
		if sent != 1 {
			t.Errorf("applied %d times", sent)
		}
	})
}
