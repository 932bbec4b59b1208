package oteltransport_test

import (
	"net/http"
	"testing"
	"testing/synctest"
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
