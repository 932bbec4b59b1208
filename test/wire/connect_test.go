package wire_test

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httptrace"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/net/dns/dnsmessage"
	"golang.org/x/net/http2"

	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport/transporttest"
)

// counting starts a TLS server that counts the requests which reach its handler.
func counting(t *testing.T, config *tls.Config) (*httptest.Server, *atomic.Int32) {
	var applied atomic.Int32
	server := unstarted(t, func(http.ResponseWriter, *http.Request) { applied.Add(1) })
	server.TLS = config
	server.StartTLS()
	return server, &applied
}

func trusting(server *httptest.Server) *http.Transport {
	return server.Client().Transport.(*http.Transport)
}

func TestFailedHandshake(t *testing.T) {
	tests := []struct {
		name     string
		server   *tls.Config
		client   func(*tls.Config)
		outcome  policy.Outcome
		attempts int
	}{
		{"unknown authority", nil, func(c *tls.Config) { c.RootCAs = nil }, policy.Permanent, 1},
		{"another name", nil, func(c *tls.Config) { c.ServerName = "other.invalid" }, policy.Permanent, 1},
		{"expired", nil, func(c *tls.Config) { c.Time = func() time.Time { return time.Now().AddDate(500, 0, 0) } }, policy.Permanent, 1},
		{"no shared version", &tls.Config{MinVersion: tls.VersionTLS13}, func(c *tls.Config) { c.MaxVersion = tls.VersionTLS12 }, policy.Permanent, 1},
		{
			"the server's own error",
			&tls.Config{GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) { return nil, errors.New("reloading") }},
			func(*tls.Config) {}, policy.Transient, maxAttempts,
		},
	}
	for _, tt := range tests {
		t.Run(tt.name, func(t *testing.T) {
			server, applied := counting(t, tt.server)
			base := trusting(server)
			tt.client(base.TLSClientConfig)
			xnet := &http2.Transport{TLSClientConfig: withHTTP1(base.TLSClientConfig)} //nolint:staticcheck // deprecated, and still in use as a base
			for _, base := range []http.RoundTripper{base, wrapped(base), xnet} {
				call(clientOver(base, unkeyed()), post(t.Context(), server.URL)).want(t, tt.outcome, tt.attempts)
				call(clientOver(base, unkeyed()), request(t.Context(), http.MethodGet, server.URL, nil)).want(t, tt.outcome, tt.attempts)
			}
			wantCount(t, "applied", applied.Load(), 0)
		})
	}
}

// withHTTP1 lets x/net's handshake get as far as the certificate.
func withHTTP1(config *tls.Config) *tls.Config {
	config = config.Clone()
	config.NextProtos = []string{"h2", "http/1.1"}
	return config
}

func TestTLSToAPlainPortIsPermanent(t *testing.T) {
	api := forgetful(t)
	url := strings.Replace(api.URL, "http:", "https:", 1)
	call(clientOver(closing(t, api.Base()), unkeyed()), post(t.Context(), url)).want(t, policy.Permanent, 1)
}

func TestHandshakeCutShortIsTransient(t *testing.T) {
	listener := listen(t)
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			conn.Close()
		}
	}()
	end := call(clientOver(closing(t, &http.Transport{}), unkeyed()), post(t.Context(), "https://"+listener.Addr().String()))
	end.want(t, policy.Transient, maxAttempts)
}

// The same deadline error means "not sent" before a connection, and doubt after it.
func TestDeadlineProvesNothingWasSentOnlyBeforeAConnection(t *testing.T) {
	mute := func(t *testing.T) func(context.Context, string, string) (net.Conn, error) {
		return func(context.Context, string, string) (net.Conn, error) {
			near, far := net.Pipe()
			context.AfterFunc(t.Context(), func() { far.Close() })
			return near, nil
		}
	}
	tests := []struct {
		name, url string
		base      func(*testing.T) *http.Transport
		outcome   policy.Outcome
		attempts  int
	}{
		{"dial", "http://api.invalid", func(t *testing.T) *http.Transport {
			return &http.Transport{DialContext: func(context.Context, string, string) (net.Conn, error) {
				<-t.Context().Done()
				return nil, errRefused
			}}
		}, policy.Transient, maxAttempts},
		{"handshake", "https://api.invalid", func(t *testing.T) *http.Transport {
			return &http.Transport{DialContext: mute(t)}
		}, policy.Transient, maxAttempts},
		{"handshake, by the base's timeout", "https://api.invalid", func(t *testing.T) *http.Transport {
			return &http.Transport{DialContext: mute(t), TLSHandshakeTimeout: time.Millisecond}
		}, policy.Transient, maxAttempts},
		{"CONNECT", "https://api.invalid", func(t *testing.T) *http.Transport {
			return &http.Transport{DialContext: mute(t), Proxy: proxyAt("proxy.invalid")}
		}, policy.Transient, maxAttempts},
		{"write", "http://api.invalid", func(t *testing.T) *http.Transport {
			return &http.Transport{DialContext: mute(t)}
		}, policy.Unknown, 1},
		{"answer, by the base's timeout", "http://api.invalid", func(t *testing.T) *http.Transport {
			base := inMemory(t, transporttest.ApplyThenHang).Base()
			base.ResponseHeaderTimeout = time.Millisecond
			return base
		}, policy.Unknown, 1},
	}
	for _, tt := range tests {
		t.Run(tt.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				p := unkeyed()
				p.Timeout.Attempt = time.Second
				end := call(clientOver(tt.base(t), p), post(t.Context(), tt.url))
				end.want(t, tt.outcome, tt.attempts)
				if timeout, ok := errors.AsType[net.Error](end.err); !ok || !timeout.Timeout() {
					t.Errorf("%v is not a timeout", end.err)
				}
			})
		})
	}
}

