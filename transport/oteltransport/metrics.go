package oteltransport

import (
	"context"
	"errors"
	"net/url"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport"
)

type metrics struct {
	duration metric.Float64Histogram
	counters map[transport.EventKind]metric.Int64Counter

	// An event does not tell the scheme, so the counters name no port.
	servers, hosts *roster
}

var counters = []struct {
	kind                    transport.EventKind
	name, unit, description string
}{
	{transport.EventCall, "saferetry.calls", "{call}", "Calls that have ended, by outcome."},
	{transport.EventRetry, "saferetry.retries", "{retry}", "Retries decided on, by the outcome of the attempt that failed."},
	{transport.EventHedge, "saferetry.hedges", "{hedge}", "Second attempts of slow reads."},
	{transport.EventRefusal, "saferetry.refusals", "{attempt}", "Attempts refused locally, by reason."},
	{transport.EventBreaker, "saferetry.breaker.transitions", "{transition}", "Changes of a circuit breaker, by the state entered."},
	{transport.EventTenantBreaker, "saferetry.tenant_breaker.transitions", "{transition}", "Changes of a tenant's own breaker, by the state entered."},
	{transport.EventLimit, "saferetry.overloads", "{overload}", "Times that the adaptive limit was set."},
	{transport.EventEndpointDown, "saferetry.endpoint.outages", "{outage}", "Times that an endpoint went down."},
	{transport.EventFallback, "saferetry.fallbacks", "{call}", "Reads that got a fallback, by the reason that they failed."},
	{transport.EventForget, "saferetry.evictions", "{eviction}", "Times that state was forgotten to keep within a bound."},
}

func newMetrics(meter metric.Meter, maxHosts int) (*metrics, error) {
	duration, err := meter.Float64Histogram("http.client.request.duration",
		metric.WithUnit("s"),
		metric.WithDescription("Duration of HTTP client requests."),
		metric.WithExplicitBucketBoundaries(.005, .01, .025, .05, .075, .1, .25, .5, .75, 1, 2.5, 5, 7.5, 10))
	m := &metrics{
		duration: duration,
		counters: map[transport.EventKind]metric.Int64Counter{},
		servers:  newRoster(maxHosts),
		hosts:    newRoster(maxHosts),
	}
	for _, c := range counters {
		counter, failed := meter.Int64Counter(c.name, metric.WithUnit(c.unit), metric.WithDescription(c.description))
		m.counters[c.kind], err = counter, errors.Join(err, failed)
	}
	return m, err
}

func (m *metrics) recordDuration(ctx context.Context, downstream string, to server, took time.Duration, result []attribute.KeyValue) {
	attrs := append(m.servers.attributes(downstream, to), result...)
	m.duration.Record(ctx, took.Seconds(), metric.WithAttributes(attrs...))
}

func (m *metrics) observe(ctx context.Context, e transport.Event) {
	counter := m.counters[e.Kind]
	if counter == nil || e.Kind == transport.EventLimit && e.Limit == 0 || e.Kind == transport.EventFallback && e.Status == 0 {
		return
	}
	if e.Kind == transport.EventForget { // it has no host
		counter.Add(ctx, 1, metric.WithAttributes(withDownstream(e.Downstream)...))
		return
	}
	attrs := m.hosts.attributes(e.Downstream, server{address: (&url.URL{Host: e.Host}).Hostname()})
	if e.Kind == transport.EventCall || e.Kind == transport.EventRetry {
		attrs = append(attrs, outcomeKey.String(e.Outcome.String()))
	}
	if e.Priority != policy.Normal && (e.Kind == transport.EventCall || e.Kind == transport.EventRefusal) {
		attrs = append(attrs, attribute.String("saferetry.priority", e.Priority.String()))
	}
	if e.Reason != "" {
		attrs = append(attrs, reasonKey.String(string(e.Reason)))
	}
	if e.To != "" {
		attrs = append(attrs, stateKey.String(string(e.To)))
	}
	counter.Add(ctx, 1, metric.WithAttributes(attrs...))
}
