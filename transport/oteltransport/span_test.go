package oteltransport_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/trace"

	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport"
	"github.com/saferetry/saferetry/transport/transporttest"
)

var once = policy.Policy{Retry: policy.Retries{MaxAttempts: 1}}

func TestEachAttemptIsAClientSpanUnderTheCallersOwn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSDK(t)
		base, api := inMemory(t, transporttest.ApplyThenStatus(502), transporttest.Refuse(429))
		rt := s.transport(policy.Unkeyed(), base, transport.WithRoutes(policy.Route{Name: "pay", Host: "pay.test", Policy: policy.Keyed()}))
		ctx, parent := s.config.TracerProvider.Tracer("test").Start(t.Context(), "checkout")
		ctx, _ = policy.Begin(ctx, "order-9")

		if rep := call(ctx, rt, http.MethodPost, "http://pay.test/charges"); rep.Outcome != policy.Succeeded || api.Applied() != 1 {
			t.Fatalf("applied %d: %v", api.Applied(), rep.Err())
		}

		const request = "network.protocol.version=1.1 saferetry.downstream=pay saferetry.idempotency_key=order-9 saferetry.outcome=%s " +
			"server.address=pay.test server.port=80 url.full=http://pay.test/charges"
		want := []string{
			"Error error.type=502 http.request.method=POST http.response.status_code=502 " + fmt.Sprintf(request, "unknown"),
			"Error error.type=429 http.request.method=POST http.request.resend_count=1 http.response.status_code=429 " + fmt.Sprintf(request, "transient"),
			"Unset http.request.method=POST http.request.resend_count=2 http.response.status_code=201 " + fmt.Sprintf(request, "succeeded"),
		}
		var got []string
		for i, span := range s.spans.GetSpans() {
			got = append(got, span.Status.Code.String()+" "+text(span.Attributes))
			if span.Name != "POST" || span.SpanKind != trace.SpanKindClient || span.Parent.SpanID() != parent.SpanContext().SpanID() {
				t.Errorf("span %d is %s, of kind %v, under %v", i, span.Name, span.SpanKind, span.Parent.SpanID())
			}
			own := fmt.Sprintf("00-%s-%s-01", span.SpanContext.TraceID(), span.SpanContext.SpanID())
			if sent := api.Arrivals()[i].Header["Traceparent"]; !slices.Equal(sent, []string{own}) {
				t.Errorf("attempt %d carried %q, want %q", i, sent, own)
			}
		}
		if !slices.Equal(got, want) {
			t.Errorf("got\n%s\nwant\n%s", strings.Join(got, "\n"), strings.Join(want, "\n"))
		}
	})
}

func TestTracingKeepsAWriteAtMostOnceAndTheRequestUnchanged(t *testing.T) {
	api := transporttest.Config{IgnoreKeys: true, Plan: transporttest.Plan{Script: []transporttest.Fault{transporttest.Succeed, transporttest.ApplyThenDrop}}}.NewServer(t)
	rt := newSDK(t).transport(policy.Unkeyed(), api.Base())
	for _, want := range []policy.Outcome{policy.Succeeded, policy.Unknown} { // the second reuses the connection
		req, _ := http.NewRequest(http.MethodPost, api.URL, strings.NewReader("pay"))
		req.Header.Set("Idempotency-Key", want.String())
		resp, err := rt.RoundTrip(req)
		if err == nil {
			_, _ = io.Copy(io.Discard, resp.Body)
			resp.Body.Close()
		}
		if got := transport.ReportOf(resp, err).Outcome; got != want || len(req.Header) != 1 {
			t.Errorf("got %v, want %v; the request now has %v", got, want, req.Header)
		}
	}
	if api.Applied() != 2 {
		t.Errorf("%v", api.Arrivals())
	}
}

func TestARedirectIsAResend(t *testing.T) {
	s := newSDK(t)
	mux := http.NewServeMux()
	mux.Handle("/old", http.RedirectHandler("/new", http.StatusTemporaryRedirect))
	mux.HandleFunc("/new", func(http.ResponseWriter, *http.Request) {})
	server := httptest.NewUnstartedServer(mux)
	server.EnableHTTP2 = true
	server.StartTLS()
	defer server.Close()

	call(t.Context(), s.transport(once, server.Client().Transport), http.MethodPost, server.URL+"/old")
	spans := s.spans.GetSpans()
	if len(spans) != 2 || spans[0].Status.Code != codes.Unset ||
		valueOf(spans[1], "http.request.resend_count") != "1" || valueOf(spans[1], "network.protocol.version") != "2" {
		t.Errorf("got %+v", spans)
	}
}

