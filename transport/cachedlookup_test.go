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

// behindCache returns a chain whose lookup reads once and then answers from a cache. It
// counts the writes in sent.
func behindCache(sent *int) http.RoundTripper {
	cached := false
	base := baseFunc(func(req *http.Request) (*http.Response, error) {
		if req.Method == http.MethodGet {
			return answering(reply(404)).RoundTrip(req)
		}
		*sent++ // each lands a second later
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
	return rt
}

// The first question comes before the write has landed, and the cache keeps its 404.
func TestACacheAroundTheChainCannotProveAWriteAbsent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		sent := 0
		rt := behindCache(&sent)
		callThrough(rt, request(t.Context(), http.MethodPost, apiURL, "x")).want(t, policy.Unknown, 1)
		if sent != 1 {
			t.Errorf("applied %d times", sent)
		}
	})
}

func TestALookupsReadsPassACacheBelowTheChain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var sent []time.Time
		cached := 0
		base := baseFunc(func(req *http.Request) (*http.Response, error) {
			if req.Method != http.MethodGet {
				sent = append(sent, time.Now())
				return answering(reply(504)).RoundTrip(req)
			}
			if cached == 0 || req.Header.Get("Cache-Control") == "no-cache" {
				if cached = 404; time.Since(sent[0]) > time.Second { // the write has landed
					cached = 200
				}
			}
			return answering(reply(cached)).RoundTrip(req)
		})
		var rt http.RoundTripper
		p := policy.Unkeyed()
		p.Timeout.Settle = 5 * time.Second
		rt = over(base, p, transport.WithLookup("", func(ctx context.Context, _ *http.Request) (policy.Finding, *http.Response, error) {
			resp, err := rt.RoundTrip(request(ctx, http.MethodGet, apiURL, ""))
			if err == nil && resp.StatusCode == http.StatusOK {
				return policy.Applied, resp, nil
			}
			return policy.NotFound, resp, err
		}))
		callThrough(rt, request(t.Context(), http.MethodPost, apiURL, "x")).want(t, policy.Succeeded, 1)
		if len(sent) != 1 {
			t.Errorf("applied %d times", len(sent))
		}
	})
}

func TestACacheFilledByAnEarlierCallCannotProveAWriteAbsent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		sent := 0
		rt := behindCache(&sent)
		ctx, op := policy.Begin(t.Context(), "")
		for range 2 {
			callThrough(rt, request(ctx, http.MethodPost, apiURL, "x"))
		}
		if got := op.Report(nil).Outcome; sent != 1 || got != policy.Unknown {
			t.Errorf("applied %d times and %v, want once and unknown", sent, got)
		}
	})
}

// An earlier process's request lands just after the first question.
func TestACacheFilledByAnEarlierDoCannotProveAWriteAbsent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		applied, cached := 1, false
		rt := over(baseFunc(func(req *http.Request) (*http.Response, error) {
			if req.Method == http.MethodGet {
				return answering(reply(404)).RoundTrip(req)
			}
			applied++
			return answering(reply(201)).RoundTrip(req)
		}), policy.Unkeyed())
		charge := func(ctx context.Context) (int, error) {
			return 0, callThrough(rt, request(ctx, http.MethodPost, apiURL, "x")).Err()
		}
		lookup := policy.Lookup(func(ctx context.Context) (policy.Finding, int, error) {
			if !cached {
				cached = true
				callThrough(rt, request(ctx, http.MethodGet, apiURL, ""))
			}
			return policy.NotFound, 0, nil
		})
		p := policy.Unkeyed()
		p.Timeout.Settle = 5 * time.Second
		ctx, _ := policy.Resume(t.Context(), "charge-9")
		for range 2 {
			if _, err := policy.Do(ctx, p, charge, lookup); applied != 1 || policy.OutcomeOf(err) != policy.Unknown {
				t.Errorf("applied %d times with %v, want once and unknown", applied, err)
			}
		}
	})
}