// resolverAnswering returns a resolver whose every query goes down a pipe, and gets code.
func resolverAnswering(code dnsmessage.RCode) *net.Resolver {
	return &net.Resolver{PreferGo: true, Dial: func(context.Context, string, string) (net.Conn, error) {
		near, far := net.Pipe()
		go func() {
			defer far.Close()
			packet := make([]byte, 1500)
			n, _ := far.Read(packet)
			var m dnsmessage.Message
			if n < 2 || m.Unpack(packet[2:n]) != nil { // two bytes of length come first
				return
			}
			m.Response, m.RecursionAvailable, m.RCode = true, true, code
			if answer, err := m.Pack(); err == nil {
				_, _ = far.Write(append([]byte{byte(len(answer) >> 8), byte(len(answer))}, answer...))
			}
		}()
		return near, nil
	}}
}

func TestFailedLookupIsTransient(t *testing.T) {
	for _, code := range []dnsmessage.RCode{dnsmessage.RCodeNameError, dnsmessage.RCodeServerFailure} {
		dialer := &net.Dialer{Resolver: resolverAnswering(code)}
		end := call(clientOver(&http.Transport{DialContext: dialer.DialContext}, unkeyed()), post(t.Context(), "http://api.invalid."))
		end.want(t, policy.Transient, maxAttempts)
		if failed, ok := errors.AsType[*net.DNSError](end.err); !ok || failed.IsNotFound != (code == dnsmessage.RCodeNameError) {
			t.Errorf("%v: got %v, want the resolver's error", code, end.err)
		}
	}
}

func TestRequestThatCanNeverBeSentIsPermanent(t *testing.T) {
	spoilers := map[string]func(*http.Request){
		"header value":      func(r *http.Request) { r.Header.Set("X-Note", "a\nb") },
		"header name":       func(r *http.Request) { r.Header.Set("X Note", "a") },
		"trailer":           func(r *http.Request) { r.Trailer = http.Header{"X-Sum": {"a\nb"}} },
		"forbidden trailer": func(r *http.Request) { r.Trailer, r.ContentLength = http.Header{"Content-Length": {"1"}}, -1 },
		"method":            func(r *http.Request) { r.Method = "PO ST" },
		"scheme":            func(r *http.Request) { r.URL.Scheme = "ftp" },
		"no host":           func(r *http.Request) { r.URL.Host = "" },
		"port":              func(r *http.Request) { r.URL.Host = "127.0.0.1:99999" },
		"length, no body":   func(r *http.Request) { r.Body, r.GetBody = nil, nil },
		"control character": func(r *http.Request) { r.URL.Opaque = "a\x01" },
	}
	overBothProtocols(t, func(t *testing.T, start starter) {
		url, base := start(func(http.ResponseWriter, *http.Request) {})
		for name, spoil := range spoilers {
			if name == "length, no body" && strings.HasPrefix(url, "https") {
				continue // HTTP/2 sends it without the length
			}
			t.Run(name, func(t *testing.T) {
				req := post(t.Context(), url)
				spoil(req)
				base := closing(t, base.Clone()) // an open HTTP/2 connection skips the check of the method
				// HTTP/1 closes the connection of a request that it cannot write, and now
				// and then reports that close in place of the cause, which costs an attempt.
				p := keyed()
				p.Retry.MaxAttempts = 10
				if end := call(clientOver(base, p), req); end.Outcome != policy.Permanent || end.Attempts == p.Retry.MaxAttempts {
					t.Errorf("got %v, want it permanent at once", end.err)
				}
			})
		}
	})
}

func TestCallersTraceHearsEachAttemptAndLeavesTheProofIntact(t *testing.T) {
	var asked, wrote atomic.Int32
	ctx := httptrace.WithClientTrace(t.Context(), &httptrace.ClientTrace{
		GetConn:      func(string) { asked.Add(1) },
		WroteHeaders: func() { wrote.Add(1) },
	})
	api := forgetful(t, transporttest.Refuse(429), transporttest.ApplyThenDrop)
	client := clientOver(closing(t, api.Base()), unkeyed())

	call(client, post(ctx, "http://"+deadAddress(t))).want(t, policy.Transient, maxAttempts)
	wantCount(t, "GetConn", asked.Load(), maxAttempts)

	call(client, request(ctx, http.MethodPost, api.URL, nil)).want(t, policy.Unknown, 2)
	wantCount(t, "applied", api.Applied(), 1)
	if wrote.Load() < 2 {
		t.Errorf("WroteHeaders fired %d times for 2 attempts", wrote.Load())
	}
}
