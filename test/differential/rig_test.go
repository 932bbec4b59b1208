package differential_test

import (
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/cookiejar"
	"net/http/httptest"
	"regexp"
	"strings"
	"testing"

	"github.com/mccutchen/go-httpbin/v2/httpbin"
	"go.uber.org/goleak"

	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/test/wire/relay"
	"github.com/saferetry/saferetry/transport"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

type roundTripFunc func(*http.Request) (*http.Response, error)

func (f roundTripFunc) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }

// A chain puts something around a base.
type chain func(base *http.Transport) http.RoundTripper

func plain(base *http.Transport) http.RoundTripper { return base }

func quick(p policy.Policy) policy.Policy {
	p.Retry.Backoff = policy.Fixed(0)
	return p
}

func under(p policy.Policy) chain {
	return func(base *http.Transport) http.RoundTripper { return transport.MustNew(p, transport.WithBase(base)) }
}

var chains = map[string]chain{
	"unkeyed": under(quick(policy.Unkeyed())),
	"with layers and limits": func(base *http.Transport) http.RoundTripper {
		p := quick(policy.Keyed())
		p.Bulkhead.MaxInFlight, p.Rate.PerSecond, p.Hedge.After = 1, 1e6, policy.Forever
		passing := func(next http.RoundTripper) http.RoundTripper { return roundTripFunc(next.RoundTrip) }
		return transport.MustNew(p, transport.WithBase(base), transport.WithCallLayers(passing), transport.WithAttemptLayers(passing))
	},
}

// A site is a server.
type site struct{ *httptest.Server }

func newSite(t *testing.T, http2 bool, handler http.Handler) site {
	server := httptest.NewUnstartedServer(handler)
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	if server.EnableHTTP2 = http2; http2 {
		server.StartTLS()
	} else {
		server.Start()
	}
	t.Cleanup(server.Close)
	return site{server}
}

// keyless is go-httpbin, without the key that would show in its echoes.
func keyless() http.Handler {
	bin := httpbin.New(httpbin.WithMaxBodySize(4 << 20))
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		r.Header.Del("Idempotency-Key")
		bin.ServeHTTP(w, r)
	})
}

func overBothProtocols(t *testing.T, test func(t *testing.T, s site)) {
	for name, http2 := range map[string]bool{"http1": false, "http2": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, newSite(t, http2, keyless()))
		})
	}
}

// client returns a new client of the site, and the relay that it goes through.
func (s site) client(t *testing.T, around chain) (*http.Client, *relay.Relay) {
	base := s.Client().Transport.(*http.Transport).Clone()
	network := relay.New(t, new(net.Dialer).DialContext)
	base.DialContext = network.Dial
	t.Cleanup(base.CloseIdleConnections)
	jar, _ := cookiejar.New(nil)
	return &http.Client{Transport: around(base), Jar: jar}, network
}

// A probe is a request that can be made any number of times.
type probe struct {
	method, path string
	body         func() io.Reader
	adjust       func(*http.Request)
}

func (p probe) request(ctx context.Context, url string) *http.Request {
	var body io.Reader
	if p.body != nil {
		body = p.body()
	}
	req, err := http.NewRequestWithContext(ctx, p.method, url+p.path, body)
	if err != nil {
		panic(err)
	}
	if p.adjust != nil {
		p.adjust(req)
	}
	return req
}

// A sight is all that a caller sees of one exchange.
type sight struct {
	text string
	err  error // of the call, or else of reading its body
}

// varying matches what differs between any two answers: times, and the client's port.
var varying = regexp.MustCompile(`"origin": ?"[^"]*"|"timestamp":\d+|(?m)^(Date|Last-Modified|Server-Timing): .*$`)

func see(client *http.Client, req *http.Request) sight {
	resp, err := client.Do(req)
	if err != nil {
		return sight{err: err}
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	body = varying.ReplaceAll(body, nil)

	var text strings.Builder
	fmt.Fprintln(&text, resp.Proto, resp.Status, "from", resp.Request.Method, resp.Request.URL)
	fmt.Fprintln(&text, resp.ContentLength, resp.TransferEncoding, resp.Uncompressed, resp.Close, resp.TLS != nil)
	_ = resp.Header.Write(&text)
	fmt.Fprintln(&text, "trailers:")
	_ = resp.Trailer.Write(&text)
	start := body[:min(len(body), 600)]
	fmt.Fprintf(&text, "%d bytes, %x: %q", len(body), sha256.Sum256(body), start)
	return sight{varying.ReplaceAllString(text.String(), ""), err}
}
