package oteltransport_test

import (
	"context"
	"fmt"
	"maps"
	"net/http"
	"strings"
	"testing"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/propagation"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.uber.org/goleak"

	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport"
	"github.com/saferetry/saferetry/transport/oteltransport"
	"github.com/saferetry/saferetry/transport/transporttest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// sdk is the real SDK, exporting to memory.
type sdk struct {
	*testing.T
	config oteltransport.Config
	spans  *tracetest.InMemoryExporter
	reader *sdkmetric.ManualReader
}

func newSDK(t *testing.T) *sdk {
	s := &sdk{T: t, spans: tracetest.NewInMemoryExporter(), reader: sdkmetric.NewManualReader()}
	s.config = oteltransport.Config{
		TracerProvider: sdktrace.NewTracerProvider(sdktrace.WithSyncer(s.spans)),
		MeterProvider:  sdkmetric.NewMeterProvider(sdkmetric.WithReader(s.reader)),
		Propagator:     propagation.TraceContext{},
	}
	return s
}

func (s *sdk) transport(p policy.Policy, base http.RoundTripper, options ...transport.Option) *transport.Transport {
	rt, err := oteltransport.New(p, s.config, append(options, transport.WithBase(base))...)
	if err != nil {
		s.Fatal(err)
	}
	s.Cleanup(rt.CloseIdleConnections)
	return rt
}

func (s *sdk) metric(name string) metricdata.Metrics {
	var all metricdata.ResourceMetrics
	if err := s.reader.Collect(s.Context(), &all); err != nil {
		s.Fatal(err)
	}
	for _, scope := range all.ScopeMetrics {
		for _, m := range scope.Metrics {
			if m.Name == name {
				return m
			}
		}
	}
	return metricdata.Metrics{}
}

// counts returns a metric's sums, or its numbers of samples, by their attributes.
func (s *sdk) counts(name string) map[string]int64 {
	counts := map[string]int64{}
	switch data := s.metric(name).Data.(type) {
	case metricdata.Sum[int64]:
		for _, point := range data.DataPoints {
			counts[text(point.Attributes.ToSlice())] = point.Value
		}
	case metricdata.Histogram[float64]:
		for _, point := range data.DataPoints {
			counts[text(point.Attributes.ToSlice())] = int64(point.Count)
		}
	}
	return counts
}

func (s *sdk) wantCounts(name string, want map[string]int64) {
	s.Helper()
	if got := s.counts(name); !maps.Equal(got, want) {
		s.Errorf("%s:\ngot  %#v\nwant %#v", name, got, want)
	}
}

// text lists attributes in order of their names.
func text(attrs []attribute.KeyValue) string {
	set := attribute.NewSet(attrs...)
	var pairs []string
	for _, kv := range set.ToSlice() {
		pairs = append(pairs, fmt.Sprintf("%s=%v", kv.Key, kv.Value.AsInterface()))
	}
	return strings.Join(pairs, " ")
}

func valueOf(span tracetest.SpanStub, key attribute.Key) string {
	for _, kv := range span.Attributes {
		if kv.Key == key {
			return fmt.Sprint(kv.Value.AsInterface())
		}
	}
	return ""
}

// inMemory returns a base that takes every host to one faulty server.
func inMemory(t *testing.T, script ...transporttest.Fault) (http.RoundTripper, *transporttest.Server) {
	api := transporttest.Config{InMemory: true, Plan: transporttest.Plan{Script: script}}.NewServer(t)
	return api.Base(), api
}

func call(ctx context.Context, rt http.RoundTripper, method, url string) policy.Report {
	req, err := http.NewRequestWithContext(ctx, method, url, nil)
	if err != nil {
		panic(err)
	}
	resp, err := (&http.Client{Transport: rt}).Do(req)
	if err == nil {
		resp.Body.Close()
	}
	return transport.ReportOf(resp, err)
}

type baseFunc func(*http.Request) (*http.Response, error)

func (f baseFunc) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }
