package oteloutbox_test

import (
	"context"
	"errors"
	"maps"
	"testing"
	"time"

	"go.opentelemetry.io/otel/attribute"
	sdk "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"

	"github.com/saferetry/saferetry/idempotencykey/outbox"
	"github.com/saferetry/saferetry/idempotencykey/outbox/oteloutbox"
	"github.com/saferetry/saferetry/policy"
)

func TestEventsAndCountsBecomeMetrics(t *testing.T) {
	reader := sdk.NewManualReader()
	metrics, err := oteloutbox.New(sdk.NewMeterProvider(sdk.WithReader(reader)))
	if err != nil {
		t.Fatal(err)
	}
	var down error
	if _, err := metrics.Watch(func(context.Context) (outbox.Counts, error) {
		return outbox.Counts{Outbox: "pay", Unattended: 3, Waiting: 7, InDoubt: 1, Oldest: time.Minute}, down
	}); err != nil {
		t.Fatal(err)
	}
	succeeded := policy.Report{Outcome: policy.Succeeded}
	metrics.Observe(outbox.Event{Outbox: "pay", State: outbox.Waiting, Duration: time.Second})
	metrics.Observe(outbox.Event{Outbox: "pay", State: outbox.Waiting, Report: succeeded, Duration: 2 * time.Second, Err: errors.New("not now")})
	metrics.Observe(outbox.Event{Outbox: "pay", State: outbox.Delivered, Report: succeeded, Age: 9 * time.Second})

	want := map[string]float64{
		"saferetry.outbox.try.duration saferetry.outcome=unknown":            1,
		"saferetry.outbox.try.duration saferetry.outcome=succeeded":          2,
		"saferetry.outbox.message.duration saferetry.outbox.state=delivered": 9,
		"saferetry.outbox.result.failures ":                                  1,
		"saferetry.outbox.unfinished saferetry.outbox.state=waiting":         7,
		"saferetry.outbox.unfinished saferetry.outbox.state=given up":        0,
		"saferetry.outbox.unfinished saferetry.outbox.state=in doubt":        1,
		"saferetry.outbox.unattended ":                                       3,
		"saferetry.outbox.oldest ":                                           60,
	}
	if got := collect(t, reader); !maps.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
	down = errors.New("the database is down")
	if got := collect(t, reader); len(got) != 4 {
		t.Errorf("got %v, want all but the gauges", got)
	}
}

// collect returns the value of each series, or the sum of a histogram.
func collect(t *testing.T, reader sdk.Reader) map[string]float64 {
	var collected metricdata.ResourceMetrics
	if err := reader.Collect(t.Context(), &collected); err != nil {
		t.Fatal(err)
	}
	values := map[string]float64{}
	for _, m := range collected.ScopeMetrics[0].Metrics {
		note := func(attrs attribute.Set, value float64) {
			if name, _ := attrs.Value("saferetry.outbox.name"); name.AsString() != "pay" {
				t.Errorf("%s is of the outbox %q", m.Name, name.AsString())
			}
			attrs, _ = attrs.Filter(attribute.NewDenyKeysFilter("saferetry.outbox.name"))
			values[m.Name+" "+attrs.Encoded(attribute.DefaultEncoder())] = value
		}
		switch data := m.Data.(type) {
		case metricdata.Histogram[float64]:
			for _, p := range data.DataPoints {
				note(p.Attributes, p.Sum)
			}
		case metricdata.Sum[int64]:
			note(data.DataPoints[0].Attributes, float64(data.DataPoints[0].Value))
		case metricdata.Gauge[int64]:
			for _, p := range data.DataPoints {
				note(p.Attributes, float64(p.Value))
			}
		case metricdata.Gauge[float64]:
			note(data.DataPoints[0].Attributes, data.DataPoints[0].Value)
		}
	}
	return values
}
