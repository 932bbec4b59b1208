// Package otelsaga gives sagas OpenTelemetry metrics. It is a module of its own, so
// that a program without it does not depend on OpenTelemetry.
//
// No attribute holds a saga's id, a key, the data or an error's text, so the number
// of series is bounded by the definitions.
package otelsaga

import (
	"context"
	"errors"
	"fmt"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"github.com/saferetry/saferetry/policy/saga"
)

const scope = "github.com/saferetry/saferetry/policy/saga/otelsaga"

const (
	sagaKey    = attribute.Key("saferetry.saga.name")
	stepKey    = attribute.Key("saferetry.saga.step")
	undoKey    = attribute.Key("saferetry.saga.undo")
	callKey    = attribute.Key("saferetry.saga.call")
	statusKey  = attribute.Key("saferetry.saga.status")
	outcomeKey = attribute.Key("saferetry.outcome")
	reasonKey  = attribute.Key("saferetry.reason")
)

// Metrics records what sagas do. One value serves any number of definitions, and
// is safe for concurrent use.
type Metrics struct {
	meter      metric.Meter
	duration   metric.Float64Histogram
	stops      metric.Int64Counter
	unfinished metric.Int64ObservableGauge
	overdue    metric.Float64ObservableGauge
}

// New returns metrics that go to provider, or to the global provider if it is nil.
func New(provider metric.MeterProvider) (*Metrics, error) {
	if provider == nil {
		provider = otel.GetMeterProvider()
	}
	m := &Metrics{meter: provider.Meter(scope)}
	var errs [4]error
	m.duration, errs[0] = m.meter.Float64Histogram("saferetry.saga.step.duration", metric.WithUnit("s"),
		metric.WithDescription("Duration of the runs and inquiries of steps, by the operation's outcome after them."),
		metric.WithExplicitBucketBoundaries(.005, .01, .025, .05, .1, .25, .5, 1, 2.5, 5, 10, 30, 60))
	m.stops, errs[1] = m.meter.Int64Counter("saferetry.saga.stops", metric.WithUnit("{saga}"),
		metric.WithDescription("Sagas that this process took to their end or to a halt."))
	m.unfinished, errs[2] = m.meter.Int64ObservableGauge("saferetry.saga.unfinished", metric.WithUnit("{saga}"),
		metric.WithDescription("Stored sagas that are active or halted."))
	m.overdue, errs[3] = m.meter.Float64ObservableGauge("saferetry.saga.overdue", metric.WithUnit("s"),
		metric.WithDescription("The longest time for which a saga has been due with no process running it."))
	if err := errors.Join(errs[:]...); err != nil {
		return nil, fmt.Errorf("otelsaga: %w", err)
	}
	return m, nil
}

// Observe records one move. Set it as [saga.Config.OnEvent], or call it from there.
func (m *Metrics) Observe(e saga.Event) {
	ctx, name := context.Background(), sagaKey.String(e.Saga)
	if e.Call != "" {
		m.duration.Record(ctx, e.Duration.Seconds(), metric.WithAttributes(name,
			stepKey.String(e.Operation.Step), undoKey.Bool(e.Operation.Undo),
			callKey.String(string(e.Call)), outcomeKey.String(e.Operation.Outcome.String())))
	}
	if e.Status.Active() {
		return
	}
	attrs := []attribute.KeyValue{name, statusKey.String(string(e.Status))}
	if e.Status == saga.Halted {
		attrs = append(attrs, reasonKey.String(string(e.Reason)))
	}
	m.stops.Add(ctx, 1, metric.WithAttributes(attrs...))
}

// Watch calls count at each collection, and reports the unfinished sagas. Give it
// the Count method of a driver's runner, and unregister it before the store closes.
// Every process that watches a store reports the same numbers.
func (m *Metrics) Watch(count func(context.Context) (saga.Counts, error)) (metric.Registration, error) {
	if count == nil {
		return nil, errors.New("otelsaga: the function that counts sagas is nil")
	}
	return m.meter.RegisterCallback(func(ctx context.Context, o metric.Observer) error {
		counts, err := count(ctx)
		if err != nil {
			// Returning it would make a periodic reader drop the program's other metrics.
			otel.Handle(err)
			return nil
		}
		name := sagaKey.String(counts.Saga)
		o.ObserveInt64(m.unfinished, int64(counts.Active), metric.WithAttributes(name, statusKey.String("active")))
		o.ObserveInt64(m.unfinished, int64(counts.Halted), metric.WithAttributes(name, statusKey.String(string(saga.Halted))))
		o.ObserveFloat64(m.overdue, counts.Overdue.Seconds(), metric.WithAttributes(name))
		return nil
	}, m.unfinished, m.overdue)
}
