package differential_test

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/saferetry/saferetry/test/wire/relay"
)

func withHeader(name, value string) func(*http.Request) {
	return func(req *http.Request) { req.Header.Set(name, value) }
}

func text(size int) string { return strings.Repeat("0123456789abcdefg", size/17+1)[:size] }

func small() io.Reader { return strings.NewReader(`{"amount":100}`) }

func probes() map[string]probe {
	all := map[string]probe{
		"range":          {http.MethodGet, "/range/1000", nil, withHeader("Range", "bytes=10-499")},
		"range too far":  {http.MethodGet, "/range/10", nil, withHeader("Range", "bytes=50-")},
		"not modified":   {http.MethodGet, "/etag/a", nil, withHeader("If-None-Match", `"a"`)},
		"precondition":   {http.MethodPut, "/etag/a", small, withHeader("If-Match", `"b"`)},
		"own gzip":       {http.MethodGet, "/bytes/100?seed=1", nil, withHeader("Accept-Encoding", "gzip")},
		"password":       {http.MethodGet, "/basic-auth/a/b", nil, func(r *http.Request) { r.SetBasicAuth("a", "b") }},
		"host":           {http.MethodPost, "/anything", small, func(r *http.Request) { r.Host = "other.test" }},
		"close":          {http.MethodPost, "/anything", small, func(r *http.Request) { r.Close = true }},
		"continue":       {http.MethodPost, "/anything", small, withHeader("Expect", "100-continue")},
		"no user agent":  {http.MethodPost, "/anything", small, withHeader("User-Agent", "")},
		"raw header":     {http.MethodPost, "/anything", small, func(r *http.Request) { r.Header["x-raw"] = []string{"1", "2"} }},
		"no method":      {http.MethodGet, "/anything", nil, func(r *http.Request) { r.Method = "" }},
		"trailer":        {http.MethodPost, "/anything", small, func(r *http.Request) { r.ContentLength, r.Trailer = -1, http.Header{"X-Sum": {"1"}} }},
		"replaced body":  {http.MethodPost, "/anything", small, func(r *http.Request) { r.Body = io.NopCloser(iotest.OneByteReader(strings.NewReader(text(14)))) }},
		"read with body": {http.MethodGet, "/anything", small, nil},
		"head":           {http.MethodHead, "/range/1000", nil, nil},
	}
	for _, path := range []string{
		"/get?a=1&a=2", "/html", "/image/png", "/encoding/utf8", "/deflate", "/gzip", "/bytes/0", "/bytes/70000?seed=1",
		"/stream-bytes/70000?seed=1&chunk_size=7000", "/range/70000", "/stream/5", "/sse?count=3&duration=3ms&delay=0", "/drip?numbytes=5&duration=5ms&delay=0",
		"/trailers?X-Sum=1", "/redirect/3", "/redirect/11", "/cookies/set?a=1", "/basic-auth/a/b", "/response-headers?Retry-After=0&X-A=1&X-A=2", "/absent",
	} {
		all["GET "+path] = probe{method: http.MethodGet, path: path}
	}
	for _, status := range []int{200, 201, 202, 204, 206, 300, 304, 400, 401, 404, 408, 409, 413, 418, 421, 422, 425, 429, 499, 500, 501, 502, 503, 504} {
		all[fmt.Sprint("GET ", status)] = probe{method: http.MethodGet, path: fmt.Sprint("/status/", status)}
		all[fmt.Sprint("POST ", status)] = probe{method: http.MethodPost, path: fmt.Sprint("/status/", status), body: small}
	}
	for _, status := range []int{301, 302, 303, 307, 308} {
		all[fmt.Sprint("POST ", status)] = probe{method: http.MethodPost, path: fmt.Sprint("/redirect-to?url=/anything&status_code=", status), body: small}
	}
	for _, method := range []string{http.MethodPut, http.MethodPatch, http.MethodDelete, http.MethodOptions, "QUERY", "MERGE"} {
		all[method] = probe{method: method, path: "/anything", body: small}
		all[method+" with no body"] = probe{method: method, path: "/anything"}
	}
	for _, size := range []int{0, 10, 70_000} {
		for kind, open := range map[string]func() io.Reader{
			"buffer":  func() io.Reader { return bytes.NewBufferString(text(size)) },
			"section": func() io.Reader { return io.NewSectionReader(strings.NewReader(text(size)), 0, int64(size)) },
			"stream":  func() io.Reader { return iotest.DataErrReader(strings.NewReader(text(size))) },
		} {
			all[fmt.Sprint("POST a ", kind, " of ", size)] = probe{http.MethodPost, "/anything", open, withHeader("Content-Type", "text/plain")}
		}
	}
	return all
}

func wantSame(t *testing.T, got, want sight) {
	t.Helper()
	if got.text != want.text || (got.err == nil) != (want.err == nil) {
		t.Errorf("the chain gave\n%s\nerror %v\n\nand net/http\n%s\nerror %v", got.text, got.err, want.text, want.err)
	}
}

func TestHealthyNetworkGivesTheSameResults(t *testing.T) {
	overBothProtocols(t, func(t *testing.T, s site) {
		for shape, around := range chains {
			control, _ := s.client(t, plain)
			client, _ := s.client(t, around)
			for name, p := range probes() {
				t.Run(shape+"/"+name, func(t *testing.T) {
					wantSame(t, see(client, p.request(t.Context(), s.URL)), see(control, p.request(t.Context(), s.URL)))
				})
			}
		}
	})
}

// Each fault comes after a first call, which leaves a connection in the pool.
var faults = map[string]func(*relay.Relay){
	"trickle":       func(r *relay.Relay) { r.HangUp(); r.Trickle() },
	"hang-up":       (*relay.Relay).HangUp,
	"reset":         func(r *relay.Relay) { r.Forget(true) },
	"cut at once":   func(r *relay.Relay) { r.HangUp(); r.CutAnswers(0) },
	"cut early":     func(r *relay.Relay) { r.HangUp(); r.CutAnswers(30) },
	"cut in a body": func(r *relay.Relay) { r.HangUp(); r.CutAnswers(5000) },
	"cut twice":     func(r *relay.Relay) { r.HangUp(); r.CutAnswers(9000, 20_000) },
}

// A read or a keyed write must end as it does on a healthy network, which covers
// all that net/http can complete.
func TestFaultyNetworkGivesTheHealthyResults(t *testing.T) {
	names := []string{
		"GET /get?a=1&a=2", "GET /gzip", "GET /bytes/70000?seed=1", "GET /range/70000", "GET /stream-bytes/70000?seed=1&chunk_size=7000",
		"GET /trailers?X-Sum=1", "GET /redirect/3", "range", "head", "PUT", "POST 201", "POST 307", "POST a stream of 10",
	}
	overBothProtocols(t, func(t *testing.T, s site) {
		all := probes()
		for fault, apply := range faults {
			for _, name := range names {
				if fault == "trickle" && strings.Contains(name, "70000") {
					continue // it would take seconds
				}
				t.Run(fault+"/"+name, func(t *testing.T) {
					control, _ := s.client(t, plain)
					client, network := s.client(t, chains["with layers and limits"])
					see(client, all["GET 200"].request(t.Context(), s.URL))
					apply(network)
					wantSame(t, see(client, all[name].request(t.Context(), s.URL)), see(control, all[name].request(t.Context(), s.URL)))
				})
			}
		}
	})
}
