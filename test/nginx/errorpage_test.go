//go:build unix

package nginx_test

import (
	"context"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport"
)

// restartingOrigin answers every request with a 500, and is down from its first until comeBack.
func restartingOrigin(t *testing.T, write func()) (address string, comeBack func()) {
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	address = listener.Addr().String()
	server := &http.Server{ReadHeaderTimeout: time.Second, Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method != http.MethodGet {
			write()
		}
		listener.Close()
		w.WriteHeader(http.StatusInternalServerError)
	})}
	server.SetKeepAlivesEnabled(false)
	t.Cleanup(func() { server.Close() })
	go func() { _ = server.Serve(listener) }()
	return address, sync.OnceFunc(func() {
		again := must(net.Listen("tcp", address))
		go func() { _ = server.Serve(again) }()
	})
}

// nginx answers 404 if the file of an error page is missing, and 200 if it is told to.
var errorPages = map[string]string{
	"missing":     "error_page 502 /50x.html; location = /50x.html { root nowhere; }",
	"maintenance": "error_page 502 =200 /later; location = /later { return 200 'Back soon'; }",
}

func TestAProxysErrorPageAnswersNoLookup(t *testing.T) {
	for name, page := range errorPages {
		t.Run(name, func(t *testing.T) {
			var commits atomic.Int32
			address, comeBack := restartingOrigin(t, func() { commits.Add(1) })
			px := startNginx(t, false, address, manualsLines(t, "nginx"), page)
			p := trusting
			p.Timeout.Settle, p.Retry.MaxAttempts = 50*time.Millisecond, 2
			var client *http.Client
			lookup := func(ctx context.Context, _ *http.Request) (policy.Finding, *http.Response, error) {
				resp, err := client.Do(must(http.NewRequestWithContext(ctx, http.MethodGet, px.url+"/charges/9", nil)))
				switch {
				case err == nil && resp.StatusCode == http.StatusOK:
					return policy.Applied, resp, nil
				case err == nil && resp.StatusCode == http.StatusNotFound:
					return policy.NotFound, resp, nil
				}
				return policy.Undecided, resp, err
			}
			client = px.client(t, p, transport.WithLookup("", lookup), beforeRetry(comeBack))
			if rep := px.post(client, "/charges", "order 9"); rep.Outcome != policy.Unknown || commits.Load() != 1 {
				t.Errorf("%v after %d commits, want Unknown after one", rep.Outcome, commits.Load())
			}
		})
	}
}

func TestAProxysErrorPageProvesNoDelete(t *testing.T) {
	for name, page := range errorPages {
		t.Run(name, func(t *testing.T) {
			address, _ := restartingOrigin(t, func() {}) // it deletes nothing
			px := startNginx(t, false, address, manualsLines(t, "nginx"), page)
			req := must(http.NewRequestWithContext(t.Context(), http.MethodDelete, px.url+"/cards/9", nil))
			if rep := finish(px.client(t, trusting).Do(req)); rep.Outcome != policy.Unknown {
				t.Errorf("%v with status %d, want Unknown", rep.Outcome, rep.Status)
			}
		})
	}
}
