package oteltransport

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"go.opentelemetry.io/otel/attribute"
	semconv "go.opentelemetry.io/otel/semconv/v1.45.0"

	"github.com/saferetry/saferetry/transport"
)

const (
	downstreamKey = attribute.Key("saferetry.downstream")
	outcomeKey    = attribute.Key("saferetry.outcome")
	reasonKey     = attribute.Key("saferetry.reason")
	stateKey      = attribute.Key("saferetry.breaker.state")
	keyKey        = attribute.Key("saferetry.idempotency_key")

	other    = "_OTHER"
	redacted = "REDACTED"
)

// methods are those that telemetry names. A proxy can be handed any other.
type methods []string

func knownMethods() methods {
	if list := os.Getenv("OTEL_INSTRUMENTATION_HTTP_KNOWN_METHODS"); list != "" {
		return strings.Fields(strings.ReplaceAll(list, ",", " "))
	}
	return strings.Fields("GET HEAD POST PUT PATCH DELETE CONNECT OPTIONS TRACE QUERY")
}

func (m methods) label(method string) string {
	if method = cmp.Or(method, http.MethodGet); slices.Contains(m, method) {
		return method
	}
	return other
}

func spanName(method string) string {
	if method == other {
		return "HTTP"
	}
	return method
}

func requestAttributes(req *http.Request, method string) []attribute.KeyValue {
	attrs := append(serverOf(req).attributes(), semconv.HTTPRequestMethodKey.String(method), semconv.URLFull(scrub(*req.URL)))
	if method == other {
		attrs = append(attrs, semconv.HTTPRequestMethodOriginal(cmp.Or(req.Method, http.MethodGet)))
	}
	return attrs
}

// scrub hides every value of the query. The conventions list only a few names,
// and an API may take its credential under any.
func scrub(u url.URL) string {
	if u.User != nil {
		u.User = url.UserPassword(redacted, redacted)
	}
	if u.RawQuery != "" {
		fields := strings.Split(u.RawQuery, "&")
		for i, field := range fields {
			fields[i] = redacted
			// Base64 by itself, padded with "=", must not pass for a name.
			if name, value, _ := strings.Cut(field, "="); strings.Trim(value, "=") != "" {
				fields[i] = name + "=" + redacted
			}
		}
		u.RawQuery = strings.Join(fields, "&")
	}
	u.Opaque, _, _ = strings.Cut(u.Opaque, "?")
	u.Fragment = ""
	return u.String()
}

func responseAttributes(resp *http.Response) []attribute.KeyValue {
	if resp == nil {
		return nil
	}
	attrs := []attribute.KeyValue{semconv.HTTPResponseStatusCode(resp.StatusCode)}
	switch {
	case resp.ProtoMajor == 1 && resp.ProtoMinor <= 1:
		attrs = append(attrs, semconv.NetworkProtocolVersion("1."+strconv.Itoa(resp.ProtoMinor)))
	case resp.ProtoMajor == 2 || resp.ProtoMajor == 3:
		attrs = append(attrs, semconv.NetworkProtocolVersion(strconv.Itoa(resp.ProtoMajor)))
	}
	return attrs
}

func verdictAttributes(e transport.Event) []attribute.KeyValue {
	attrs := []attribute.KeyValue{outcomeKey.String(e.Outcome.String())}
	if e.Downstream != "" {
		attrs = append(attrs, downstreamKey.String(e.Downstream))
	}
	if e.Key != "" {
		attrs = append(attrs, keyKey.String(e.Key))
	}
	if e.Attempt > 1 {
		attrs = append(attrs, semconv.HTTPRequestResendCount(e.Attempt-1))
	}
	return attrs
}

// errorType is "" for a success, and for the caller's own cancellation.
func errorType(resp *http.Response, err error, sent bool) string {
	switch {
	case err == nil && resp.StatusCode >= http.StatusBadRequest:
		return strconv.Itoa(resp.StatusCode)
	case err == nil:
		return ""
	case errors.Is(err, transport.ErrOperation): // it wraps the error of an earlier call
		return "not_sent"
	case errors.Is(err, context.Canceled):
		return ""
	case !sent:
		return "not_sent"
	case timedOut(err):
		return "timeout"
	case is[*net.DNSError](err):
		return "dns"
	case is[*tls.CertificateVerificationError](err), is[tls.RecordHeaderError](err), is[tls.AlertError](err):
		return "tls"
	case errors.Is(err, syscall.ECONNREFUSED):
		return "connection_refused"
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF), errors.Is(err, syscall.ECONNRESET), errors.Is(err, syscall.EPIPE):
		return "connection_closed"
	}
	return other
}

func timedOut(err error) bool {
	timeout, ok := errors.AsType[interface {
		error
		Timeout() bool
	}](err)
	return ok && timeout.Timeout()
}

func is[E error](err error) bool {
	_, ok := errors.AsType[E](err)
	return ok
}
