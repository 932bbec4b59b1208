package bench_test

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/saferetry/saferetry/policy"
)

const (
	answer  = `{"ok":true}`
	stubURL = "http://api.test/v1/charges"
)

// stub is a base that reads the request and answers at once.
type stub struct{}

func (stub) RoundTrip(req *http.Request) (*http.Response, error) {
	if req.Body != nil {
		_, _ = io.Copy(io.Discard, req.Body)
		_ = req.Body.Close()
	}
	return &http.Response{StatusCode: http.StatusOK, Header: http.Header{}, Body: io.NopCloser(strings.NewReader(answer)), Request: req}, nil
}

func loopback(tb testing.TB) (string, http.RoundTripper) {
	api := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if n, _ := io.Copy(io.Discard, r.Body); n != int64(len(charge)) {
			w.WriteHeader(http.StatusBadRequest)
		}
		_, _ = io.WriteString(w, answer)
	}))
	base := &http.Transport{MaxIdleConnsPerHost: 1024}
	tb.Cleanup(api.Close)
	tb.Cleanup(base.CloseIdleConnections)
	return api.URL + "/v1/charges", base
}

// run shares b.N calls among the callers, after a call by each to warm up.
func run(b *testing.B, callers int, call func(n int) error) {
	b.ReportAllocs()
	for _, calls := range []int{callers, b.N} {
		b.ResetTimer()
		var next atomic.Int64
		var all sync.WaitGroup
		for range callers {
			all.Go(func() {
				for n := int(next.Add(1)); n <= calls; n = int(next.Add(1)) {
					if err := call(n); err != nil {
						b.Error(err)
						return
					}
				}
			})
		}
		all.Wait()
	}
}

func BenchmarkStub(b *testing.B) {
	for _, method := range []string{http.MethodGet, http.MethodPost} {
		for _, c := range clients {
			b.Run(fmt.Sprintf("%s/client=%s", method, c.name), func(b *testing.B) {
				call := c.over(stub{})
				run(b, 1, func(int) error { return call(method, stubURL) })
			})
		}
	}
}

func BenchmarkFeatures(b *testing.B) {
	for i, call := range []caller{through(stub{}), withEverything(stub{}), withAdaptiveFailsafe(stub{})} {
		b.Run("client="+[]string{"net-http", "saferetry", "failsafe"}[i], func(b *testing.B) {
			run(b, 1, func(int) error { return call(http.MethodPost, stubURL) })
		})
	}
}

func BenchmarkLoopback(b *testing.B) {
	for _, callers := range []int{1, 64} {
		for _, c := range clients {
			b.Run(fmt.Sprintf("callers=%d/client=%s", callers, c.name), func(b *testing.B) {
				url, base := loopback(b)
				call := c.over(base)
				run(b, callers, func(int) error { return call(http.MethodPost, url) })
			})
		}
	}
}

// BenchmarkScale warms up every case before it times any, so that all run with
// the same live heap. The collector would otherwise favour the small ones.
func BenchmarkScale(b *testing.B) {
	type scale struct {
		name    string
		callers int
		call    func(n int) error
	}
	var cases []scale
	spread := func(name string, callers int, urls []string, routes []policy.Route) {
		client := through(ours(stub{}, routes...))
		call := func(n int) error { return client(http.MethodPost, urls[n%len(urls)]) }
		for n := range urls {
			if err := call(n); err != nil {
				b.Fatal(err)
			}
		}
		cases = append(cases, scale{name, callers, call})
	}
	for _, n := range []int{10, 1000} {
		var hosts, paths []string
		var routes []policy.Route
		for i := range n {
			prefix := fmt.Sprintf("/r%04d", i)
			hosts, paths = append(hosts, fmt.Sprintf("http://h%04d.test/charges", i)), append(paths, "http://api.test"+prefix+"/charges")
			routes = append(routes, policy.Route{Name: prefix, Host: "api.test", PathPrefix: prefix, Policy: fullPolicy()})
		}
		spread(fmt.Sprint("hosts=", n), 1, hosts, nil)
		spread(fmt.Sprint("routes=", n), 1, paths, routes)
	}
	for _, callers := range []int{64, 640} {
		spread(fmt.Sprint("callers=", callers), callers, []string{stubURL}, nil)
	}
	for _, c := range cases {
		b.Run(c.name, func(b *testing.B) { run(b, c.callers, c.call) })
	}
	runtime.KeepAlive(cases)
}
