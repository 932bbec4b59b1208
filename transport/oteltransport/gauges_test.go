package oteltransport_test

import (
	"fmt"
	"maps"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"go.opentelemetry.io/otel/sdk/metric/metricdata"

	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport"
)

// wantGauge compares a gauge's values, by server.address.
func (s *sdk) wantGauge(name string, want map[string]float64) {
	s.Helper()
	got := map[string]float64{}
	data, _ := s.metric(name).Data.(metricdata.Gauge[float64])
	for _, point := range data.DataPoints {
		address, _ := point.Attributes.Value("server.address")
		got[address.AsString()] = point.Value
	}
	if !maps.Equal(got, want) {
		s.Errorf("%s: got %v, want %v", name, got, want)
	}
}

// byName answers 503 from a host whose name begins with "down", and otherwise 200 after 250ms.
var byName = baseFunc(func(req *http.Request) (*http.Response, error) {
	if strings.HasPrefix(req.URL.Host, "down") {
		return &http.Response{StatusCode: http.StatusServiceUnavailable, Body: http.NoBody}, nil
	}
	time.Sleep(250 * time.Millisecond)
	return &http.Response{StatusCode: http.StatusOK, Body: http.NoBody}, nil
})

func TestGaugesShowEndpointsAndQueues(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, p := newSDK(t), policy.Keyed()
		p.Bulkhead = policy.Bulkhead{MaxInFlight: 2, MaxQueue: 5}
		rt := s.transport(p, byName, transport.WithEndpoints("pay.test", policy.Endpoint{Host: "down.test"}, policy.Endpoint{Host: "up.test", Standby: true}))
		for range 2 {
			call(t.Context(), rt, http.MethodGet, "http://pay.test/")
		}
		for range 3 {
			go call(t.Context(), rt, http.MethodGet, "http://pay.test/")
		}
		synctest.Wait()
		s.wantGauge("saferetry.endpoint.down", map[string]float64{"down.test": 1, "up.test": 0})
		s.wantGauge("saferetry.endpoint.latency", map[string]float64{"down.test": 0, "up.test": .25})
		s.wantGauge("saferetry.bulkhead.in_flight", map[string]float64{"pay.test": 2})
		s.wantGauge("saferetry.bulkhead.queued", map[string]float64{"pay.test": 1})
		s.wantGauge("saferetry.breaker.open", map[string]float64{"down.test": 0, "up.test": 0})
		s.wantGauge("saferetry.adaptive_limit", nil)
		s.wantCounts("saferetry.endpoint.outages", map[string]int64{"server.address=down.test": 1})
		time.Sleep(time.Second)
	})
}

func TestHostsPastTheBoundShowTheirWorst(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, p := newSDK(t), policy.Keyed()
		s.config.MaxHosts, p.Fallback.Body = 1, "[]"
		rt := s.transport(p, byName)
		for _, host := range []string{"a", "b", "down", "z"} {
			call(t.Context(), rt, http.MethodGet, fmt.Sprintf("http://%s.test/", host))
		}
		if err := rt.ForceBreaker("", "b.test", true); err != nil {
			t.Fatal(err)
		}
		s.wantGauge("saferetry.retry_budget.tokens", map[string]float64{"a.test": 100, "_OTHER": 97})
		s.wantGauge("saferetry.breaker.open", map[string]float64{"a.test": 0, "_OTHER": 1})
		s.wantCounts("saferetry.fallbacks", map[string]int64{"saferetry.reason=no attempts left server.address=_OTHER": 1})
	})
}
