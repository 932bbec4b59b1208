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
