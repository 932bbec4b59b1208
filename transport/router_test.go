package transport_test

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/saferetry/saferetry/circuit"
	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport"
)

func TestARequestTakesTheClosestRoute(t *testing.T) {
	var took string
	rt := over(answering(reply(200)), policy.Unkeyed(),
		transport.WithObserver(func(_ context.Context, e transport.Event) { took = e.Downstream }),
		transport.WithRoutes(
			policy.Route{Name: "host", Host: "API.test"},
			policy.Route{Name: "port", Host: "api.test:8443"},
			policy.Route{Name: "prefix", Host: "api.test", PathPrefix: "/v1/pay/"},
			policy.Route{Name: "method", Host: "api.test", PathPrefix: "/v1/pay", Method: "post"},
			policy.Route{Name: "anywhere", PathPrefix: "/health"},
		))
	for line, want := range map[string]string{
		"GET https://api.test":                 "host",
		"GET https://Api.Test.:443/v1/payouts": "host",
		"GET https://api.test/health":          "host",
		"GET https://api.test:8443/v1/pay":     "port",
		"GET https://api.test/v1/pay/9?x=1":    "prefix",
		"POST https://api.test/v1/pay":         "method",
		"GET https://other.test/health/db":     "anywhere",
		"GET https://api.test.other.test":      "",
	} {
		method, url, _ := strings.Cut(line, " ")
		if callThrough(rt, request(t.Context(), method, url, "")); took != want {
			t.Errorf("%s took %q, want %q", line, took, want)
		}
	}
}

func TestAPathThatServersReadDifferentlyIsNotKeyed(t *testing.T) {
	rt := over(answering(reply(502)), briefly(policy.Unkeyed()), transport.WithRoutes(policy.Route{Name: "pay", PathPrefix: "/pay", Policy: briefly(policy.Keyed())}))
	for path, attempts := range map[string]int{"/pay/a%2Fb": 4, "/p%61y": 4, "/mail/..%2Fpay": 1, "/mail/../pay": 1, "/pay/../mail": 1, "/pay%2Fmail": 1, "//pay": 1} {
		if got := callThrough(rt, request(t.Context(), "POST", "http://api.test"+path, "x")); got.Attempts != attempts {
			t.Errorf("%s: %d attempts, want %d", path, got.Attempts, attempts)
		}
	}
}

func TestRoutesShareALimiterAndKeepTheirOwnBreaker(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		refunds := policy.Keyed()
		refunds.Rate.PerSecond = 2
		base := &flaky{fail: func(_ int64, req *http.Request) bool { return req.URL.Path == "/search" }}
		rt := over(base, policy.Unkeyed(), transport.WithRoutes(
			policy.Route{Name: "refunds", Host: "api.test", Policy: refunds},
			policy.Route{Name: "search", Host: "api.test", PathPrefix: "/search", Policy: touchy(), LimitsOf: "refunds"},
		))
		callThrough(rt, request(t.Context(), "GET", "http://api.test/search", ""))
		if got := callThrough(rt, request(t.Context(), "GET", "http://api.test/search", "")); !errors.Is(got.err, circuit.ErrOpen) {
			t.Errorf("the second search: %v", got.err)
		}
		refund, took := timedGet(t.Context(), rt)
		refund.want(t, policy.Succeeded, 1)
		if took != 500*time.Millisecond {
			t.Errorf("the refund waited %v for its token", took)
		}
	})
}

func TestAnUpdateKeepsTheState(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := briefly(policy.Unkeyed())
		p.Breaker.Failures, p.Breaker.FailingFor, p.Breaker.OpenFor = 4, 1, time.Hour
		p.Rate.PerSecond, p.Rate.Burst = 0.001, 10
		base := down()
		rt := over(base, policy.Unkeyed(), transport.WithRoutes(policy.Route{Name: "api", Host: "api.test", Policy: p}))
		timedGet(t.Context(), rt)
		before := rt.Snapshot()
		if s := before[0]; s.Breaker != circuit.Open || s.Budget != 97 || int(s.RateTokens) != 6 {
			t.Fatalf("snapshot: %+v", s)
		}

		p.Retry.MaxAttempts, p.Breaker.OpenFor = 2, time.Second
		if err := rt.Update(policy.Unkeyed(), policy.Route{Name: "api", Host: "api.test", Policy: p}); err != nil || !slices.Equal(rt.Snapshot(), before) {
			t.Fatalf("%v, and the snapshot is %+v", err, rt.Snapshot())
		}
		err := rt.Update(policy.Keyed(), policy.Route{Name: "api", Host: "https://api.test"})
		if err == nil || !strings.Contains(err.Error(), `policy "api": host is "https://api.test"`) || !slices.Equal(rt.Snapshot(), before) {
			t.Fatalf("%v, and the snapshot is %+v", err, rt.Snapshot())
		}

		time.Sleep(time.Second)
		base.fail = func(n int64, _ *http.Request) bool { return n > 5 }
		probe, _ := timedGet(t.Context(), rt)
		probe.want(t, policy.Succeeded, 1)
		next, _ := timedGet(t.Context(), rt)
		next.want(t, policy.Transient, 2)
	})
}

