package transport_test

import (
	"net/http"
	"testing"
	"testing/synctest"

	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport"
	"github.com/saferetry/saferetry/transport/transporttest"
)

// retriesTo is a layer that changes each attempt but the first.
func retriesTo(change func(*http.Request)) transport.Option {
	return transport.WithAttemptLayers(func(next http.RoundTripper) http.RoundTripper {
		return baseFunc(func(req *http.Request) (*http.Response, error) {
			if transport.AttemptNumber(req.Context()) > 1 {
				req = req.Clone(req.Context())
				change(req)
			}
			return next.RoundTrip(req)
		})
	})
}

func TestAWriteInDoubtStaysWithinItsKeyStore(t *testing.T) {
	shared, us := policy.Keyed(), policy.Keyed()
	shared.Key.Store, us.Key.Store = "payments", "us"
	sharing := func(host string) policy.Route {
		return policy.Route{Name: "payments", Host: host, Policy: briefly(shared)}
	}
	inUS := policy.Route{Name: "us", Host: "b.test", Policy: briefly(us)}
	otherAddress := func(req *http.Request) { req.URL.Host = "b.test" }
	otherHost := func(req *http.Request) { req.Host, req.URL.Host = "b.test", "b.test" }
	for name, c := range map[string]struct {
		p      policy.Policy
		routes []policy.Route
		change func(*http.Request)
		sent   int
	}{
		"another host":            {policy.Keyed(), nil, otherHost, 1},
		"another port":            {policy.Keyed(), nil, func(req *http.Request) { req.Host, req.URL.Host = "", "api.test:81" }, 1},
		"another address only":    {policy.Keyed(), nil, func(req *http.Request) { req.URL.Host = "b.test" }, 2},
		"another spelling":        {policy.Keyed(), nil, func(req *http.Request) { req.Host = "API.test:80" }, 2},
		"a host that shares keys": {shared, nil, otherHost, 2},
		"one that has its own":    {shared, []policy.Route{{Name: "b", Host: "b.test", Policy: policy.Keyed()}}, otherHost, 1},
		"one with no route":       {policy.Unkeyed(), []policy.Route{sharing("api.test"), sharing("c.test")}, otherHost, 1},
		"one with no route, us":   {us, []policy.Route{sharing("api.test")}, otherHost, 1},
		"one with no route, ours": {shared, []policy.Route{sharing("api.test")}, otherHost, 2},
		"one whose route shares":  {policy.Unkeyed(), []policy.Route{sharing("api.test"), sharing("b.test")}, otherHost, 2},
		"an address of a route":   {policy.Unkeyed(), []policy.Route{sharing("api.test")}, otherAddress, 2},
		"an address that shares":  {policy.Unkeyed(), []policy.Route{sharing("api.test"), sharing("b.test")}, otherAddress, 2},
		"an address with a route": {shared, []policy.Route{{Name: "b", Host: "b.test", Policy: policy.Keyed()}}, otherAddress, 2},
		"an address in us":        {policy.Unkeyed(), []policy.Route{sharing("api.test"), inUS}, otherAddress, 1},
		"from no store to us":     {policy.Keyed(), []policy.Route{inUS}, otherAddress, 1},
	} {
		base := answering(reply(502), reply(201))
		got := callThrough(over(base, briefly(c.p), retriesTo(c.change), transport.WithRoutes(c.routes...)), request(t.Context(), "POST", apiURL, "x"))
		if want := map[int]policy.Outcome{1: policy.Unknown, 2: policy.Succeeded}[c.sent]; base.sent() != c.sent || got.Outcome != want {
			t.Errorf("%s: %d sent, %v", name, base.sent(), got.Err())
		}
	}
}

func TestALoopMayMoveToAnotherHostOnlyWhileNothingIsAtRisk(t *testing.T) {
	for first, want := range map[int]policy.Outcome{429: policy.Succeeded, 502: policy.Unknown, 201: policy.Unknown} {
		base := answering(reply(first), reply(201))
		rt := over(base, once(policy.Keyed()))
		ctx, _ := policy.Begin(t.Context(), "")
		callThrough(rt, request(ctx, "POST", "http://a.test/charges", "x"))
		got := callThrough(rt, request(ctx, "POST", "http://b.test/charges", "x"))
		if got.Outcome != want || (base.sent() == 2) != (want == policy.Succeeded) {
			t.Errorf("after a %d: %d sent, %v", first, base.sent(), got.Err())
		}
	}
}

func TestAnAttemptInFlightCountsAgainstARepeat(t *testing.T) {
	for name, policies := range map[string][2]policy.Policy{
		"sent unkeyed":                    {policy.Unkeyed(), policy.Keyed()},
		"with a key kept only on success": {policy.Mollie(), policy.Mollie()},
	} {
		synctest.Test(t, func(t *testing.T) {
			r := newRig(t, transporttest.Config{InMemory: true, IgnoreKeys: true, Plan: transporttest.Plan{Script: []transporttest.Fault{transporttest.ApplyThenHang}}}, once(policies[0]))
			ctx, _ := policy.Begin(t.Context(), "")
			done := make(chan ended)
			go func() { done <- r.post(ctx) }()
			synctest.Wait()
			_ = r.rt.Update(policies[1])
			r.post(ctx).wantRefused(t, "the write")
			if <-done; r.api.Applied() != 1 {
				t.Errorf("%s: applied %d times", name, r.api.Applied())
			}
		})
	}
}

func TestALayerCannotMoveAWriteInDoubtFromAnEndpointToAnotherKeyStore(t *testing.T) {
	us := briefly(policy.Keyed())
	us.Key.Store = "us"
	base := answering(reply(502), reply(201))
	rt := over(base, briefly(policy.Keyed()), retriesTo(func(req *http.Request) { req.URL.Host = "b.test" }),
		transport.WithRoutes(policy.Route{Name: "us", Host: "b.test", Policy: us}),
		transport.WithEndpoints("api.test", policy.Endpoint{Host: "eu1.test", KeyStore: "eu"}))
	callThrough(rt, request(t.Context(), "POST", apiURL, "x")).want(t, policy.Unknown, 1)
}
