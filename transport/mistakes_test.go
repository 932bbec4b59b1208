package transport_test

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"testing"
	"testing/iotest"

	"github.com/saferetry/saferetry/circuit"
	"github.com/saferetry/saferetry/transport"
)

func TestACallersMistakeIsNeitherRetriedNorCounted(t *testing.T) {
	api := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { _, _ = io.Copy(io.Discard, r.Body) }))
	defer api.Close()
	for name, spoil := range map[string]func(*http.Request){
		"a header's name":     func(r *http.Request) { r.Header["Bad Name"] = []string{"x"} },
		"a header's value":    func(r *http.Request) { r.Header.Set("Authorization", "token\n") },
		"a trailer":           func(r *http.Request) { r.Trailer = http.Header{"Bad Name": {"x"}} },
		"a forbidden trailer": func(r *http.Request) { r.ContentLength, r.Trailer = -1, http.Header{"Content-Length": {"1"}} },
		"no header":           func(r *http.Request) { r.Header = nil },
		"the scheme":          func(r *http.Request) { r.URL.Scheme = "ftp" },
		"https to plain HTTP": func(r *http.Request) { r.URL.Scheme = "https" },
		"the method":          func(r *http.Request) { r.Method = "GET IT" },
		"a control character": func(r *http.Request) { r.URL.RawQuery = "a=\n" },
		"a short body":        func(r *http.Request) { r.ContentLength = 100 },
		"a long body":         func(r *http.Request) { r.ContentLength = 2 },
		"a length, no body":   func(r *http.Request) { r.Body, r.GetBody = nil, nil },
		"a body that fails":   func(r *http.Request) { r.Body, r.GetBody = io.NopCloser(iotest.ErrReader(errors.New("disk"))), nil },
	} {
		for _, method := range []string{"GET", "POST"} {
			p := briefly(touchy())
			p.Keyed, p.Retry.MaxAttempts = true, 4
			told := 0 // now and then net/http says only that it closed the connection, which is worth a retry
			rt := transport.MustNew(p, transport.WithObserver(func(_ context.Context, e transport.Event) {
				if e.Kind == transport.EventAttempt && !errors.Is(e.Err, net.ErrClosed) {
					told++
				}
			}))
			req := request(t.Context(), method, api.URL, "amount=5")
			spoil(req)
			resp, err := rt.RoundTrip(req)
			got := transport.ReportOf(resp, err)
			if err == nil {
				_ = resp.Body.Close()
			}
			if told > 1 || rt.Snapshot()[0].Breaker != circuit.Closed {
				t.Errorf("%s, %s: the breaker is %s after %d attempts: %v", name, method, rt.Snapshot()[0].Breaker, got.Attempts, err)
			}
			rt.CloseIdleConnections()
		}
	}
}

func TestALayersOwnFailureIsNotHeldAgainstTheHost(t *testing.T) {
	failing := func(http.RoundTripper) http.RoundTripper {
		return baseFunc(func(*http.Request) (*http.Response, error) { return nil, errors.New("the token service is down") })
	}
	rt := over(answering(reply(200)), touchy(), transport.WithAttemptLayers(failing))
	if timedGet(t.Context(), rt); rt.Snapshot()[0].Breaker != circuit.Closed {
		t.Error("the breaker opened, though the host was never asked")
	}
}
