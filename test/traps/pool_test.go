package traps_test

import (
	"context"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"sync/atomic"
	"testing"
)

// The tests of this file are behind transport/internal/pool.

func TestUnwritableRequestWithCloseRetiresAnHTTP2Connection(t *testing.T) {
	arrivals := make(chan string, 5) // the connection of each request
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { arrivals <- r.RemoteAddr }))
	server.EnableHTTP2 = true
	server.StartTLS()
	defer server.Close()
	base := server.Client().Transport

	for _, closes := range []bool{false, true} {
		if _, err := send(base, post(t.Context(), server.URL, "")); err != nil {
			t.Fatal(err)
		}
		probe := post(t.Context(), server.URL, "")
		probe.URL, probe.Close = &url.URL{Scheme: "https", Host: probe.URL.Host, Opaque: "\x00"}, closes
		if _, err := send(base, probe); err == nil {
			t.Fatal("the probe was answered")
		}
	}
	if _, err := send(base, post(t.Context(), server.URL, "")); err != nil || len(arrivals) != 3 {
		t.Fatalf("%d requests arrived, error %v; want 3", len(arrivals), err)
	}
	// Connections are compared and not counted, since net/http may dial a spare one.
	if first, second, third := <-arrivals, <-arrivals, <-arrivals; second != first || third == first {
		t.Errorf("the requests came from %s, %s and %s; want only the last on a new connection", first, second, third)
	}
}

// So idle connections are closed just before an attempt, and not on a timer.
func TestCloseIdleConnectionsAlsoClosesThoseThatBecomeIdleBeforeTheNextRequest(t *testing.T) {
	var conns atomic.Int32
	base := &http.Transport{DialContext: func(ctx context.Context, network, address string) (net.Conn, error) {
		conns.Add(1)
		return new(net.Dialer).DialContext(ctx, network, address)
	}}
	defer base.CloseIdleConnections()
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		base.CloseIdleConnections()
		_, _ = io.WriteString(w, "answer")
	}))
	defer server.Close()
	for range 2 {
		if _, err := send(base, post(t.Context(), server.URL, "")); err != nil {
			t.Fatal(err)
		}
	}
	if conns.Load() != 2 {
		t.Errorf("%d connections, want 2", conns.Load())
	}
}
