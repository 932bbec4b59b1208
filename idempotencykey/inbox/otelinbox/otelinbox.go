// Package otelinbox records an inbox's events as OpenTelemetry metrics.
//
// The counter saferetry.inbox.arrivals counts requests and messages. The histogram
// saferetry.inbox.work.duration times those whose work ran, with its commit. Both have
// the attribute saferetry.inbox.result, which is an [inbox.EventKind]. No key, scope or
// error is recorded.
//
// The package uses only OpenTelemetry's API. The SDK and its exporters are the
// program's to set up.
package otelinbox

import (
	"context"
	"errors"
	"fmt"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"github.com/saferetry/saferetry/idempotencykey/inbox"
)

// Config says where the metrics go. The zero value is ready to use.
type Config struct {
	// MeterProvider defaults to the global one.
	MeterProvider metric.MeterProvider

	// Name, if set, tells this inbox from others, as the attribute saferetry.inbox.name.
	Name string
}

// Metrics returns an option for [inbox.New] or [inbox.NewConsumer].
func Metrics(config Config) (inbox.Option, error) {
	if config.MeterProvider == nil {
		config.MeterProvider = otel.GetMeterProvider()
	}
	meter := config.MeterProvider.Meter("github.com/saferetry/saferetry/idempotencykey/inbox/otelinbox")
	arrivals, arrivalsErr := meter.Int64Counter("saferetry.inbox.arrivals",
		metric.WithUnit("{arrival}"),
		metric.WithDescription("Requests and messages, by what became of them."))
	duration, durationErr := meter.Float64Histogram("saferetry.inbox.work.duration",
		metric.WithUnit("s"),
		metric.WithDescription("Duration of the work under a key, with its commit."),
		metric.WithExplicitBucketBoundaries(.005, .01, .025, .05, .075, .1, .25, .5, .75, 1, 2.5, 5, 7.5, 10))
	if err := errors.Join(arrivalsErr, durationErr); err != nil {
		return nil, fmt.Errorf("otelinbox: making the instruments: %w", err)
	}
	return inbox.WithObserver(func(ctx context.Context, e inbox.Event) {
		attrs := []attribute.KeyValue{attribute.String("saferetry.inbox.result", string(e.Kind))}
		if config.Name != "" {
			attrs = append(attrs, attribute.String("saferetry.inbox.name", config.Name))
		}
		set := metric.WithAttributeSet(attribute.NewSet(attrs...))
		arrivals.Add(ctx, 1, set)
		if e.Ran {
			duration.Record(ctx, e.Duration.Seconds(), set)
		}
	}), nil
}
