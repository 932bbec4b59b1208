package transport_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport"
	"github.com/saferetry/saferetry/transport/transporttest"
)

func TestARepeatThatALayerLeavesWaitingIsInDoubt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		leaving := func(next http.RoundTripper) http.RoundTripper {
			return baseFunc(func(req *http.Request) (*http.Response, error) {
				resp, err := next.RoundTrip(req)
				go callThrough(next, req.WithContext(context.WithoutCancel(req.Context())))
				synctest.Wait() // the repeat waits for the limiter
				return resp, err
			})
		}
		p := once(policy.Unkeyed())
		p.Rate.PerSecond = 1
		base := answering(reply(429), reply(201))
		callThrough(over(base, p, transport.WithCallLayers(leaving)), request(t.Context(), "POST", apiURL, "")).want(t, policy.Unknown, 1)
		if time.Sleep(time.Minute); base.sent() != 1 {
			t.Errorf("%d sent", base.sent())
		}
	})
}

func TestALayersOwnUnansweredWriteMayHaveBeenTheCalls(t *testing.T) {
	mirror := over(answering(reply(502)), policy.Unkeyed())
	mirroring := func(next http.RoundTripper) http.RoundTripper {
		return baseFunc(func(req *http.Request) (*http.Response, error) {
			callThrough(mirror, request(req.Context(), "POST", "http://mirror.test", "x"))
			return next.RoundTrip(req)
		})
	}
	rt := over(answering(reply(402)), policy.Unkeyed(), transport.WithAttemptLayers(mirroring))
	callThrough(rt, request(t.Context(), "POST", apiURL, "x")).want(t, policy.Unknown, 1)
}

func TestAWriteIsRetriedAfterALayersOwnRequestHasFailed(t *testing.T) {
	for name, aside := range map[string]func(context.Context, http.RoundTripper, string) error{
		"a read": func(ctx context.Context, next http.RoundTripper, url string) error {
			_, err := next.RoundTrip(request(transport.AsRead(ctx), "POST", url, "token"))
			return err
		},
		"through a client": func(ctx context.Context, next http.RoundTripper, url string) error {
			return callThrough(next, request(ctx, "POST", url, "token")).err
		},
		"an operation of its own": func(ctx context.Context, next http.RoundTripper, url string) error {
			ctx, _ = policy.Begin(ctx, "")
			_, err := next.RoundTrip(request(ctx, "POST", url, "audit"))
			return err
		},
		"a function": func(_ context.Context, _ http.RoundTripper, _ string) error {
			_, err := policy.Do(t.Context(), briefly(policy.Idempotent()), func(context.Context) (int, error) { return 0, io.EOF })
			return err
		},
	} {
		api, other := transporttest.NewServer(t), transporttest.NewServer(t, transporttest.Drop)
		layer := func(next http.RoundTripper) http.RoundTripper {
			return baseFunc(func(req *http.Request) (*http.Response, error) {
				if transport.AttemptNumber(req.Context()) == 1 {
					return nil, fmt.Errorf("preparing: %w", aside(req.Context(), next, other.URL))
				}
				return next.RoundTrip(req)
			})
		}
		rt := over(api.Base(), briefly(policy.Keyed()), transport.WithAttemptLayers(layer))
		if got := callThrough(rt, request(t.Context(), "POST", api.URL, "charge")); got.Outcome != policy.Succeeded || api.Applied() != 1 {
			t.Errorf("%s: applied %d times: %v", name, api.Applied(), got.Err())
		}
	}
}

// rebuildingAfterFailure passes a write on, and after a failure sends a new request with the same bytes.
func rebuildingAfterFailure(next http.RoundTripper) http.RoundTripper {
	return baseFunc(func(req *http.Request) (*http.Response, error) {
		resp, err := next.RoundTrip(req)
		if err == nil && resp.StatusCode < 400 {
			return resp, nil
		}
		if err == nil {
			_ = resp.Body.Close()
		}
		if resp, err = next.RoundTrip(request(req.Context(), req.Method, req.URL.String(), "charge")); err == nil {
			resp.Request = req
		}
		return resp, err
	})
}
