package transport_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/saferetry/saferetry/circuit"
	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport"
	"github.com/saferetry/saferetry/transport/transporttest"
)

func TestWhatAnEndpointIsSent(t *testing.T) {
	for _, c := range []struct {
		endpoint        policy.Endpoint
		url, host, want string
	}{
		{policy.Endpoint{Host: "EU1.pay.test:443"}, "https://Pay.test/a?b=c", "", "https://eu1.pay.test:443/a?b=c eu1.pay.test:443"},
		{policy.Endpoint{Host: "eu1.pay.test"}, "https://pay.test:8443/a", "", "https://eu1.pay.test:8443/a eu1.pay.test:8443"},
		{policy.Endpoint{Host: "[::1]:81", KeepHost: true}, "http://pay.test/a", "", "http://[::1]:81/a pay.test"},
		{policy.Endpoint{Host: "eu1.pay.test"}, "http://pay.test/a", "shop.test", "http://eu1.pay.test/a shop.test"},
		{policy.Endpoint{Host: "eu1.pay.test"}, "http://mail.test/a", "", "http://mail.test/a mail.test"},
	} {
		base := answering(reply(200))
		req := request(t.Context(), http.MethodPost, c.url, "amount=5")
		if req.Header.Set("Authorization", "Bearer t"); c.host != "" {
			req.Host = c.host
		}
		resp, err := over(base, policy.Keyed(), payAt(c.endpoint)).RoundTrip(req)
		if err != nil {
			t.Fatal(err)
		}
		resp.Body.Close()
		sent := base.requests[0]
		if got := sent.URL.String() + " " + sent.Host; got != c.want || sent.Header.Get("Authorization") != "Bearer t" {
			t.Errorf("sent %s with %v, want %s", got, sent.Header, c.want)
		}
		if req.URL.String() != c.url || resp.Request.URL.String() != c.url {
			t.Errorf("the caller sees %s and %s, want %s", req.URL, resp.Request.URL, c.url)
		}
	}
}

func TestABadCertificateOrAClosedPortFailsOver(t *testing.T) {
	created := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusCreated) })
	good, closed := httptest.NewUnstartedServer(created), httptest.NewServer(created)
	good.Config.ErrorLog = log.New(io.Discard, "", 0)
	good.StartTLS()
	defer good.Close()
	closed.Close()
	address := good.Listener.Addr().String()
	wrongName := strings.Replace(address, "127.0.0.1", "localhost", 1) // the certificate is for the address

	for _, bad := range []string{wrongName, closed.Listener.Addr().String()} {
		rt := over(good.Client().Transport, policy.Unkeyed(), payAt(policy.Endpoint{Host: bad}, policy.Endpoint{Host: address, Standby: true}))
		for _, attempts := range []int{2, 2, 1} {
			callThrough(rt, request(t.Context(), http.MethodPost, "https://pay.test/charges", "amount=5")).want(t, policy.Succeeded, attempts)
		}
	}
	rt := over(good.Client().Transport, policy.Unkeyed(), payAt(policy.Endpoint{Host: wrongName}))
	callThrough(rt, request(t.Context(), http.MethodPost, "https://pay.test/charges", "amount=5")).want(t, policy.Permanent, 1)
}

func TestARetryWaitsOnlyWhenAnotherEndpointWouldNotHelp(t *testing.T) {
	p := policy.Keyed()
	p.Retry.Backoff = policy.Fixed(time.Second)
	for name, c := range map[string]struct {
		first, second transporttest.Fault
		visits        string
		took          time.Duration
	}{
		"one is down":           {transporttest.Refuse(503), transporttest.Succeed, "eu1 eu2", 0},
		"one asks for a rest":   {transporttest.Refuse(503).WithRetryAfter(time.Hour), transporttest.Succeed, "eu1 eu2", 0},
		"both have been tried":  {transporttest.Refuse(503), transporttest.Refuse(503), "eu1 eu2 eu1", time.Second},
		"the rest is respected": {transporttest.Refuse(503).WithRetryAfter(time.Minute), transporttest.Refuse(503), "eu1 eu2 eu2", time.Second},
		"the quota is used up":  {transporttest.Refuse(429).WithRetryAfter(5 * time.Second), transporttest.Succeed, "eu1 eu2", 5 * time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				api, start := newRegions(t).script(eu1.Host, c.first).script(eu2.Host, c.second), time.Now()
				got := readThrough(t.Context(), over(api, p, payAt(eu1, eu2)))
				if took := time.Since(start); got.Outcome != policy.Succeeded || took < c.took || took > c.took*3/2 {
					t.Errorf("%v after %v, want a success after %v", got.Outcome, took, c.took)
				}
				api.wantVisits(c.visits)
			})
		})
	}
}

