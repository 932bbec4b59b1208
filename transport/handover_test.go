package transport_test

import (
	"context"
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

func TestAWriteThatALayerRebuildsWithoutItsKeyIsNotRepeated(t *testing.T) {
	for _, c := range []struct {
		stacked bool
		added   string
		fault   transporttest.Fault
	}{
		{false, "", transporttest.ApplyThenDrop},
		{true, "", transporttest.ApplyThenDrop},
		{false, "/signed", transporttest.ApplyThenDrop},
		{true, "/signed", transporttest.ApplyThenDrop},
		{false, "/signed", transporttest.ApplyThenStatus(502)},
	} {
		signing := func(next http.RoundTripper) http.RoundTripper {
			return baseFunc(func(req *http.Request) (*http.Response, error) {
				return next.RoundTrip(request(req.Context(), req.Method, req.URL.String()+c.added, "signed(charge)"))
			})
		}
		api := transporttest.NewServer(t, c.fault)
		rt := over(api.Base(), briefly(policy.Keyed()), transport.WithAttemptLayers(signing))
		if c.stacked {
			rt = over(signing(over(api.Base(), policy.Unkeyed())), briefly(policy.Keyed()))
		}
		ctx, _ := policy.Begin(t.Context(), "")
		for range 2 {
			callThrough(rt, request(ctx, "POST", api.URL, "charge")).want(t, policy.Unknown, 1)
		}
		if api.Applied() != 1 {
			t.Errorf("%+v: applied %d times", c, api.Applied())
		}
	}
}

func TestNoLookupIsAskedAboutAKeyThatALayerHasDropped(t *testing.T) {
	api := transporttest.NewServer(t, transporttest.ApplyThenDrop)
	signing := func(next http.RoundTripper) http.RoundTripper {
		return baseFunc(func(req *http.Request) (*http.Response, error) {
			return next.RoundTrip(request(req.Context(), req.Method, req.URL.String(), "signed(charge)"))
		})
	}
	byKey := func(_ context.Context, write *http.Request) (policy.Finding, *http.Response, error) {
		for _, arrival := range api.Arrivals() {
			if arrival.Applied && arrival.Key == write.Header.Get("Idempotency-Key") {
				return policy.Applied, nil, nil
			}
		}
		return policy.NotFound, nil, nil
	}
	p := briefly(policy.Keyed())
	p.Timeout.Settle = time.Millisecond
	rt := over(api.Base(), p, transport.WithAttemptLayers(signing), transport.WithLookup("", byKey))
	callThrough(rt, request(t.Context(), "POST", api.URL, "charge")).want(t, policy.Unknown, 1)
	if api.Applied() != 1 {
		t.Errorf("applied %d times", api.Applied())
	}
}