func TestAnUpdateCanTurnALimitOnAndOff(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		bulkhead, limited := policy.Unkeyed(), policy.Unkeyed()
		bulkhead.Bulkhead.MaxInFlight, limited.Rate.PerSecond, limited.Rate.Burst = 5, 1, 2
		rt := over(answering(reply(200)), bulkhead)
		for i, c := range []struct {
			p    policy.Policy
			want time.Duration
		}{{bulkhead, 0}, {limited, 2 * time.Second}, {policy.Unkeyed(), 0}} {
			if err := rt.Update(c.p); err != nil {
				t.Fatal(err)
			}
			began := time.Now()
			for range 4 {
				timedGet(t.Context(), rt)
			}
			if took := time.Since(began); took != c.want {
				t.Errorf("policy %d: four calls took %v, want %v", i, took, c.want)
			}
		}
	})
}

func TestCallsRunThroughUpdates(t *testing.T) {
	rt := over(answering(reply(200)), policy.Unkeyed())
	var all sync.WaitGroup
	for range 4 {
		all.Go(func() {
			for range 200 {
				callThrough(rt, request(t.Context(), "POST", apiURL, "x")).want(t, policy.Succeeded, 1)
			}
		})
	}
	for i := range 200 {
		p := policy.Policy{Rate: policy.Rate{PerSecond: float64(i%2) * 1e9, Burst: 100}, Bulkhead: policy.Bulkhead{MaxInFlight: i % 3, MaxQueue: 10}}
		if err := rt.Update(p, policy.Route{Name: []string{"a", "b"}[i/50%2], Host: "api.test", Policy: p}); err != nil {
			t.Error(err)
		}
		rt.Snapshot()
	}
	all.Wait()
}

func TestAnOperatorForcesABreaker(t *testing.T) {
	base := down()
	rt := over(base, touchy())
	state := func(force func() error) (circuit.State, int64) {
		before := base.requests.Load()
		if err := force(); err != nil {
			t.Fatal(err)
		}
		timedGet(t.Context(), rt)
		timedGet(t.Context(), rt)
		return rt.Snapshot()[0].Breaker, base.requests.Load() - before
	}
	if got, sent := state(func() error { return rt.ForceBreaker("", "API.test:80", true) }); got != circuit.ForcedOpen || sent != 0 {
		t.Errorf("%s, %d sent", got, sent)
	}
	if got, sent := state(func() error { return rt.ForceBreaker("", "api.test", false) }); got != circuit.ForcedClosed || sent != 2 {
		t.Errorf("%s, %d sent", got, sent)
	}
	if got, _ := state(func() error { return rt.ReleaseBreaker("", "api.test") }); got != circuit.Open {
		t.Errorf("after its release the breaker is %s", got)
	}
	if rt.ForceBreaker("payments", "api.test", true) == nil || rt.ForceBreaker("", "http://api.test", true) == nil {
		t.Error("an unknown downstream or a URL was taken")
	}
}

func TestForcingAHostCoversItsPortsAndNoOtherHost(t *testing.T) {
	rt := over(answering(reply(200)), policy.Unkeyed(), transport.WithRoutes(policy.Route{Name: "api", Host: "api.test"}))
	get := func() error { return callThrough(rt, request(t.Context(), "GET", "http://api.test:8080", "")).err }
	if err := errors.Join(get(), rt.ForceBreaker("api", "api.test", true)); err != nil || !errors.Is(get(), circuit.ErrOpen) {
		t.Errorf("%v; the next call: %v", err, get())
	}
	if err := errors.Join(rt.ReleaseBreaker("api", "api.test"), get()); err != nil {
		t.Error(err)
	}
	if err := rt.ForceBreaker("api", "apo.test", true); err == nil {
		t.Error("a misspelt host was taken")
	}
}
