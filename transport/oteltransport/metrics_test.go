package oteltransport_test

import (
	"fmt"
	"net/http"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"go.opentelemetry.io/otel/sdk/metric/metricdata"

	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport"
	"github.com/saferetry/saferetry/transport/oteltransport"
	"github.com/saferetry/saferetry/transport/transporttest"
)

var answersOK = baseFunc(func(*http.Request) (*http.Response, error) { return &http.Response{StatusCode: http.StatusOK}, nil })

func TestTheDurationIsTheSpans(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSDK(t)
		base, _ := inMemory(t, transporttest.Slow(1500*time.Millisecond))
		call(t.Context(), s.transport(once, base), http.MethodPost, "http://A.test:8080/charges/9")

		m, span := s.metric("http.client.request.duration"), s.spans.GetSpans()[0]
		point := m.Data.(metricdata.Histogram[float64]).DataPoints[0]
		if m.Unit != "s" || point.Sum != 1.5 || span.EndTime.Sub(span.StartTime).Seconds() != 1.5 {
			t.Errorf("%v %s, and a span of %v", point.Sum, m.Unit, span.EndTime.Sub(span.StartTime))
		}
		if want := []float64{.005, .01, .025, .05, .075, .1, .25, .5, .75, 1, 2.5, 5, 7.5, 10}; !slices.Equal(point.Bounds, want) {
			t.Errorf("the buckets are %v", point.Bounds)
		}
		s.wantCounts(m.Name, map[string]int64{
			"http.request.method=POST http.response.status_code=201 network.protocol.version=1.1 server.address=a.test server.port=8080": 1,
		})
	})
}

func TestAnOutageShowsInTheCounters(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSDK(t)
		down := transporttest.Refuse(503)
		base, _ := inMemory(t, down, down)
		p := policy.Keyed()
		p.Retry.MaxAttempts, p.Breaker.Failures, p.Breaker.FailingFor = 2, 2, 1
		rt := s.transport(policy.Unkeyed(), base, transport.WithRoutes(policy.Route{Name: "pay", Policy: p}))
		breakers := func(closed, open, forced int64) map[string]int64 {
			counts := map[string]int64{}
			for state, n := range map[string]int64{"closed": closed, "open": open, "half-open": 0, "forced-closed": 0, "forced-open": forced} {
				counts["saferetry.breaker.state="+state+" saferetry.downstream=pay"] = n
			}
			return counts
		}

		call(t.Context(), rt, http.MethodPost, "http://a.test")
		call(t.Context(), rt, http.MethodPost, "http://a.test")
		s.wantCounts("saferetry.breakers", breakers(0, 1, 0))
		time.Sleep(time.Minute)
		call(t.Context(), rt, http.MethodPost, "http://a.test")
		if err := rt.ForceBreaker("pay", "b.test", true); err != nil {
			t.Fatal(err)
		}
		s.wantCounts("saferetry.breakers", breakers(1, 0, 1))

		const pay, host = "saferetry.downstream=pay ", " server.address=a.test"
		s.wantCounts("saferetry.calls", map[string]int64{
			pay + "saferetry.outcome=unknown saferetry.reason=no attempts left" + host:      1,
			pay + "saferetry.outcome=transient saferetry.reason=the breaker is open" + host: 1,
			pay + "saferetry.outcome=succeeded" + host:                                      1,
		})
		s.wantCounts("saferetry.retries", map[string]int64{pay + "saferetry.outcome=unknown" + host: 1})
		s.wantCounts("saferetry.refusals", map[string]int64{pay + "saferetry.reason=the breaker is open" + host: 1})
		s.wantCounts("saferetry.breaker.transitions", map[string]int64{
			"saferetry.breaker.state=open " + pay + "server.address=a.test":        1,
			"saferetry.breaker.state=half-open " + pay + "server.address=a.test":   1,
			"saferetry.breaker.state=closed " + pay + "server.address=a.test":      1,
			"saferetry.breaker.state=forced-open " + pay + "server.address=b.test": 1,
		})
		if spans := s.spans.GetSpans(); len(spans) != 3 {
			t.Errorf("got %d spans, want one for each attempt that was sent", len(spans))
		}
		runtime.KeepAlive(rt)
	})
}

func TestManyHostsPortsAndPathsMakeFewSeries(t *testing.T) {
	s := newSDK(t)
	rt := s.transport(once, answersOK, transport.WithRoutes(policy.Route{Name: "pay", Host: "pay.test"}))
	var callers sync.WaitGroup
	for caller := range 4 {
		callers.Go(func() {
			for i := caller; i < 1000; i += 4 {
				call(t.Context(), rt, http.MethodPost, fmt.Sprintf("http://hook%d.test:%d/%d", i/2, 1000+i, i))
			}
		})
	}
	callers.Wait()
	call(t.Context(), rt, http.MethodPost, "http://pay.test")

	for _, name := range []string{"http.client.request.duration", "saferetry.calls"} {
		counts, total := s.counts(name), int64(0)
		for _, n := range counts {
			total += n
		}
		if all := fmt.Sprint(counts); len(counts) != 102 || total != 1001 || !strings.Contains(all, "=_OTHER") || !strings.Contains(all, "=pay.test") {
			t.Errorf("%s has %d series that add up to %d, want 100 hosts, _OTHER and pay.test", name, len(counts), total)
		}
	}
}

func TestMaxHostsCanBeSet(t *testing.T) {
	s := newSDK(t)
	s.config.MaxHosts = 1
	rt := s.transport(once, answersOK)
	for _, host := range []string{"a", "b", "c", "a"} {
		call(t.Context(), rt, http.MethodGet, "http://"+host)
	}
	s.wantCounts("saferetry.calls", map[string]int64{
		"saferetry.outcome=succeeded server.address=a":      2,
		"saferetry.outcome=succeeded server.address=_OTHER": 2,
	})
}

func TestTheProviderDoesNotKeepATransportAlive(t *testing.T) {
	s := newSDK(t)
	const closed = "saferetry.breaker.state=closed"
	kept := s.transport(once, answersOK)
	call(t.Context(), kept, http.MethodGet, "http://a.test")
	func() {
		dropped, _ := oteltransport.New(once, s.config, transport.WithBase(answersOK))
		call(t.Context(), dropped, http.MethodGet, "http://b.test")
		if got := s.counts("saferetry.breakers")[closed]; got != 2 {
			t.Errorf("two transports show %d breakers", got)
		}
		runtime.KeepAlive(dropped)
	}()
	runtime.GC()
	runtime.GC()
	if got := s.counts("saferetry.breakers")[closed]; got != 1 {
		t.Errorf("one transport shows %d breakers", got)
	}
}

func TestBadSettingsAreNamed(t *testing.T) {
	if _, err := oteltransport.New(once, oteltransport.Config{MaxHosts: -1}); err == nil || !strings.Contains(err.Error(), "MaxHosts is -1") {
		t.Errorf("got %v", err)
	}
	bad := policy.Policy{Retry: policy.Retries{MaxAttempts: -1}}
	if _, err := oteltransport.New(bad, oteltransport.Config{}); err == nil || !strings.Contains(err.Error(), "retry.maxAttempts") {
		t.Errorf("got %v", err)
	}
}