func TestErrorTypes(t *testing.T) {
	dropping, hanging := transporttest.NewServer(t, transporttest.Drop), transporttest.NewServer(t, transporttest.Hang)
	refusing, closed := inMemory(t)
	untrusted := httptest.NewUnstartedServer(nil)
	untrusted.Config.ErrorLog = log.New(io.Discard, "", 0)
	untrusted.StartTLS()
	defer untrusted.Close()
	closed.Close()
	failing := func(err error) http.RoundTripper {
		return baseFunc(func(*http.Request) (*http.Response, error) { return nil, err })
	}

	for want, c := range map[string]struct {
		base    http.RoundTripper
		url     string
		timeout time.Duration
	}{
		"connection_refused": {base: refusing, url: closed.URL},
		"connection_closed":  {base: dropping.Base(), url: dropping.URL},
		"timeout":            {base: hanging.Base(), url: hanging.URL, timeout: 200 * time.Millisecond},
		"tls":                {base: &http.Transport{}, url: untrusted.URL},
		"dns":                {base: failing(&net.DNSError{IsNotFound: true}), url: "http://none.test"},
		"_OTHER":             {base: failing(errors.New("request 4711 failed")), url: "http://none.test"},
	} {
		s, p := newSDK(t), once
		p.Timeout.Attempt = c.timeout
		call(t.Context(), s.transport(p, c.base), http.MethodGet, c.url)
		span := s.spans.GetSpans()[0]
		if valueOf(span, "error.type") != want || span.Status.Code != codes.Error || span.Status.Description == "" || valueOf(span, "http.response.status_code") != "" {
			t.Errorf("want %s, got %v %s", want, span.Status, text(span.Attributes))
		}
	}
}

func TestCancellationAndALosingHedgeAreNoErrors(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSDK(t)
		base, _ := inMemory(t, transporttest.Hang, transporttest.Succeed, transporttest.Hang)
		rt := s.transport(policy.Policy{Hedge: policy.Hedge{After: time.Second}}, base)
		call(t.Context(), rt, http.MethodGet, "http://a.test")
		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(time.Second, cancel)
		call(ctx, rt, http.MethodPost, "http://a.test")
		synctest.Wait()

		spans := s.spans.GetSpans()
		if len(spans) != 3 {
			t.Fatalf("got %d spans", len(spans))
		}
		for _, span := range spans {
			if span.Status.Code != codes.Unset || valueOf(span, "error.type") != "" {
				t.Errorf("%v %s", span.Status, text(span.Attributes))
			}
		}
		s.wantCounts("saferetry.hedges", map[string]int64{"server.address=a.test": 1})
	})
}

func TestARepeatThatTheOperationRefusesIsNotARequest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSDK(t)
		base, api := inMemory(t, transporttest.ApplyThenHang)
		p := once
		p.Keyed = true
		rt := s.transport(p, base)
		ctx, _ := policy.Begin(t.Context(), "")
		for _, key := range []string{"first", "second"} { // as an SDK that makes its own
			req, _ := http.NewRequestWithContext(ctx, http.MethodPost, "http://a.test", nil)
			req.Header.Set("Idempotency-Key", key)
			_, _ = rt.RoundTrip(req)
		}

		if spans := s.spans.GetSpans(); len(api.Arrivals()) != 1 || len(spans) != 2 || valueOf(spans[1], "error.type") != "not_sent" {
			t.Errorf("got %+v after %v", spans, api.Arrivals())
		}
		s.wantCounts("http.client.request.duration", map[string]int64{
			"error.type=timeout http.request.method=POST server.address=a.test server.port=80": 1,
		})
	})
}

func TestNoSecretIsExported(t *testing.T) {
	for url, want := range map[string]string{
		"https://me:hunter2@a.test/p?token=hunter2&sig=hunter2#hunter2": "https://REDACTED:REDACTED@a.test/p?token=REDACTED&sig=REDACTED",
		"https://hunter2@a.test:8443/p?hunter2":                         "https://REDACTED:REDACTED@a.test:8443/p?REDACTED",
		"https://a.test/p?hunter2==&a=1;b=hunter2":                      "https://a.test/p?REDACTED&a=REDACTED",
		"https://[::1]/a%2Fb":                                           "https://[::1]/a%2Fb",
	} {
		s := newSDK(t)
		rt := s.transport(once, baseFunc(func(req *http.Request) (*http.Response, error) {
			return nil, fmt.Errorf("cannot reach %q", strings.Split(req.URL.String(), "#")[0])
		}))
		call(t.Context(), rt, http.MethodPost, url)
		span := s.spans.GetSpans()[0]
		exported := fmt.Sprint(text(span.Attributes), span.Status, span.Events, s.counts("http.client.request.duration"), s.counts("saferetry.calls"))
		if got := valueOf(span, "url.full"); got != want || strings.Contains(exported, "hunter2") {
			t.Errorf("want %s in\n%s", want, exported)
		}
	}
}

func TestAnUnknownMethodIsNamedOnlyOnItsSpan(t *testing.T) {
	for known, want := range map[string]string{"": "HTTP _OTHER PURGE", "GET, PURGE": "PURGE PURGE "} {
		t.Setenv("OTEL_INSTRUMENTATION_HTTP_KNOWN_METHODS", known)
		s := newSDK(t)
		base, _ := inMemory(t)
		call(t.Context(), s.transport(once, base), "PURGE", "http://a.test")
		span := s.spans.GetSpans()[0]
		method := valueOf(span, "http.request.method")
		if got := span.Name + " " + method + " " + valueOf(span, "http.request.method_original"); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
		s.wantCounts("http.client.request.duration", map[string]int64{
			"http.request.method=" + method + " http.response.status_code=200 network.protocol.version=1.1 server.address=a.test server.port=80": 1,
		})
	}
}

func TestAPanicEndsTheSpan(t *testing.T) {
	s := newSDK(t)
	defer func() {
		if recover() == nil || len(s.spans.GetSpans()) != 1 {
			t.Errorf("got %d spans, want one and the panic", len(s.spans.GetSpans()))
		}
	}()
	call(t.Context(), s.transport(once, baseFunc(func(*http.Request) (*http.Response, error) { panic("base") })), http.MethodGet, "http://a.test")
}
