package traps_test

import (
	"context"
	"io"
	"net"
	"net/http"
	"net/http/httptrace"
	"strings"
	"sync"
	"testing"

	"go.uber.org/goleak"

	"github.com/saferetry/saferetry/transport/transporttest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

type roundTripFunc func(*http.Request) (*http.Response, error)

func (f roundTripFunc) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }

// forgetful starts a server that applies every write that arrives, and returns a base for it.
func forgetful(t *testing.T, script ...transporttest.Fault) (*transporttest.Server, *http.Transport) {
	api := transporttest.Config{IgnoreKeys: true, Plan: transporttest.Plan{Script: script}}.NewServer(t)
	base := api.Base()
	t.Cleanup(base.CloseIdleConnections)
	return api, base
}

// post returns a request with a GetBody, or with no body if text is "".
func post(ctx context.Context, url, text string) *http.Request {
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, url, strings.NewReader(text))
	if err != nil {
		panic(err)
	}
	return req
}

// send returns the status, or 0 and the error.
func send(rt http.RoundTripper, req *http.Request) (int, error) {
	resp, err := rt.RoundTrip(req)
	if err != nil {
		return 0, err
	}
	defer resp.Body.Close()
	_, err = io.Copy(io.Discard, resp.Body)
	return resp.StatusCode, err
}

// piped returns a transport whose connections end in serve.
func piped(t *testing.T, serve func(far net.Conn)) *http.Transport {
	return &http.Transport{DialContext: func(context.Context, string, string) (net.Conn, error) {
		near, far := net.Pipe()
		context.AfterFunc(t.Context(), func() { far.Close() })
		go serve(far)
		return near, nil
	}}
}

func mute(far net.Conn) { _, _ = io.Copy(io.Discard, far) }

// hooks records which of the trace's hooks fire, in order.
type hooks struct {
	mu    sync.Mutex
	fired []string
}

func (h *hooks) on(ctx context.Context) context.Context {
	note := func(name string) {
		h.mu.Lock()
		defer h.mu.Unlock()
		h.fired = append(h.fired, name)
	}
	return httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{
		GetConn:      func(string) { note("GetConn") },
		GotConn:      func(httptrace.GotConnInfo) { note("GotConn") },
		WroteHeaders: func() { note("WroteHeaders") },
	})
}

func (h *hooks) String() string {
	h.mu.Lock()
	defer h.mu.Unlock()
	return strings.Join(h.fired, " ")
}
