package wire_test

import (
	"context"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"syscall"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport"
	"github.com/saferetry/saferetry/transport/transporttest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const (
	payload     = `{"amount":100}`
	maxAttempts = 3
)

func keyed() policy.Policy   { return quick(policy.Keyed()) }
func unkeyed() policy.Policy { return quick(policy.Unkeyed()) }

func quick(p policy.Policy) policy.Policy {
	p.Retry.MaxAttempts, p.Retry.Backoff = maxAttempts, policy.Fixed(0)
	return p
}

type roundTripFunc func(*http.Request) (*http.Response, error)

func (f roundTripFunc) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }

// wrapped hides the type of base, as a logging or tracing wrapper does.
func wrapped(base http.RoundTripper) http.RoundTripper { return roundTripFunc(base.RoundTrip) }

// closing closes the idle connections of base when the test ends.
func closing[T interface{ CloseIdleConnections() }](t *testing.T, base T) T {
	t.Cleanup(base.CloseIdleConnections)
	return base
}

func clientOver(base http.RoundTripper, p policy.Policy, options ...transport.Option) *http.Client {
	return &http.Client{Transport: transport.MustNew(p, append(options, transport.WithBase(base))...)}
}

// forgetful starts a server that applies every write that arrives.
func forgetful(t *testing.T, script ...transporttest.Fault) *transporttest.Server {
	return transporttest.Config{IgnoreKeys: true, Plan: transporttest.Plan{Script: script}}.NewServer(t)
}

// inMemory starts a server that honours keys, for a synctest bubble.
func inMemory(t *testing.T, script ...transporttest.Fault) *transporttest.Server {
	return transporttest.Config{InMemory: true, Plan: transporttest.Plan{Script: script}}.NewServer(t)
}

// unstarted returns a silent server that is closed when the test ends.
func unstarted(t *testing.T, handler http.HandlerFunc) *httptest.Server {
	server := httptest.NewUnstartedServer(handler)
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	t.Cleanup(func() {
		server.CloseClientConnections()
		server.Close()
	})
	return server
}

func serve(t *testing.T, handler http.HandlerFunc) *httptest.Server {
	server := unstarted(t, handler)
	server.Start()
	return server
}

// overBothProtocols runs test over HTTP/1.1 and HTTP/2. Its start function
// serves a handler, and returns the server's URL and a base that reaches it.
func overBothProtocols(t *testing.T, test func(t *testing.T, start starter)) {
	for _, name := range []string{"http1", "http2"} {
		t.Run(name, func(t *testing.T) {
			test(t, func(handler http.HandlerFunc) (string, *http.Transport) {
				server := unstarted(t, handler)
				if server.EnableHTTP2 = name == "http2"; server.EnableHTTP2 {
					server.StartTLS()
				} else {
					server.Start()
				}
				return server.URL, server.Client().Transport.(*http.Transport)
			})
		})
	}
}

type starter func(http.HandlerFunc) (url string, base *http.Transport)

// deadAddress returns a loopback address that refuses connections. Its port is
// bound but not listening, so no other process can take it meanwhile.
func deadAddress(t *testing.T) string {
	t.Helper()
	listener := listen(t)
	conn, err := net.Dial("tcp", listener.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { conn.Close() })
	return conn.LocalAddr().String()
}

func listen(t *testing.T) net.Listener {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { listener.Close() })
	return listener
}

var errRefused = &net.OpError{Op: "dial", Net: "tcp", Err: syscall.ECONNREFUSED}

func request(ctx context.Context, method, url string, body io.Reader) *http.Request {
	req, err := http.NewRequestWithContext(ctx, method, url, body)
	if err != nil {
		panic(err)
	}
	return req
}

func post(ctx context.Context, url string) *http.Request {
	return request(ctx, http.MethodPost, url, strings.NewReader(payload))
}

// stream hides the type of a reader, so that the request has no GetBody and no length.
func stream(text string) io.Reader { return struct{ io.Reader }{strings.NewReader(text)} }

// ending is all that a caller can learn from one call.
type ending struct {
	policy.Report
	resp *http.Response
	body string
	err  error // of the call, or else of reading its body
}

func call(client *http.Client, req *http.Request) ending {
	resp, err := client.Do(req)
	end := ending{Report: transport.ReportOf(resp, err), resp: resp, err: err}
	if err == nil {
		defer resp.Body.Close()
		body, err := io.ReadAll(resp.Body)
		end.body, end.err = string(body), err
	}
	return end
}

func (e ending) want(t *testing.T, outcome policy.Outcome, attempts int) {
	t.Helper()
	if e.Outcome != outcome || e.Attempts != attempts {
		t.Errorf("got %v after %d attempts (status %d, error %v), want %v after %d", e.Outcome, e.Attempts, e.Status, e.err, outcome, attempts)
	}
}

func wantCount[N int | int32](t *testing.T, what string, got, want N) {
	t.Helper()
	if got != want {
		t.Errorf("%s: %d, want %d", what, got, want)
	}
}

// wantTruth checks both invariants against the number of times that a write was applied.
func wantTruth(t *testing.T, outcome policy.Outcome, applied int) {
	t.Helper()
	switch {
	case applied > 1:
		t.Errorf("applied %d times (outcome %v)", applied, outcome)
	case outcome != policy.Unknown && (outcome == policy.Succeeded) != (applied == 1):
		t.Errorf("false verdict: %v, and applied %d times", outcome, applied)
	}
}

// await fails the test unless done comes. The limit only turns a hang into a failure.
func await[T any](t *testing.T, what string, done <-chan T) (value T) {
	t.Helper()
	select {
	case value = <-done:
	case <-time.After(20 * time.Second):
		t.Fatalf("still waiting for %s", what)
	}
	return value
}
