package wire_test

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/saferetry/saferetry/policy"
)

// In TLS 1.3 the client finishes its handshake first, so the verdict on its
// certificate races the write. Each case runs often, to meet every order.
func TestRejectedClientCertificateIsPermanent(t *testing.T) {
	bodies := map[string]string{"none": "", "small": payload, "large": strings.Repeat("x", 1<<20)}
	for name, tt := range map[string]struct {
		version          uint16
		http2, presented bool
	}{
		"1.2":                 {tls.VersionTLS12, false, false},
		"1.2, unknown":        {tls.VersionTLS12, true, true},
		"1.3":                 {tls.VersionTLS13, false, false},
		"1.3, unknown":        {tls.VersionTLS13, false, true},
		"1.3, http2":          {tls.VersionTLS13, true, false},
		"1.3, http2, unknown": {tls.VersionTLS13, true, true},
	} {
		for size, body := range bodies {
			t.Run(name+"/"+size, func(t *testing.T) {
				var applied atomic.Int32
				server := unstarted(t, func(http.ResponseWriter, *http.Request) { applied.Add(1) })
				server.EnableHTTP2 = tt.http2
				server.TLS = &tls.Config{MaxVersion: tt.version, ClientAuth: tls.RequireAndVerifyClientCert, ClientCAs: x509.NewCertPool()}
				server.StartTLS()
				alerts := 0
				for range 3 {
					for _, method := range []string{http.MethodPost, http.MethodGet} {
						base := closing(t, trusting(server).Clone())
						if tt.presented {
							base.TLSClientConfig.Certificates = server.TLS.Certificates
						}
						end := call(clientOver(base, unkeyed()), request(t.Context(), method, server.URL, strings.NewReader(body)))
						// In TLS 1.3 a write may meet the hang-up first, and net/http then drops the connection unread.
						switch heard := strings.Contains(fmt.Sprint(end.Err()), "remote error: tls"); {
						case !tt.http2 || tt.version != tls.VersionTLS13:
							end.want(t, policy.Permanent, 1)
							alerts++
						case heard:
							end.want(t, policy.Permanent, end.Attempts)
							alerts++
						}
					}
				}
				if alerts == 0 {
					t.Error("no call heard the server's alert")
				}
				wantCount(t, "applied", applied.Load(), 0)
			})
		}
	}
}

// A server may say anything in an error of HTTP/2, and none of it is an alert.
func TestTextOfAnAlertProvesNothing(t *testing.T) {
	server := unstarted(t, func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		conn, _, _ := http.NewResponseController(w).Hijack()
		defer conn.Close()
		_, _ = io.WriteString(conn, "remote error: tls: certificate required\r\n\r\n")
	})
	server.StartTLS()
	call(clientOver(trusting(server), unkeyed()), post(t.Context(), server.URL)).want(t, policy.Unknown, 1)
}

func TestSOCKSRefusal(t *testing.T) {
	const accepted = "\x05\x00"
	for name, tt := range map[string]struct {
		replies  []string
		outcome  policy.Outcome
		attempts int
	}{
		"no method":        {[]string{"\x05\xff"}, policy.Permanent, 1},
		"wrong password":   {[]string{"\x05\x02", "\x01\x01"}, policy.Permanent, 1},
		"not allowed":      {[]string{accepted, "\x05\x02\x00\x01"}, policy.Permanent, 1},
		"host unreachable": {[]string{accepted, "\x05\x04\x00\x01"}, policy.Transient, maxAttempts},
	} {
		t.Run(name, func(t *testing.T) {
			listener := listen(t)
			go func() {
				for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
					for _, reply := range tt.replies {
						_, _ = conn.Read(make([]byte, 512))
						_, _ = io.WriteString(conn, reply)
					}
					conn.Close()
				}
			}()
			base := &http.Transport{Proxy: http.ProxyURL(&url.URL{Scheme: "socks5", Host: listener.Addr().String(), User: url.UserPassword("app", "secret")})}
			call(clientOver(base, unkeyed()), post(t.Context(), "http://api.invalid")).want(t, tt.outcome, tt.attempts)
		})
	}
}
