package transport_test

import (
	"context"
	"errors"
	"net"
	"net/http"
	"testing"

	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport"
	"github.com/saferetry/saferetry/transport/transporttest"
)

// busyLayers each do something of their own, beside passing a write on.
var busyLayers = map[string]transport.Layer{
	"a Begin": func(next http.RoundTripper) http.RoundTripper {
		return baseFunc(func(req *http.Request) (*http.Response, error) {
			ctx, _ := policy.Begin(req.Context(), "")
			return next.RoundTrip(req.WithContext(ctx))
		})
	},
	"a Begin on a new context": func(next http.RoundTripper) http.RoundTripper {
		return baseFunc(func(req *http.Request) (*http.Response, error) {
			ctx, _ := policy.Begin(context.Background(), "")
			return next.RoundTrip(req.WithContext(ctx))
		})
	},
	"a Do": func(next http.RoundTripper) http.RoundTripper {
		return baseFunc(func(req *http.Request) (*http.Response, error) {
			resp, err := policy.Do(req.Context(), briefly(policy.Keyed()), func(ctx context.Context) (*http.Response, error) {
				return next.RoundTrip(req.WithContext(ctx))
			})
			if resp != nil {
				return resp, nil
			}
			return nil, err
		})
	},
	"a write to a log that is down": func(next http.RoundTripper) http.RoundTripper {
		log := over(answering(reply(502)), policy.Unkeyed())
		return baseFunc(func(req *http.Request) (*http.Response, error) {
			defer callThrough(log, request(req.Context(), "POST", "http://log.test/lines", "charged"))
			return next.RoundTrip(req)
		})
	},
}

// chargeAgainIfClean sends a charge, and sends it anew after a failure that looks clean.
func chargeAgainIfClean(ctx context.Context, rt http.RoundTripper, url string) {
	got := callThrough(rt, request(ctx, "POST", url, "charge"))
	if dial, ok := errors.AsType[*net.OpError](got.err); ok && dial.Op == "dial" || got.err == nil && got.Status/100 == 4 {
		callThrough(rt, request(ctx, "POST", url, "charge"))
	}
}

func TestACleanFailureAfterDoubtIsHiddenWhateverElseALayerDoes(t *testing.T) {
	p := briefly(policy.Keyed())
	p.Retry.MaxAttempts = 2
	for name, layer := range busyLayers {
		for place, with := range layerOptions {
			for _, retry := range []transporttest.Fault{transporttest.Refuse(401), transporttest.Refuse(429), transporttest.FailToConnect} {
				api := transporttest.NewServer(t)
				faults, err := transporttest.NewInjector(api.Base(), transporttest.Plan{Script: []transporttest.Fault{transporttest.ApplyThenStatus(502), retry}})
				if err != nil {
					t.Fatal(err)
				}
				chargeAgainIfClean(t.Context(), over(faults, p, with(layer)), api.URL)
				if api.Applied() != 1 {
					t.Errorf("%s with %s, %v: %d applied", place, name, retry, api.Applied())
				}
			}
		}
	}
}

func TestAFirstRejectionIsReturnedWhateverElseALayerDoes(t *testing.T) {
	for name, layer := range busyLayers {
		for place, with := range layerOptions {
			api := transporttest.NewServer(t, transporttest.Refuse(401))
			chargeAgainIfClean(t.Context(), over(api.Base(), briefly(policy.Unkeyed()), with(layer)), api.URL)
			if api.Applied() != 1 {
				t.Errorf("%s with %s: %d applied", place, name, api.Applied())
			}
		}
	}
}
