package transport

import (
	"context"
	"log/slog"

	"github.com/saferetry/saferetry/circuit"
	"github.com/saferetry/saferetry/policy"
)

// LogTo returns an observer that logs each event to logger, or to the default
// logger if that is nil.
//
// A call whose outcome is Unknown is an error, as someone may have to look it up.
// The warnings are a call given up as Transient, a breaker that opens, an endpoint
// that goes down, an adaptive limit that is set, and state that is forgotten.
// Retries, lookups, fallbacks, cut bodies and other changes of state are
// information. The rest is for debugging.
func LogTo(logger *slog.Logger) func(context.Context, Event) {
	return func(ctx context.Context, e Event) {
		to := logger
		if to == nil {
			to = slog.Default()
		}
		if level := levelOf(e); to.Enabled(ctx, level) {
			to.LogAttrs(ctx, level, "saferetry "+string(e.Kind), attrsOf(e)...)
		}
	}
}

func levelOf(e Event) slog.Level {
	switch {
	case e.Kind == EventCall && e.Outcome == policy.Unknown:
		return slog.LevelError
	case e.Kind == EventCall && e.Outcome == policy.Transient, e.To == circuit.Open, e.To == circuit.ForcedOpen, e.Kind == EventForget, e.Limit > 0,
		e.Kind == EventEndpointDown:
		return slog.LevelWarn
	case e.Kind == EventRetry, e.Kind == EventCut, e.Kind == EventLookup, e.Kind == EventBreaker, e.Kind == EventTenantBreaker, e.Kind == EventLimit,
		e.Kind == EventEndpointUp, e.Kind == EventFallback:
		return slog.LevelInfo
	}
	return slog.LevelDebug
}

func attrsOf(e Event) []slog.Attr {
	attrs := make([]slog.Attr, 0, 10)
	add := func(present bool, attr slog.Attr) {
		if present {
			attrs = append(attrs, attr)
		}
	}
	hasOutcome := e.Kind == EventAttempt || e.Kind == EventRetry || e.Kind == EventCall
	add(e.Downstream != "", slog.String("downstream", e.Downstream))
	add(e.Host != "", slog.String("host", e.Host))
	add(e.EndpointOf != "" && e.EndpointOf != e.Host, slog.String("endpoint_of", e.EndpointOf))
	add(e.Method != "", slog.String("method", e.Method))
	add(e.Tenant != "", slog.String("tenant", e.Tenant))
	add(e.Priority != policy.Normal, slog.String("priority", e.Priority.String()))
	add(e.Key != "", slog.String("key", e.Key))
	add(e.Attempt != 0, slog.Int("attempt", e.Attempt))
	add(hasOutcome, slog.String("outcome", e.Outcome.String()))
	add(e.Status != 0, slog.Int("status", e.Status))
	add(e.Duration != 0, slog.Duration("duration", e.Duration))
	add(e.Reason != "", slog.String("reason", string(e.Reason)))
	add(e.Kind == EventLookup, slog.String("finding", e.Finding.String()))
	add(e.SettledBy != "", slog.String("settled_by", string(e.SettledBy)))
	add(e.From != "", slog.String("from", string(e.From)))
	add(e.To != "", slog.String("to", string(e.To)))
	add(e.Kind == EventLimit, slog.Float64("limit", e.Limit))
	if e.Err != nil {
		attrs = append(attrs, slog.String("error", e.Err.Error()))
	}
	return attrs
}
