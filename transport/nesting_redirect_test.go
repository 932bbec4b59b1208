package transport_test

import (
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport"
)

func TestAnInnerWriteThatWasRedirectedIsNotRepeatedByALoop(t *testing.T) {
	for _, status := range []int{http.StatusTemporaryRedirect, http.StatusPermanentRedirect} {
		var charges atomic.Int32
		mux := http.NewServeMux()
		mux.Handle("/charges", http.RedirectHandler("/charges/", status))
		mux.HandleFunc("/charges/", func(http.ResponseWriter, *http.Request) { charges.Add(1) })
		server := httptest.NewServer(mux)
		t.Cleanup(server.Close)
		client := &http.Client{Transport: transport.MustNew(policy.Keyed())}

		outer, _ := policy.Begin(t.Context(), "")
		for range 2 {
			ctx, _ := policy.Begin(outer, "")
			exchangeWith(client, request(ctx, "POST", server.URL+"/charges", "x"))
		}
		if charges.Load() != 1 {
			t.Errorf("after a %d: %d charges, want 1", status, charges.Load())
		}
	}
}

// sendingAgain is a wrapper that repeats a request once after a failure, as with a new token.
func sendingAgain(next http.RoundTripper) http.RoundTripper {
	return baseFunc(func(req *http.Request) (*http.Response, error) {
		resp, err := next.RoundTrip(req)
		if err == nil && resp.StatusCode < 400 {
			return resp, nil
		}
		if err == nil {
			_ = resp.Body.Close()
		}
		again := req.Clone(req.Context())
		again.Body, _ = req.GetBody()
		return next.RoundTrip(again)
	})
}

func TestAnInnerWriteWhoseHopWasSentAgainIsNotRepeatedByALoop(t *testing.T) {
	for name, c := range map[string]struct {
		failures int           // of the hop, before it is applied
		status   int           // of those failures; 0 for a dial that fails
		after    time.Duration // when the loop makes its second try
		body     string        // of that try
		want     int32
	}{
		"after a 401":              {1, 401, time.Minute, "x", 1},
		"after a failed dial":      {1, 0, time.Minute, "x", 1},
		"while it is in flight":    {1, 401, 1500 * time.Millisecond, "x", 1},
		"unless it failed again":   {2, 401, time.Minute, "x", 1},
		"and another write leaves": {1, 401, time.Minute, "y", 2},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var hops, charges atomic.Int32
				rt := sendingAgain(over(baseFunc(func(req *http.Request) (*http.Response, error) {
					if req.URL.Path == "/charges" {
						return reply(http.StatusPermanentRedirect, "Location", "/charges/"), nil
					}
					time.Sleep(time.Second)
					switch {
					case int(hops.Add(1)) > c.failures:
						charges.Add(1)
						return reply(200), nil
					case c.status == 0:
						return nil, policy.Mark(io.ErrClosedPipe, policy.Transient)
					}
					return reply(c.status), nil
				}), once(policy.Keyed())))
				charge := func(job context.Context, body string) {
					ctx, _ := policy.Begin(job, "")
					callThrough(rt, request(ctx, http.MethodPost, apiURL, body))
				}

				job, _ := policy.Begin(t.Context(), "")
				go charge(job, "x")
				time.Sleep(c.after)
				charge(job, c.body)
				time.Sleep(time.Minute)
				if charges.Load() != c.want {
					t.Errorf("%d charges, want %d", charges.Load(), c.want)
				}
			})
		})
	}
}