func TestAHedgeGoesToAnotherEndpoint(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := policy.Keyed()
		p.Hedge.After = 50 * time.Millisecond
		api := newRegions(t).always(eu1.Host, transporttest.Hang)
		readThrough(t.Context(), over(api, p, payAt(eu1, us1))).want(t, policy.Succeeded, 2)
		api.wantVisits("eu1 us1")
	})
}

func TestARefusalAtOneEndpointTriesTheNext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api := newRegions(t)
		route := policy.Route{Name: "payments", Host: "pay.test", Policy: oneAttempt(policy.Unkeyed())}
		rt := over(api, policy.Unkeyed(), transport.WithRoutes(route), payAt(eu1, us1))
		force := func(host string) {
			if err := rt.ForceBreaker("payments", host, true); err != nil {
				t.Fatal(err)
			}
		}
		force("pay.test")
		if got := chargeThrough(t.Context(), rt); !errors.Is(got.err, circuit.ErrOpen) {
			t.Errorf("with the caller's host forced open: %v", got.err)
		}
		if err := rt.ReleaseBreaker("payments", "pay.test"); err != nil {
			t.Fatal(err)
		}
		force(eu1.Host)
		chargeThrough(t.Context(), rt).want(t, policy.Succeeded, 1)
		force(us1.Host)
		got := chargeThrough(t.Context(), rt)
		got.want(t, policy.Transient, 0)
		got.wantReason(t, policy.ReasonBreaker)
		api.wantVisits("us1")
		if rt.ForceBreaker("payments", "ap1.pay.test", true) == nil {
			t.Error("a host that is no endpoint was forced")
		}
	})
}

func TestEndpointsShareTheBudgetAndTheLimits(t *testing.T) {
	five := make([]policy.Endpoint, 5)
	for i := range five {
		five[i].Host = fmt.Sprintf("eu%d.pay.test", i)
	}
	synctest.Test(t, func(t *testing.T) {
		p := policy.Keyed()
		p.Retry.Budget.Tokens, p.Breaker.Disabled = 10, true
		base := answering(reply(503))
		rt := over(base, p, payAt(five...))
		for range 20 {
			readThrough(t.Context(), rt)
		}
		if base.sent() != 30 {
			t.Errorf("20 calls with 10 tokens made %d attempts", base.sent())
		}
	})
	synctest.Test(t, func(t *testing.T) {
		p := policy.Keyed()
		p.Rate.PerSecond = 10
		rt, start := over(answering(reply(200)), p, payAt(five...)), time.Now()
		for range 21 {
			readThrough(t.Context(), rt)
		}
		if took := time.Since(start).Round(10 * time.Millisecond); took != 2*time.Second {
			t.Errorf("21 calls at 10 a second took %v", took)
		}
	})
}

func TestTheStandbyServesOnlyWhileThePreferredIsDown(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api := newRegions(t).script(eu1.Host, transporttest.Refuse(503))
		rt := over(api, policy.Keyed(), transport.WithRoutes(policy.Route{Name: "payments", Host: "pay.test", Policy: policy.Keyed()}), payAt(eu1, us1))
		heard := logOf(rt, transport.EventEndpointDown, transport.EventEndpointUp)
		reads := func(n int) {
			for range n {
				readThrough(t.Context(), rt)
			}
		}
		reads(3)
		api.wantVisits("eu1 us1 eu1 eu1") // one failure is not an outage

		api.always(eu1.Host, transporttest.Refuse(503))
		reads(4)
		api.wantVisits("eu1 us1 eu1 us1 us1 us1")
		want := []transport.HostState{
			{Host: eu1.Host, EndpointOf: "pay.test", KeyStore: "eu", RestsFor: 2 * time.Second},
			{Host: "pay.test", Endpoints: 2},
			{Host: us1.Host, EndpointOf: "pay.test", KeyStore: "us", Standby: true},
		}
		got := rt.Snapshot()
		for i := range got {
			want[i].Downstream, want[i].Breaker, want[i].Budget, want[i].Latency = "payments", circuit.Closed, 100, got[i].Latency
		}
		if !slices.Equal(got, want) {
			t.Errorf("the snapshot is\n%+v, want\n%+v", got, want)
		}

		api.always(eu1.Host, transporttest.Succeed)
		time.Sleep(2 * time.Second)
		reads(2)
		api.wantVisits("eu1 eu1")
		if e := heard.events; len(e) != 2 || e[0].Kind != transport.EventEndpointDown || e[0].Duration != 2*time.Second ||
			e[1].Kind != transport.EventEndpointUp || e[1].Host != eu1.Host || e[1].EndpointOf != "pay.test" || e[1].Downstream != "payments" {
			t.Errorf("the events are %+v", e)
		}
	})
}

