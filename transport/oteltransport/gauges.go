package oteltransport

import (
	"context"
	"errors"
	"net/url"
	"runtime"
	"weak"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/metric"

	"github.com/saferetry/saferetry/circuit"
	"github.com/saferetry/saferetry/transport"
)

// hostGauge is one field of a snapshot. Hosts that share their attributes show the
// worst of their values.
type hostGauge struct {
	name, unit, description string
	lowIsWorse              bool
	applies                 func(*transport.HostState) bool
	value                   func(*transport.HostState) float64
}

var hostGauges = [...]hostGauge{
	{"saferetry.breaker.open", "{breaker}", "1 while the host's breaker refuses attempts.", false, sendsItself,
		func(s *transport.HostState) float64 {
			return oneIf(s.Breaker != circuit.Closed && s.Breaker != circuit.ForcedClosed)
		}},
	{"saferetry.adaptive_limit", "{attempt}", "The adaptive limit on attempts in flight, while there is one.", true, isLimited,
		func(s *transport.HostState) float64 { return s.Limit }},
	{"saferetry.tenants.failing", "{tenant}", "Tenants whose own breaker is open.", false, sendsItself,
		func(s *transport.HostState) float64 { return float64(s.TenantsFailing) }},

	{"saferetry.retry_budget.tokens", "{token}", "Tokens left in the retry budget.", true, ownsLimits,
		func(s *transport.HostState) float64 { return s.Budget }},
	{"saferetry.rate_limit.tokens", "{token}", "Tokens of the rate limit; below zero while attempts wait.", true, ownsLimits,
		func(s *transport.HostState) float64 { return s.RateTokens }},
	{"saferetry.rate_limit.pause", "s", "What is left of a pause that the downstream asked for.", false, ownsLimits,
		func(s *transport.HostState) float64 { return s.HeldFor.Seconds() }},
	{"saferetry.bulkhead.in_flight", "{attempt}", "Slots of the bulkhead that are taken.", false, ownsLimits,
		func(s *transport.HostState) float64 { return float64(s.InFlight) }},
	{"saferetry.bulkhead.queued", "{attempt}", "Attempts that wait for a slot.", false, ownsLimits,
		func(s *transport.HostState) float64 { return float64(s.Queued) }},
	{"saferetry.tenants.limited", "{tenant}", "Tenants that a rate limit holds back.", false, ownsLimits,
		func(s *transport.HostState) float64 { return float64(s.TenantsLimited) }},

	{"saferetry.endpoint.down", "{endpoint}", "1 while the endpoint is down, and waits for a probe.", false, isEndpoint,
		func(s *transport.HostState) float64 { return oneIf(s.RestsFor > 0) }},
	{"saferetry.endpoint.latency", "s", "How long the endpoint's successes have lately taken.", false, isEndpoint,
		func(s *transport.HostState) float64 { return s.Latency.Seconds() }},
}

func sendsItself(s *transport.HostState) bool { return s.Endpoints == 0 }
func isLimited(s *transport.HostState) bool   { return s.Limit > 0 }
func isEndpoint(s *transport.HostState) bool  { return s.EndpointOf != "" }
func ownsLimits(s *transport.HostState) bool  { return s.EndpointOf == "" }

func oneIf(condition bool) float64 {
	if condition {
		return 1
	}
	return 0
}

// gauges reads a transport's state from one snapshot at each collection.
type gauges struct {
	breakers metric.Int64ObservableUpDownCounter
	ofHosts  [len(hostGauges)]metric.Float64ObservableGauge
	hosts    *roster
}

// watchState holds the transport weakly, because it has no Close and the provider outlives it.
func watchState(meter metric.Meter, rt *transport.Transport, hosts *roster) (err error) {
	g := &gauges{hosts: hosts}
	g.breakers, err = meter.Int64ObservableUpDownCounter("saferetry.breakers",
		metric.WithUnit("{breaker}"), metric.WithDescription("Circuit breakers in each state."))
	instruments := []metric.Observable{g.breakers}
	for i, h := range hostGauges {
		gauge, failed := meter.Float64ObservableGauge(h.name, metric.WithUnit(h.unit), metric.WithDescription(h.description))
		g.ofHosts[i], instruments, err = gauge, append(instruments, gauge), errors.Join(err, failed)
	}
	if err != nil {
		return err
	}

	watched := weak.Make(rt)
	registration, err := meter.RegisterCallback(func(_ context.Context, o metric.Observer) error {
		if rt := watched.Value(); rt != nil {
			snapshot := rt.Snapshot()
			g.observeBreakers(o, snapshot)
			g.observeHosts(o, snapshot)
		}
		return nil
	}, instruments...)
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

var states = []circuit.State{circuit.Closed, circuit.Open, circuit.HalfOpen, circuit.ForcedClosed, circuit.ForcedOpen}

// observeBreakers counts the breakers in each state. Adding up their changes would
// drift, as a breaker can be forgotten without one.
func (g *gauges) observeBreakers(o metric.Observer, snapshot []transport.HostState) {
	counts := map[string]map[circuit.State]int64{}
	for _, s := range snapshot {
		if counts[s.Downstream] == nil {
			counts[s.Downstream] = map[circuit.State]int64{}
		}
		if sendsItself(&s) {
			counts[s.Downstream][s.Breaker]++
		}
	}
	for downstream, count := range counts {
		for _, state := range states { // zeros too, so that an alert can clear
			o.ObserveInt64(g.breakers, count[state], metric.WithAttributes(withDownstream(downstream, stateKey.String(string(state)))...))
		}
	}
}

func (g *gauges) observeHosts(o metric.Observer, snapshot []transport.HostState) {
	type series struct {
		downstream string
		server     server
	}
	type reading struct {
		value float64
		taken bool
	}
	worst := map[series]*[len(hostGauges)]reading{}
	for i := range snapshot {
		s := &snapshot[i]
		at := series{s.Downstream, server{address: (&url.URL{Host: s.Host}).Hostname()}}
		if !g.hosts.admit(at.downstream, at.server) {
			at.server = server{address: other}
		}
		if worst[at] == nil {
			worst[at] = new([len(hostGauges)]reading)
		}
		for n, h := range hostGauges {
			if r, value := &worst[at][n], h.value(s); h.applies(s) && (!r.taken || value < r.value == h.lowIsWorse) {
				*r = reading{value, true}
			}
		}
	}
	for at, readings := range worst {
		attrs := metric.WithAttributes(withDownstream(at.downstream, at.server.attributes()...)...)
		for n, r := range readings {
			if r.taken {
				o.ObserveFloat64(g.ofHosts[n], r.value, attrs)
			}
		}
	}
}
