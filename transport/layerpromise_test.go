package transport_test

import (
	"context"
	"errors"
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

func TestALayerCanSayThatTheDownstreamIgnoresKeys(t *testing.T) {
	denying := func(next http.RoundTripper) http.RoundTripper {
		return baseFunc(func(req *http.Request) (*http.Response, error) {
			return next.RoundTrip(req.Clone(transport.AsKeyed(req.Context(), false)))
		})
	}
	p := briefly(policy.Keyed())
	for name, build := range map[string]func(http.RoundTripper) http.RoundTripper{
		"call layer": func(base http.RoundTripper) http.RoundTripper {
			return over(base, p, transport.WithCallLayers(denying))
		},
		"attempt layer": func(base http.RoundTripper) http.RoundTripper {
			return over(base, p, transport.WithAttemptLayers(denying))
		},
		"stacked": func(base http.RoundTripper) http.RoundTripper { return over(denying(over(base, p)), p) },
		"Chain": func(base http.RoundTripper) http.RoundTripper {
			return transport.Chain(base, transport.Key(p), denying, transport.Retry(p))
		},
	} {
		for _, ctx := range []context.Context{t.Context(), transport.AsKeyed(t.Context(), true)} {
			script := []transporttest.Fault{transporttest.Refuse(429), transporttest.ApplyThenDrop}
			api := transporttest.Config{IgnoreKeys: true, Plan: transporttest.Plan{Script: script}}.NewServer(t)
			got := callThrough(build(api.Base()), request(ctx, "POST", api.URL+"/emails", "to=ann"))
			if got.Outcome != policy.Unknown || api.Applied() != 1 {
				t.Errorf("%s: %v, applied %d times", name, got.Outcome, api.Applied())
			}
		}
	}
}

func TestALayersWriteToTheURLOfAReadIsSentOnceUnderItsOwnBegin(t *testing.T) {
	api := transporttest.Config{IgnoreKeys: true, Plan: transporttest.Plan{Script: []transporttest.Fault{transporttest.ApplyThenDrop}}}.NewServer(t)
	rt := over(api.Base(), briefly(policy.Unkeyed()), transport.WithCallLayers(func(next http.RoundTripper) http.RoundTripper {
		return baseFunc(func(req *http.Request) (*http.Response, error) {
			own, _ := policy.Begin(req.Context(), "")
			callThrough(next, request(own, "POST", req.URL.String(), "mutation")).want(t, policy.Unknown, 1)
			return next.RoundTrip(req)
		})
	}))
	callThrough(rt, request(transport.AsRead(t.Context()), "POST", api.URL+"/graphql", "query")).want(t, policy.Succeeded, 1)
}

func TestALayersDoDoesNotRepeatItsOwnWriteUnderANewKey(t *testing.T) {
	for place, with := range layerOptions {
		for name, c := range map[string]struct {
			fault transporttest.Fault
			marks policy.Outcome
			runs  int
		}{
			"the answer is lost":    {transporttest.ApplyThenDrop, policy.Unknown, 1},
			"the loss is misjudged": {transporttest.ApplyThenDrop, policy.Transient, 1},
			"a proxy answers 502":   {transporttest.ApplyThenStatus(502), policy.Unknown, 1},
			"the answer is misread": {runs: 1},
			"it is refused":         {transporttest.Refuse(429), policy.Transient, 2},
		} {
			once := policy.Keyed()
			once.Retry.MaxAttempts = 1
			log := transporttest.Config{Plan: transporttest.Plan{Script: []transporttest.Fault{c.fault}}}.NewServer(t)
			logger, runs := over(log.Base(), once), 0
			logging := func(next http.RoundTripper) http.RoundTripper {
				return baseFunc(func(req *http.Request) (*http.Response, error) {
					_, _ = policy.Do(req.Context(), briefly(policy.Keyed()), func(ctx context.Context) (int, error) {
						callThrough(logger, request(ctx, "POST", log.URL+"/entries", "charging"))
						if runs++; runs == 1 {
							return 0, policy.Mark(errors.New("no entry"), c.marks)
						}
						return 0, nil
					})
					return next.RoundTrip(req)
				})
			}
			ctx, _ := policy.Begin(t.Context(), "")
			callThrough(over(answering(reply(201)), policy.Keyed(), with(logging)), request(ctx, "POST", apiURL, "amount=5"))
			if runs != c.runs || log.Applied() != 1 {
				t.Errorf("%s, %s: %d runs, applied %d times", place, name, runs, log.Applied())
			}
		}
	}
}
