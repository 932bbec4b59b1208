package oteltransport

import (
	"context"
	"runtime"
	"weak"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/metric"

	"github.com/saferetry/saferetry/circuit"
	"github.com/saferetry/saferetry/transport"
)

var states = []circuit.State{circuit.Closed, circuit.Open, circuit.HalfOpen, circuit.ForcedClosed, circuit.ForcedOpen}

// watchBreakers counts the breakers in each state at every collection. Adding up
// their changes would drift, as a breaker can be forgotten without one.
//
// The provider outlives the transport, which has no Close, so it holds it weakly.
func watchBreakers(meter metric.Meter, rt *transport.Transport) error {
	breakers, err := meter.Int64ObservableUpDownCounter("saferetry.breakers",
		metric.WithUnit("{breaker}"), metric.WithDescription("Circuit breakers in each state."))
	if err != nil {
		return err
	}
	watched := weak.Make(rt)
	registration, err := meter.RegisterCallback(func(_ context.Context, o metric.Observer) error {
		for downstream, count := range countStates(watched.Value()) {
			for _, state := range states { // zeros too, so that an alert can clear
				o.ObserveInt64(breakers, count[state], metric.WithAttributes(withDownstream(downstream, stateKey.String(string(state)))...))
			}
		}
		return nil
	}, breakers)
	if err != nil {
		return err
	}
	runtime.AddCleanup(rt, func(r metric.Registration) {
		if err := r.Unregister(); err != nil {
			otel.Handle(err)
		}
	}, registration)
	return nil
}

func countStates(rt *transport.Transport) map[string]map[circuit.State]int64 {
	if rt == nil {
		return nil
	}
	counts := map[string]map[circuit.State]int64{}
	for _, s := range rt.Snapshot() {
		if counts[s.Downstream] == nil {
			counts[s.Downstream] = map[circuit.State]int64{}
		}
		counts[s.Downstream][s.Breaker]++
	}
	return counts
}
