//go:build unix

package nginx_test

import (
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/saferetry/saferetry/policy"
)

// manualsLines returns the block that the manual gives for a proxy.
func manualsLines(t *testing.T, proxy string) string {
	page := strings.ReplaceAll(string(must(os.ReadFile("../../docs/unknown.md"))), "\r\n", "\n")
	_, rest, found := strings.Cut(page, "```"+proxy+"\n")
	if !found {
		t.Fatalf("the manual has no lines for %s", proxy)
	}
	lines, _, _ := strings.Cut(rest, "```")
	return lines
}

// eachTellingProxy runs test with a way to start each proxy as the manual sets it up.
func eachTellingProxy(t *testing.T, test func(t *testing.T, start func(origin string) *proxy)) {
	t.Run("nginx", func(t *testing.T) {
		eachProtocol(t, func(t *testing.T, http2 bool) {
			test(t, func(origin string) *proxy {
				return startNginx(t, http2, origin, manualsLines(t, "nginx"), "proxy_read_timeout 500ms;")
			})
		})
	})
	t.Run("HAProxy", func(t *testing.T) {
		eachProtocol(t, func(t *testing.T, http2 bool) {
			test(t, func(origin string) *proxy { return startHAProxy(t, http2, origin, manualsLines(t, "haproxy")) })
		})
	})
}

var trusting = policy.Policy{Proxy: policy.Proxy{Name: "edge"}}

func TestAProxySaysThatItDidNotForward(t *testing.T) {
	eachTellingProxy(t, func(t *testing.T, start func(string) *proxy) {
		o := newOrigin(t)
		px := start(o.address())
		if rep := px.post(px.client(t, policy.Unkeyed()), "/charges", "order 9"); rep.Outcome != policy.Unknown || rep.Attempts != 1 {
			t.Errorf("without trust: %+v, want Unknown after 1 attempt", rep)
		}
		if rep := px.post(px.client(t, trusting), "/charges", "order 9"); rep.Outcome != policy.Transient || rep.Attempts != 4 {
			t.Errorf("with trust: %+v, want Transient after 4 attempts", rep)
		}

		// The origin comes up for the second attempt, commits it, and dies.
		rep := px.post(px.client(t, trusting, beforeRetry(func() { o.start(t) })), "/charges", "order 9")
		if rep.Outcome != policy.Unknown || rep.Attempts != 2 || len(o.commits()) != 1 {
			t.Errorf("%+v with commits %q, want Unknown after 2 attempts and one commit", rep, o.commits())
		}
	})
}

func TestAProxyNeverSaysSoOfAWriteThatArrived(t *testing.T) {
	for name, answer := range map[string]http.HandlerFunc{
		"the origin hangs":        func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() },
		"it drops the connection": func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) },
		"it answers 503":          func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusServiceUnavailable) },
		"it relays the signal": func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Proxy-Status", "edge; error=destination_unavailable")
			w.WriteHeader(http.StatusBadGateway)
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			eachTellingProxy(t, func(t *testing.T, start func(string) *proxy) {
				for _, reused := range []bool{false, true} {
					var commits atomic.Int32
					api := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
						if _, _ = io.Copy(io.Discard, r.Body); r.Method == http.MethodPost {
							commits.Add(1)
							answer(w, r)
						}
					}))
					t.Cleanup(api.Close)
					px := start(api.URL)
					client := px.client(t, trusting)
					if reused {
						px.warm(t, client)
					}
					if rep := px.post(client, "/charges", "order 9"); rep.Outcome != policy.Unknown || rep.Attempts != 1 || commits.Load() > 1 {
						t.Errorf("reused %t: %+v after %d commits, want Unknown after 1 attempt", reused, rep, commits.Load())
					}
				}
			})
		})
	}
}

func TestHAProxyDoesNotSaySoOfAnAnswerThatARuleHides(t *testing.T) {
	var commits atomic.Int32
	api := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		commits.Add(1)
		w.WriteHeader(http.StatusInternalServerError)
	}))
	t.Cleanup(api.Close)
	for _, rule := range []string{"deny deny_status 503", "return status 503 default-errorfiles"} {
		commits.Store(0)
		px := startHAProxy(t, false, api.URL, manualsLines(t, "haproxy")+"http-response "+rule+" if { status ge 500 }\n")
		if rep := px.post(px.client(t, trusting), "/charges", "order 9"); rep.Outcome != policy.Unknown || rep.Status != 503 || commits.Load() != 1 {
			t.Errorf("%s: %+v after %d commits, want Unknown after one", rule, rep, commits.Load())
		}
	}
}
