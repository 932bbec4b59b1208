package oteltransport_test

import (
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"

	"go.opentelemetry.io/otel/codes"

	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport"
)

func TestTheServerIsTheOneInTheHostHeader(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSDK(t)
		base, _ := inMemory(t)
		req, _ := http.NewRequestWithContext(t.Context(), http.MethodGet, "http://10.0.0.7:8080/", nil)
		req.Host = "Pay.test"
		resp, err := s.transport(once, base).RoundTrip(req)
		if err != nil {
			t.Fatal(err)
		}
		resp.Body.Close()

		span := s.spans.GetSpans()[0]
		if valueOf(span, "server.address") != "pay.test" || valueOf(span, "server.port") != "80" {
			t.Errorf("got %s", text(span.Attributes))
		}
		s.wantCounts("http.client.request.duration", map[string]int64{
			"http.request.method=GET http.response.status_code=200 network.protocol.version=1.1 server.address=pay.test server.port=80": 1,
		})
	})
}

func TestARoutesPatternIsTheTemplate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSDK(t)
		base, _ := inMemory(t)
		rt := s.transport(once, base, transport.WithRoutes(
			policy.Route{Name: "shop", PathPrefix: "/refunds"}, policy.Route{Name: "shop", PathPrefix: "/orders/{id}/capture"}))
		call(t.Context(), rt, http.MethodPost, "http://shop.test/orders/1/capture")
		call(t.Context(), rt, http.MethodPost, "http://shop.test/orders/2/capture")

		if span := s.spans.GetSpans()[0]; span.Name != "POST /orders/{id}/capture" || valueOf(span, "url.template") != "/orders/{id}/capture" {
			t.Errorf("got %s with %s", span.Name, text(span.Attributes))
		}
		s.wantCounts("http.client.request.duration", map[string]int64{
			"http.request.method=POST http.response.status_code=201 network.protocol.version=1.1 saferetry.downstream=shop " +
				"server.address=shop.test server.port=80 url.template=/orders/{id}/capture": 2,
		})
	})
}

func TestAnErrorUnderA200FailsItsSpan(t *testing.T) {
	s := newSDK(t)
	base := baseFunc(func(*http.Request) (*http.Response, error) {
		return &http.Response{StatusCode: http.StatusOK, Body: io.NopCloser(strings.NewReader(`{"ok": false, "error": "not_authed"}`))}, nil
	})
	call(t.Context(), s.transport(policy.Slack(), base), http.MethodPost, "http://slack.test/api/chat.postMessage")
	if span := s.spans.GetSpans()[0]; span.Status.Code != codes.Error || valueOf(span, "saferetry.outcome") != "permanent" {
		t.Errorf("got %v with %s", span.Status, text(span.Attributes))
	}
}
