package transport_test

import (
	"context"
	"fmt"
	"net/http"
	"testing"
	"time"

	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport"
	"github.com/saferetry/saferetry/transport/transporttest"
)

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

func TestARebuiltWriteIsKnownByTheResultThatItsLayerReturns(t *testing.T) {
	for _, fault := range []transporttest.Fault{transporttest.ApplyThenDrop, transporttest.ApplyThenStatus(502)} {
		for _, c := range []struct{ dropsContext, keepsKey bool }{{false, false}, {true, false}, {true, true}} {
			signing := func(next http.RoundTripper) http.RoundTripper {
				return baseFunc(func(req *http.Request) (*http.Response, error) {
					signed := request(req.Context(), req.Method, req.URL.String()+"/signed", "signed(charge)")
					if c.dropsContext {
						signed = signed.WithContext(t.Context())
					}
					if c.keepsKey {
						signed.Header = req.Header.Clone()
					}
					resp, err := next.RoundTrip(signed)
					if err != nil {
						return nil, fmt.Errorf("signing: %w", err)
					}
					return resp, nil
				})
			}
			api := transporttest.NewServer(t, fault)
			rt := over(api.Base(), briefly(policy.Keyed()), transport.WithAttemptLayers(signing))
			got := callThrough(rt, request(t.Context(), "POST", api.URL, "charge"))
			if api.Applied() != 1 || (got.Outcome == policy.Succeeded) != c.keepsKey {
				t.Errorf("%v, %+v: %v, applied %d times", fault, c, got.Outcome, api.Applied())
			}
		}
	}
}

func TestARedirectAfterDoubtIsNoSuccessAboveALayerThatDropsTheContext(t *testing.T) {
	below := over(answering(reply(502), reply(303, "Location", "/login"), reply(200)), briefly(policy.Keyed()))
	rt := over(baseFunc(func(req *http.Request) (*http.Response, error) {
		return below.RoundTrip(req.Clone(t.Context()))
	}), briefly(policy.Keyed()))
	if got := callThrough(rt, request(t.Context(), "POST", apiURL, "x")); got.Outcome != policy.Unknown {
		t.Errorf("got %v, want unknown", got.Outcome)
	}
}

func TestALayerThatResumesOnItsOwnContextKeepsThatDoubt(t *testing.T) {
	below := over(answering(reply(401)), once(policy.Keyed()))
	rt := over(baseFunc(func(req *http.Request) (*http.Response, error) {
		ctx, _ := policy.Resume(t.Context(), "pay-9")
		return below.RoundTrip(req.Clone(ctx))
	}), once(policy.Keyed()))
	req := request(t.Context(), "POST", apiURL, "x")
	req.Header.Set("Idempotency-Key", "pay-9")
	callThrough(rt, req).want(t, policy.Unknown, 1)
}

func TestAWriteThatALayerRebuildsAfterA401IsNeitherRejectedNorRepeated(t *testing.T) {
	for _, keepsContext := range []bool{true, false} {
		for _, second := range []transporttest.Fault{transporttest.Succeed, transporttest.ApplyThenDrop} {
			refreshing := func(next http.RoundTripper) http.RoundTripper {
				return baseFunc(func(req *http.Request) (*http.Response, error) {
					resp, err := next.RoundTrip(req)
					if err != nil || resp.StatusCode != http.StatusUnauthorized {
						return resp, err
					}
					_ = resp.Body.Close()
					ctx := req.Context()
					if !keepsContext {
						ctx = t.Context()
					}
					return next.RoundTrip(request(ctx, req.Method, req.URL.String(), "charge&token=new"))
				})
			}
			api := transporttest.NewServer(t, transporttest.Refuse(401), second)
			rt := over(api.Base(), briefly(policy.Keyed()), transport.WithAttemptLayers(refreshing))
			ctx, op := policy.Begin(t.Context(), "")
			for range 2 {
				callThrough(rt, request(ctx, "POST", api.URL, "charge"))
				if got := op.Report(nil).Outcome; got != policy.Unknown || api.Applied() != 1 {
					t.Errorf("context kept: %t, then %v: %v with %d applied", keepsContext, second, got, api.Applied())
				}
			}
		}
	}
}

func TestAShadowRequestBuiltAnewDoesNotMakeADeclineASuccess(t *testing.T) {
	shadowing := func(next http.RoundTripper) http.RoundTripper {
		return baseFunc(func(req *http.Request) (*http.Response, error) {
			resp, err := next.RoundTrip(req)
			callThrough(next, request(req.Context(), req.Method, req.URL.String(), "charge"))
			return resp, err
		})
	}
	rt := over(answering(reply(402), reply(200)), policy.Keyed(), transport.WithAttemptLayers(shadowing))
	if got := transport.ReportOf(rt.RoundTrip(request(t.Context(), "POST", apiURL, "charge"))).Outcome; got == policy.Succeeded {
		t.Errorf("got %v", got)
	}
}

func TestTheSameRequestThatALayerBuildsAnewIsTheWrite(t *testing.T) {
	type script = []transporttest.Fault
	for place, with := range layerOptions {
		for name, c := range map[string]struct {
			p      policy.Policy
			script script
		}{
			"after a lost answer":           {policy.Unkeyed(), script{transporttest.ApplyThenDrop}},
			"after a 502":                   {policy.Keyed(), script{transporttest.ApplyThenStatus(502)}},
			"after a 401":                   {policy.Keyed(), script{transporttest.Refuse(401)}},
			"after a lost answer and a 401": {policy.Keyed(), script{transporttest.ApplyThenDrop, transporttest.Refuse(401)}},
			"and its own answer is lost":    {policy.Keyed(), script{transporttest.Refuse(401), transporttest.ApplyThenDrop}},
		} {
			var api *transporttest.Server
			byKey := func(_ context.Context, write *http.Request) (policy.Finding, *http.Response, error) {
				for _, arrival := range api.Arrivals() {
					if arrival.Applied && arrival.Key != "" && arrival.Key == write.Header.Get("Idempotency-Key") {
						return policy.Applied, nil, nil
					}
				}
				return policy.NotFound, nil, nil
			}
			p := briefly(c.p)
			p.Timeout.Settle = time.Millisecond
			for _, lookup := range []transport.Option{transport.WithRoutes(), transport.WithLookup("", byKey)} {
				api = transporttest.NewServer(t, c.script...)
				rt := over(api.Base(), p, with(rebuildingAfterFailure), lookup)
				ctx, op := policy.Begin(t.Context(), "")
				for range 2 {
					callThrough(rt, request(ctx, "POST", api.URL, "charge"))
					if got := op.Report(nil).Outcome; got == policy.Transient || got == policy.Permanent || api.Applied() != 1 {
						t.Errorf("%s, %s: %v with %d applied", place, name, got, api.Applied())
					}
				}
			}
		}
	}
}

func TestALayersOwnBeginDoesNotSpoilAFirstSeeOther(t *testing.T) {
	beginning := func(next http.RoundTripper) http.RoundTripper {
		return baseFunc(func(req *http.Request) (*http.Response, error) {
			ctx, _ := policy.Begin(req.Context(), "")
			return next.RoundTrip(req.WithContext(ctx))
		})
	}
	rt := over(answering(reply(303, "Location", "/receipt"), reply(200)), policy.Keyed(), transport.WithCallLayers(beginning))
	ctx, op := policy.Begin(t.Context(), "")
	callThrough(rt, request(ctx, "POST", apiURL, "x"))
	wantOutcome(t, op, nil, policy.Succeeded)
}
