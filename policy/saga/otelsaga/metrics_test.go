package otelsaga_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"

	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/policy/saga"
	"github.com/saferetry/saferetry/policy/saga/otelsaga"
)

type Order struct{ Mishap string }

// store stands for a driver's runner.
type store struct{ err error }

func (s *store) Count(context.Context) (saga.Counts, error) {
	return saga.Counts{Saga: "checkout", Active: 3, Overdue: 2 * time.Second}, s.err
}

func watched(provider *sdkmetric.MeterProvider, config saga.Config[Order], runner *store, use func(*saga.Saga[Order])) error {
	metrics, err := otelsaga.New(provider) // nil means the global provider
	if err != nil {
		return err
	}
	config.OnEvent = metrics.Observe

	watch, err := metrics.Watch(runner.Count)
	if err != nil {
		return err
	}
	defer func() { _ = watch.Unregister() }()

	checkout, err := saga.New(config)
	if err == nil {
		use(checkout)
	}
	return err
}

var config = saga.Config[Order]{Name: "checkout", Steps: []saga.Step[Order]{
	{
		Name: "pay",
		Do:   func(context.Context, *Order) error { time.Sleep(time.Second); return nil },
		Undo: func(context.Context, *Order) error { return nil },
	},
	{
		Name: "ship", Policy: policy.Policy{Retry: policy.Retries{MaxAttempts: 1}},
		Inquire: func(context.Context, *Order) (saga.Finding, error) { return saga.Undecided, nil },
		Do: func(_ context.Context, o *Order) error {
			return map[string]error{"lost": errors.New("no answer"), "rejected": policy.Mark(errors.New("no"), policy.Permanent)}[o.Mishap]
		},
	},
}}

// collect returns a line for each series, without the prefix that every name has.
func collect(t *testing.T, reader sdkmetric.Reader) string {
	var all metricdata.ResourceMetrics
	if err := reader.Collect(t.Context(), &all); err != nil {
		t.Fatal(err)
	}
	var lines []string
	for _, m := range all.ScopeMetrics[0].Metrics {
		add := func(attrs attribute.Set, value string) {
			lines = append(lines, fmt.Sprintf("%s %s: %s", m.Name, attrs.Encoded(attribute.DefaultEncoder()), value))
		}
		switch data := m.Data.(type) {
		case metricdata.Histogram[float64]:
			for _, p := range data.DataPoints {
				add(p.Attributes, fmt.Sprint(p.Count, " in ", p.Sum))
			}
		case metricdata.Sum[int64]:
			for _, p := range data.DataPoints {
				add(p.Attributes, fmt.Sprint(p.Value))
			}
		case metricdata.Gauge[int64]:
			for _, p := range data.DataPoints {
				add(p.Attributes, fmt.Sprint(p.Value))
			}
		case metricdata.Gauge[float64]:
			for _, p := range data.DataPoints {
				add(p.Attributes, fmt.Sprint(p.Value))
			}
		}
	}
	slices.Sort(lines)
	return strings.NewReplacer("saferetry.saga.", "", "saferetry.", "").Replace(strings.Join(lines, "\n"))
}

func TestSagasAreMeasured(t *testing.T) {
	const want = `overdue name=checkout: 2
step.duration outcome=permanent,call=run,name=checkout,step=ship,undo=false: 1 in 0
step.duration outcome=succeeded,call=run,name=checkout,step=pay,undo=false: 3 in 3
step.duration outcome=succeeded,call=run,name=checkout,step=pay,undo=true: 1 in 0
step.duration outcome=succeeded,call=run,name=checkout,step=ship,undo=false: 1 in 0
step.duration outcome=unknown,call=inquiry,name=checkout,step=ship,undo=false: 1 in 0
step.duration outcome=unknown,call=run,name=checkout,step=ship,undo=false: 1 in 0
stops reason=in doubt,name=checkout,status=halted: 1
stops name=checkout,status=compensated: 1
stops name=checkout,status=completed: 1
unfinished name=checkout,status=active: 3
unfinished name=checkout,status=halted: 0`
	synctest.Test(t, func(t *testing.T) {
		reader, runner := sdkmetric.NewManualReader(), new(store)
		var handled error
		otel.SetErrorHandler(otel.ErrorHandlerFunc(func(err error) { handled = err }))
		err := watched(sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader)), config, runner, func(checkout *saga.Saga[Order]) {
			for _, mishap := range []string{"none", "lost", "rejected"} {
				_, _ = checkout.Run(t.Context(), mishap, Order{mishap})
			}
			if got := collect(t, reader); got != want {
				t.Errorf("got\n%s", got)
			}
			runner.err = errors.New("the database is down")
			if got := collect(t, reader); strings.Contains(got, "unfinished") || !strings.Contains(got, "stops") || !errors.Is(handled, runner.err) {
				t.Errorf("with the store down, got %v and\n%s", handled, got)
			}
		})
		if err != nil {
			t.Fatal(err)
		}
	})
}
