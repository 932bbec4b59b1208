// Package oteloutbox gives an outbox OpenTelemetry metrics. It is a module of its own,
// so that a program without it does not depend on OpenTelemetry.
//
// No attribute holds an id, a key, a host or an error's text, so the number of series
// is fixed for each outbox. The metrics of package oteltransport tell the downstreams apart.
package oteloutbox

import (
	"context"
	"errors"
	"fmt"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"github.com/saferetry/saferetry/idempotencykey/outbox"
)

const scope = "github.com/saferetry/saferetry/idempotencykey/outbox/oteloutbox"

const (
	nameKey    = attribute.Key("saferetry.outbox.name")
	stateKey   = attribute.Key("saferetry.outbox.state")
	outcomeKey = attribute.Key("saferetry.outcome")
)

// Metrics records what any number of outboxes do. It is safe for concurrent use.
type Metrics struct {
	meter      metric.Meter
	tries      metric.Float64Histogram
	messages   metric.Float64Histogram
	unheard    metric.Int64Counter
	unfinished metric.Int64ObservableGauge
	oldest     metric.Float64ObservableGauge
	unattended metric.Int64ObservableGauge
}

// New returns metrics that go to provider, or to the global provider if it is nil.
func New(provider metric.MeterProvider) (*Metrics, error) {
	if provider == nil {
		provider = otel.GetMeterProvider()
	}
	m := &Metrics{meter: provider.Meter(scope)}
	var errs [6]error
	m.tries, errs[0] = m.meter.Float64Histogram("saferetry.outbox.try.duration", metric.WithUnit("s"),
		metric.WithDescription("Duration of the tries that called the client, by the write's outcome after them."),
		metric.WithExplicitBucketBoundaries(.005, .01, .025, .05, .1, .25, .5, 1, 2.5, 5, 10, 30, 60))
	m.messages, errs[1] = m.meter.Float64Histogram("saferetry.outbox.message.duration", metric.WithUnit("s"),
		metric.WithDescription("Time from enqueuing a message to its end, by the state in which it ended."),
		metric.WithExplicitBucketBoundaries(.05, .1, .25, .5, 1, 5, 15, 60, 300, 1800, 7200, 43200))
	m.unheard, errs[2] = m.meter.Int64Counter("saferetry.outbox.result.failures", metric.WithUnit("{failure}"),
		metric.WithDescription("Times that the transaction in which OnResult hears a result has failed."))
	m.unfinished, errs[3] = m.meter.Int64ObservableGauge("saferetry.outbox.unfinished", metric.WithUnit("{message}"),
		metric.WithDescription("Stored messages that wait or need a person, by state."))
	m.oldest, errs[4] = m.meter.Float64ObservableGauge("saferetry.outbox.oldest", metric.WithUnit("s"),
		metric.WithDescription("Time since the oldest waiting message was enqueued."))
	m.unattended, errs[5] = m.meter.Int64ObservableGauge("saferetry.outbox.unattended", metric.WithUnit("{message}"),
		metric.WithDescription("Unfinished messages of the database's other outboxes that have no relay."))
	if err := errors.Join(errs[:]...); err != nil {
		return nil, fmt.Errorf("oteloutbox: %w", err)
	}
	return m, nil
}

// Observe records one event. Set it as [outbox.Config.OnEvent], or call it from there.
func (m *Metrics) Observe(e outbox.Event) {
	ctx := context.Background()
	if e.Duration > 0 {
		m.tries.Record(ctx, e.Duration.Seconds(), of(e.Outbox, outcomeKey.String(e.Report.Outcome.String())))
	}
	if e.State != outbox.Waiting {
		m.messages.Record(ctx, e.Age.Seconds(), of(e.Outbox, stateKey.String(string(e.State))))
	}
	if e.Err != nil {
		m.unheard.Add(ctx, 1, of(e.Outbox))
	}
}

// Watch calls count at each collection, and reports the unfinished messages. Give it
// an outbox's Count method, and unregister it before the database closes. Every
// process that watches an outbox reports the same numbers.
func (m *Metrics) Watch(count func(context.Context) (outbox.Counts, error)) (metric.Registration, error) {
	if count == nil {
		return nil, errors.New("oteloutbox: the function that counts messages is nil")
	}
	return m.meter.RegisterCallback(func(ctx context.Context, o metric.Observer) error {
		counts, err := count(ctx)
		if err != nil {
			// Returning it would make a periodic reader drop the program's other metrics.
			otel.Handle(err)
			return nil
		}
		for state, n := range map[outbox.State]int{outbox.Waiting: counts.Waiting, outbox.GivenUp: counts.GivenUp, outbox.InDoubt: counts.InDoubt} {
			o.ObserveInt64(m.unfinished, int64(n), of(counts.Outbox, stateKey.String(string(state))))
		}
		o.ObserveFloat64(m.oldest, counts.Oldest.Seconds(), of(counts.Outbox))
		o.ObserveInt64(m.unattended, int64(counts.Unattended), of(counts.Outbox))
		return nil
	}, m.unfinished, m.oldest, m.unattended)
}

// of returns the attributes of a measurement of the named outbox.
func of(name string, others ...attribute.KeyValue) metric.MeasurementOption {
	return metric.WithAttributes(append(others, nameKey.String(name))...)
}
