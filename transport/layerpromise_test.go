package transport_test

import (
	"context"
	"net/http"
	"testing"
	"time"

	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport"
	"github.com/saferetry/saferetry/transport/transporttest"
)

func withinAMinute(ctx context.Context) context.Context {
	return transport.Within(ctx, policy.Timeouts{Total: time.Minute})
}

func TestALayersOwnWriteInheritsNoPromiseFromTheCallAroundIt(t *testing.T) {
	asKeyed := func(ctx context.Context) context.Context { return transport.AsKeyed(ctx, true) }
	forTenant := func(ctx context.Context) context.Context { return transport.ForTenant(ctx, "acme") }
	for name, c := range map[string]struct {
		callers, layers func(context.Context) context.Context
		sends           int
	}{
		"a read, and Within":      {transport.AsRead, withinAMinute, 1},
		"a read, and ForTenant":   {transport.AsRead, forTenant, 1},
		"keyed, and Within":       {asKeyed, withinAMinute, 1},
		"the layer's own AsRead":  {transport.AsRead, func(ctx context.Context) context.Context { return withinAMinute(transport.AsRead(ctx)) }, 2},
		"the layer's own AsKeyed": {asKeyed, asKeyed, 2},
	} {
		meter := answering(reply(502), reply(200))
		own := over(meter, briefly(policy.Unkeyed()))
		rt := over(answering(reply(200)), policy.Unkeyed(), transport.WithAttemptLayers(func(next http.RoundTripper) http.RoundTripper {
			return baseFunc(func(req *http.Request) (*http.Response, error) {
				callThrough(own, request(c.layers(req.Context()), "POST", "http://meter.test/usage", "calls=1"))
				return next.RoundTrip(req)
			})
		}))
		callThrough(rt, request(c.callers(t.Context()), "POST", apiURL, "q=shoes"))
		if meter.sent() != c.sends {
			t.Errorf("%s: sent %d times, want %d", name, meter.sent(), c.sends)
		}
	}
}

func TestAReadThatALayerRebuildsWithOtherTimeoutsStaysARead(t *testing.T) {
	api := transporttest.NewServer(t, transporttest.Drop)
	p := briefly(policy.Unkeyed())
	p.RequireOperation = true
	rt := over(api.Base(), p, transport.WithAttemptLayers(func(next http.RoundTripper) http.RoundTripper {
		return baseFunc(func(req *http.Request) (*http.Response, error) {
			return next.RoundTrip(request(withinAMinute(req.Context()), "POST", req.URL.String(), "signed"))
		})
	}))
	callThrough(rt, request(transport.AsRead(t.Context()), "POST", api.URL+"/search", "q=shoes")).want(t, policy.Succeeded, 2)
}
