package oteltransport

import (
	"context"
	"net/http"
	"time"

	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/propagation"
	semconv "go.opentelemetry.io/otel/semconv/v1.45.0"
	"go.opentelemetry.io/otel/trace"

	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport"
)

// spans gives each attempt a span, which ends with the response's headers.
type spans struct {
	tracer     trace.Tracer
	propagator propagation.TextMapPropagator
	methods    methods
	metrics    *metrics
}

// verdictKey finds, in an attempt's context, the place for the chain's event about it.
type verdictKey struct{}

// noteVerdict hears of an attempt within the layer's RoundTrip, on its goroutine.
func noteVerdict(ctx context.Context, e transport.Event) {
	if e.Kind != transport.EventAttempt {
		return
	}
	if verdict, ok := ctx.Value(verdictKey{}).(*transport.Event); ok {
		*verdict = e
	}
}

func (s *spans) layer(next http.RoundTripper) http.RoundTripper { return spanLayer{s, next} }

type spanLayer struct {
	*spans
	next http.RoundTripper
}

func (l spanLayer) RoundTrip(req *http.Request) (*http.Response, error) {
	method, began := l.methods.label(req.Method), time.Now()
	ctx, span := l.tracer.Start(req.Context(), spanName(method),
		trace.WithSpanKind(trace.SpanKindClient), trace.WithTimestamp(began), trace.WithAttributes(requestAttributes(req, method)...))
	defer span.End() // only a panic leaves it to this

	var verdict transport.Event
	resp, err := l.next.RoundTrip(l.carrying(context.WithValue(ctx, verdictKey{}, &verdict), req))
	ended := time.Now()

	// The operation has the last word on a write, and it speaks below this layer.
	sent := verdict.Kind == transport.EventAttempt
	result := responseAttributes(resp)
	failure := errorType(resp, err, sent)
	if failure == "" && sent && err == nil && resp.StatusCode/100 == 2 && failedUnder2xx(verdict) {
		failure = other
	}
	if failure != "" {
		result = append(result, semconv.ErrorTypeKey.String(failure))
		span.SetStatus(codes.Error, description(err))
	}
	if verdict.Route != "" {
		result = append(result, semconv.URLTemplate(verdict.Route))
		span.SetName(spanName(method) + " " + verdict.Route)
	}
	span.SetAttributes(result...)
	if sent {
		span.SetAttributes(verdictAttributes(verdict)...)
		result = append(result, semconv.HTTPRequestMethodKey.String(method))
		l.metrics.recordDuration(ctx, verdict.Downstream, serverOf(req), ended.Sub(began), result)
	}
	span.End(trace.WithTimestamp(ended))
	return resp, err
}

// failedUnder2xx reports whether the chain found an error in an answer that HTTP
// calls a success. An RPC whose status is still to come has not failed.
func failedUnder2xx(verdict transport.Event) bool {
	return verdict.Outcome != policy.Succeeded && verdict.Reason != policy.ReasonPending
}

// carrying returns a copy of req that takes the span of ctx to the downstream.
func (l spanLayer) carrying(ctx context.Context, req *http.Request) *http.Request {
	traced := req.WithContext(ctx)
	if traced.Header = req.Header.Clone(); traced.Header != nil {
		l.propagator.Inject(ctx, propagation.HeaderCarrier(traced.Header))
	}
	return traced
}

// description is the cause alone, which the chain has cleared of secrets.
func description(err error) string {
	if err == nil {
		return ""
	}
	return transport.ReportOf(nil, err).Cause.Error()
}
