package otelinbox_test

import (
	"context"
	"fmt"
	"maps"
	"testing"
	"testing/synctest"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"

	"github.com/saferetry/saferetry/idempotencykey/inbox"
	"github.com/saferetry/saferetry/idempotencykey/inbox/otelinbox"
)

func newConsumer(store inbox.Store, provider *metric.MeterProvider) (*inbox.Consumer, error) {
	metrics, err := otelinbox.Metrics(otelinbox.Config{MeterProvider: provider, Name: "points"})
	if err != nil {
		return nil, err
	}
	return inbox.NewConsumer(store, metrics)
}

func TestArrivalsAreCountedAndWorkIsTimedWithoutKeys(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		reader := metric.NewManualReader()
		consumer, err := newConsumer(inbox.NewMemoryStore(), metric.NewMeterProvider(metric.WithReader(reader)))
		if err != nil {
			t.Fatal(err)
		}
		for _, id := range []string{"one", "one", "one", "two"} {
			if _, err := consumer.Do(t.Context(), "reader", id, func(context.Context) error { time.Sleep(time.Second); return nil }); err != nil {
				t.Fatal(err)
			}
		}

		var collected metricdata.ResourceMetrics
		if err := reader.Collect(t.Context(), &collected); err != nil {
			t.Fatal(err)
		}
		got := map[string]string{}
		for _, m := range collected.ScopeMetrics[0].Metrics {
			series := func(attrs attribute.Set) string { return m.Name + " " + attrs.Encoded(attribute.DefaultEncoder()) }
			switch data := m.Data.(type) {
			case metricdata.Sum[int64]:
				for _, p := range data.DataPoints {
					got[series(p.Attributes)] = fmt.Sprint(p.Value)
				}
			case metricdata.Histogram[float64]:
				for _, p := range data.DataPoints {
					got[series(p.Attributes)] = fmt.Sprint(p.Count, " in ", p.Sum, m.Unit)
				}
			}
		}
		const attrs = " saferetry.inbox.name=points,saferetry.inbox.result="
		want := map[string]string{
			"saferetry.inbox.arrivals" + attrs + "applied":      "2",
			"saferetry.inbox.arrivals" + attrs + "replayed":     "2",
			"saferetry.inbox.work.duration" + attrs + "applied": "2 in 2s",
		}
		if !maps.Equal(got, want) {
			t.Errorf("got %v, want %v", got, want)
		}
	})
}

func TestZeroConfigUsesTheGlobalProvider(t *testing.T) {
	if option, err := otelinbox.Metrics(otelinbox.Config{}); option == nil || err != nil {
		t.Errorf("Metrics returned %v, %v", option, err)
	}
}
