package wire_test

import (
	"io"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport/transporttest"
)

func proxyAt(host string) func(*http.Request) (*url.URL, error) {
	return http.ProxyURL(&url.URL{Scheme: "http", Host: host, User: url.UserPassword("app", "proxy-secret")})
}

// throughProxy returns a base that reaches api through a forward proxy, which
// goes nowhere else. The proxy answers its first requests with refusals; 0 hangs up.
func throughProxy(t *testing.T, api *transporttest.Server, refusals ...int) (*http.Transport, *atomic.Int32) {
	origin, _ := url.Parse(api.URL)
	forward := &httputil.ReverseProxy{
		Rewrite:      func(r *httputil.ProxyRequest) { r.SetURL(origin) },
		Transport:    &http.Transport{DisableKeepAlives: true}, // so that the proxy itself resends nothing
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, _ error) { w.WriteHeader(http.StatusBadGateway) },
	}
	var requests atomic.Int32
	proxy := serve(t, func(w http.ResponseWriter, r *http.Request) {
		switch n := int(requests.Add(1)); {
		case n <= len(refusals) && refusals[n-1] == 0:
			panic(http.ErrAbortHandler)
		case n <= len(refusals):
			w.WriteHeader(refusals[n-1])
		case r.Method == http.MethodConnect:
			tunnel(w, origin.Host)
		default:
			forward.ServeHTTP(w, r)
		}
	})
	base := closing(t, api.Base())
	base.Proxy = proxyAt(proxy.Listener.Addr().String())
	return base, &requests
}

func tunnel(w http.ResponseWriter, to string) {
	far, err := net.Dial("tcp", to)
	if err != nil {
		w.WriteHeader(http.StatusBadGateway)
		return
	}
	defer far.Close()
	near, _, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return
	}
	defer near.Close()
	_, _ = io.WriteString(near, "HTTP/1.1 200 OK\r\n\r\n")
	go func() {
		_, _ = io.Copy(far, near)
		far.Close()
	}()
	_, _ = io.Copy(near, far)
}

func TestForwardProxy(t *testing.T) {
	const plain, connect = false, true
	drop := []transporttest.Fault{transporttest.ApplyThenDrop}
	tests := []struct {
		name              string
		tunnelled, keyed  bool
		refusals          []int
		script            []transporttest.Fault
		outcome           policy.Outcome
		attempts, applied int
	}{
		{"502 after the origin committed", plain, false, nil, drop, policy.Unknown, 1, 1},
		{"the same, keyed", plain, true, nil, drop, policy.Succeeded, 2, 1},
		{"the proxy's own 503 looks the same", plain, false, []int{503}, nil, policy.Unknown, 1, 0},
		{"the proxy hangs up", plain, false, []int{0}, nil, policy.Unknown, 1, 0},
		{"407", plain, false, []int{407}, nil, policy.Permanent, 1, 0},

		{"a refused CONNECT carried no write", connect, false, []int{502, 503, 504}, nil, policy.Transient, 3, 0},
		{"so it is retried", connect, false, []int{502, 0}, nil, policy.Succeeded, 3, 1},
		{"407 to CONNECT", connect, false, []int{407}, nil, policy.Permanent, 1, 0},
		{"403 to CONNECT", connect, false, []int{403}, nil, policy.Permanent, 1, 0},
		{"429 to CONNECT", connect, false, []int{429}, nil, policy.Succeeded, 2, 1},
		{"a reset in the tunnel", connect, false, nil, drop, policy.Unknown, 1, 1},
		{"a reset in the tunnel, keyed", connect, true, nil, drop, policy.Succeeded, 2, 1},
	}
	for _, tt := range tests {
		t.Run(tt.name, func(t *testing.T) {
			api := transporttest.Config{HTTP2: tt.tunnelled, IgnoreKeys: !tt.keyed, Plan: transporttest.Plan{Script: tt.script}}.NewServer(t)
			base, requests := throughProxy(t, api, tt.refusals...)
			end := call(clientOver(base, quick(policy.Policy{Keyed: tt.keyed})), post(t.Context(), api.URL))
			end.want(t, tt.outcome, tt.attempts)
			wantCount(t, "applied", api.Applied(), tt.applied)
			if requests.Load() == 0 {
				t.Error("the proxy was not used")
			}
		})
	}
}

func TestDeadProxyIsTransientAndKeepsItsPassword(t *testing.T) {
	for _, scheme := range []string{"http://", "https://"} {
		base := &http.Transport{Proxy: proxyAt(deadAddress(t))}
		end := call(clientOver(base, unkeyed()), post(t.Context(), scheme+"api.invalid"))
		end.want(t, policy.Transient, maxAttempts)
		if strings.Contains(end.err.Error(), "proxy-secret") {
			t.Errorf("the error shows the password: %v", end.err)
		}
	}
}

func TestWriteIsNotResentOnAReusedConnectionToAProxy(t *testing.T) {
	api := forgetful(t)
	base, requests := throughProxy(t, api, http.StatusTooManyRequests, 0)
	call(clientOver(base, unkeyed()), request(t.Context(), http.MethodPost, api.URL, nil)).want(t, policy.Unknown, 2)
	wantCount(t, "requests at the proxy", requests.Load(), 2)
}
