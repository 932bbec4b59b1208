package transport

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"testing"
	"testing/synctest"
	"time"

	"github.com/saferetry/saferetry/policy"
)

// countPings plays an HTTP/2 server that never answers a request, until the client hangs up.
func countPings(conn net.Conn) (pings int) {
	const preface, settings, ping = 24, 4, 6
	_, _ = io.CopyN(io.Discard, conn, preface)
	go func() { _, _ = conn.Write([]byte{0, 0, 0, settings, 0, 0, 0, 0, 0}) }()
	for header := make([]byte, 9); ; {
		if _, err := io.ReadFull(conn, header); err != nil {
			return pings
		}
		if header[3] == ping {
			pings++
		}
		_, _ = io.CopyN(io.Discard, conn, int64(header[0])<<16|int64(header[1])<<8|int64(header[2]))
	}
}

func TestTheDefaultBaseSendsNoPingDuringALongCall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		near, far := net.Pipe()
		base := newBase()
		base.Proxy, base.Protocols = nil, new(http.Protocols)
		base.Protocols.SetUnencryptedHTTP2(true)
		base.DialContext = func(context.Context, string, string) (net.Conn, error) { return near, nil }
		time.AfterFunc(time.Hour, func() { _ = far.Close() })
		p := policy.Policy{Timeout: policy.Timeouts{Total: policy.Forever}}
		go func() {
			req, _ := http.NewRequestWithContext(t.Context(), http.MethodPost, "http://api.invalid", nil)
			_, _ = MustNew(p, WithBase(base)).RoundTrip(req) //nolint:bodyclose // there is no response
		}()
		began := time.Now()
		if pings := countPings(far); pings != 0 || time.Since(began) != time.Hour {
			t.Errorf("%d pings, and the connection lasted %v", pings, time.Since(began))
		}
	})
}

func TestTheDefaultBaseReadsAProxysStatusWhateverItsPhrase(t *testing.T) {
	for status, want := range map[string]policy.Outcome{"407 Who Are You": policy.Permanent, "503 Forbidden": policy.Transient} {
		proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			conn, _, _ := http.NewResponseController(w).Hijack()
			defer conn.Close()
			_, _ = io.WriteString(conn, "HTTP/1.1 "+status+"\r\n\r\n")
		}))
		base := newBase()
		base.Proxy = http.ProxyURL(&url.URL{Scheme: "http", Host: proxy.Listener.Addr().String()})
		req, _ := http.NewRequestWithContext(t.Context(), http.MethodPost, "https://api.invalid", nil)
		_, err := MustNew(policy.Policy{Retry: policy.Retries{MaxAttempts: 1}}, WithBase(base)).RoundTrip(req) //nolint:bodyclose // there is no response
		if policy.OutcomeOf(err) != want || errors.Unwrap(err).Error() != status[4:] {
			t.Errorf("%s: got %v, want %v", status, err, want)
		}
		proxy.Close()
	}
}
