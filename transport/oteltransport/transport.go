package oteltransport

import (
	"cmp"
	"fmt"
	"slices"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/propagation"
	semconv "go.opentelemetry.io/otel/semconv/v1.45.0"
	"go.opentelemetry.io/otel/trace"

	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport"
)

const scope = "github.com/saferetry/saferetry/transport/oteltransport"

// Config says where telemetry goes. The zero Config uses OpenTelemetry's globals.
type Config struct {
	TracerProvider trace.TracerProvider
	MeterProvider  metric.MeterProvider

	// Propagator writes each attempt's span into its request's headers.
	Propagator propagation.TextMapPropagator

	// MaxHosts is how many hosts of each downstream are named in metrics. Those
	// first called after that are all counted as "_OTHER". The default is 100.
	MaxHosts int
}

// New is [transport.New] with telemetry. A span begins below every layer of the
// caller's, so it describes the request that really left.
func New(p policy.Policy, c Config, options ...transport.Option) (*transport.Transport, error) {
	if c.MaxHosts < 0 {
		return nil, fmt.Errorf("oteltransport: MaxHosts is %d, want 0 or more", c.MaxHosts)
	}
	if c.TracerProvider == nil {
		c.TracerProvider = otel.GetTracerProvider()
	}
	if c.MeterProvider == nil {
		c.MeterProvider = otel.GetMeterProvider()
	}
	if c.Propagator == nil {
		c.Propagator = otel.GetTextMapPropagator()
	}

	meter := c.MeterProvider.Meter(scope, metric.WithSchemaURL(semconv.SchemaURL))
	m, err := newMetrics(meter, cmp.Or(c.MaxHosts, 100))
	if err != nil {
		return nil, fmt.Errorf("oteltransport: making instruments: %w", err)
	}
	s := &spans{
		tracer:     c.TracerProvider.Tracer(scope, trace.WithSchemaURL(semconv.SchemaURL)),
		propagator: c.Propagator,
		methods:    knownMethods(),
		metrics:    m,
	}
	rt, err := transport.New(p, slices.Concat(options, []transport.Option{
		transport.WithAttemptLayers(s.layer),
		transport.WithObserver(noteVerdict),
		transport.WithObserver(m.observe),
	})...)
	if err != nil {
		return nil, err
	}
	if err := watchState(meter, rt, m.hosts); err != nil {
		return nil, fmt.Errorf("oteltransport: making gauges: %w", err)
	}
	return rt, nil
}