func TestARetryUsesTheNewestEndpoints(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api := newRegions(t).always(eu1.Host, transporttest.ApplyThenHang)
		rt := over(api, policy.Keyed(), payAt(eu1))
		time.AfterFunc(time.Second, func() {
			if err := rt.SetEndpoints("pay.test", preferred(us1), eu2); err != nil {
				t.Error(err)
			}
		})
		chargeThrough(t.Context(), rt).want(t, policy.Succeeded, 2)
		if err := rt.Update(policy.Unkeyed()); err != nil {
			t.Fatal(err)
		}
		readThrough(t.Context(), rt)
		api.wantVisits("eu1 eu2 us1")
		if slices.ContainsFunc(rt.Snapshot(), func(s transport.HostState) bool { return s.Host == eu1.Host }) {
			t.Errorf("the snapshot still has the removed endpoint: %+v", rt.Snapshot())
		}
	})
}

func TestBadEndpointsAreNamedAndChangeNothing(t *testing.T) {
	base := answering(reply(200))
	rt := over(base, policy.Keyed(), payAt(eu1))
	for want, endpoints := range map[string][]policy.Endpoint{
		`"pay.test" has 0 endpoints, want 1 to 1000`:            nil,
		`"pay.test" has 1001 endpoints`:                         make([]policy.Endpoint, 1001),
		`endpoint 2 of "pay.test": host is "https://eu2"`:       {us1, {Host: "https://eu2"}},
		`host is "…@eu2", want a host such as`:                  {{Host: "user:secret@eu2"}},
		`host is ""`:                                            {{KeyStore: "eu"}},
		`host is "*.pay.test"`:                                  {{Host: "*.pay.test"}},
		`host is "eu2:70000"`:                                   {{Host: "eu2:70000"}},
		`host is "::1"`:                                         {{Host: "::1"}},
		`host is "US1.pay.test", want a host that is not liste`: {us1, {Host: "US1.pay.test"}},
		`keyStore is "eu "`:                                     {{Host: "eu2", KeyStore: "eu "}},
	} {
		_, err := transport.New(policy.Keyed(), payAt(endpoints...))
		for _, err := range []error{err, rt.SetEndpoints("pay.test", endpoints...), rt.UpdateEndpoints(map[string][]policy.Endpoint{"a.test": {us1}, "pay.test": endpoints})} {
			if err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("got %v, want %s", err, want)
			}
		}
	}
	for _, options := range [][]transport.Option{
		{payAt(eu1), payAt(us1)}, {payAt(eu1), transport.WithEndpoints("PAY.test", us1)}, {transport.WithEndpoints("https://pay.test", eu1)},
	} {
		if _, err := transport.New(policy.Keyed(), options...); err == nil {
			t.Error("a bad host was accepted")
		}
	}
	if readThrough(context.Background(), rt); base.requests[0].URL.Host != eu1.Host {
		t.Errorf("the call went to %s", base.requests[0].URL.Host)
	}
}

func BenchmarkFiveEndpoints(b *testing.B) {
	five := []policy.Endpoint{eu1, preferred(eu2), preferred(us1), {Host: "us2.pay.test", KeyStore: "us"}, {Host: "ap1.pay.test"}}
	base := baseFunc(func(*http.Request) (*http.Response, error) {
		return &http.Response{StatusCode: http.StatusCreated, Body: http.NoBody}, nil
	})
	for name, rt := range map[string]*transport.Transport{"off": over(base, policy.Keyed()), "on": over(base, policy.Keyed(), payAt(five...))} {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			req := request(b.Context(), http.MethodPost, payURL, "")
			for b.Loop() {
				if _, err := rt.RoundTrip(req); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}

func TestAnOverloadedEndpointSpillsOverToTheStandby(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		// eu1 has one worker, who can serve 100 calls a second.
		var mu sync.Mutex
		free, spilled := time.Now(), 0
		base := baseFunc(func(req *http.Request) (*http.Response, error) {
			mu.Lock()
			wait := 10 * time.Millisecond
			if req.URL.Host == eu1.Host {
				wait += max(time.Until(free), 0)
				free = time.Now().Add(wait)
			} else {
				spilled++
			}
			mu.Unlock()
			time.Sleep(wait)
			return reply(200), nil
		})
		p := oneAttempt(policy.Unkeyed())
		p.Bulkhead.Adaptive = true
		rt := over(base, p, payAt(eu1, us1))
		var calls sync.WaitGroup
		for n := range 1700 {
			calls.Go(func() { chargeThrough(t.Context(), rt).want(t, policy.Succeeded, 1) })
			if time.Sleep(4 * time.Millisecond); n < 200 {
				time.Sleep(46 * time.Millisecond)
			}
		}
		if calls.Wait(); spilled < 300 {
			t.Errorf("the standby took %d calls, of some 900 that were too many", spilled)
		}
	})
}
