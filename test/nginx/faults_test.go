//go:build unix

package nginx_test

import (
	"fmt"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport"
	"github.com/saferetry/saferetry/transport/transporttest"
)

// newServer starts an origin of which p tells the truth. Its first arrival,
// which warms the connections, succeeds.
func newServer(t *testing.T, p policy.Policy, script ...transporttest.Fault) *transporttest.Server {
	plan := transporttest.Plan{Script: append([]transporttest.Fault{transporttest.Succeed}, script...)}
	return transporttest.Config{Plan: plan, IgnoreKeys: !p.Keyed}.NewServer(t)
}

// applied waits for the origin to commit: on a busy machine a timeout can come first.
func applied(api *transporttest.Server) int {
	for deadline := time.Now().Add(10 * time.Second); api.Applied() == 0 && time.Now().Before(deadline); {
		time.Sleep(time.Millisecond)
	}
	return api.Applied()
}

func TestOriginCommitsAndGivesNoAnswer(t *testing.T) {
	const maintenance = `error_page 502 = @down; location @down { add_header Retry-After 0 always; return 503; }`
	const impatient = `location /charges { proxy_pass http://origin; proxy_read_timeout 200ms; }`
	for _, c := range []struct {
		name       string
		fault      transporttest.Fault
		directives string
		status     int // what nginx makes of it
	}{
		{"hangs", transporttest.ApplyThenHang, impatient, 504},
		{"drops the connection", transporttest.ApplyThenDrop, "", 502},
		{"drops it behind a maintenance page", transporttest.ApplyThenDrop, maintenance, 503},
	} {
		for _, body := range []string{"order 9", ""} {
			play := func(t *testing.T, http2 bool, p policy.Policy) (policy.Report, *transporttest.Server) {
				p.Retry.MaxAttempts = 50 // on a busy machine the replay can be late too
				api := newServer(t, p, c.fault)
				px := startProxy(t, http2, api.URL, c.directives)
				client := px.client(t, p)
				px.warm(t, client)
				return px.post(client, "/charges", body), api
			}
			t.Run(fmt.Sprintf("%s/%d bytes/Unkeyed", c.name, len(body)), func(t *testing.T) {
				eachProtocol(t, func(t *testing.T, http2 bool) {
					rep, api := play(t, http2, policy.Unkeyed())
					if applied(api) != 1 || rep.Outcome != policy.Unknown || rep.Attempts != 1 || rep.Status != c.status {
						t.Errorf("got %+v, want Unknown after one %d; ledger %v", rep, c.status, api.Arrivals())
					}
				})
			})
			t.Run(fmt.Sprintf("%s/%d bytes/Keyed", c.name, len(body)), func(t *testing.T) {
				eachProtocol(t, func(t *testing.T, http2 bool) {
					rep, api := play(t, http2, policy.Keyed())
					if applied(api) != 1 || rep.Outcome != policy.Succeeded || rep.Attempts < 2 {
						t.Errorf("got %+v, want a retry to succeed; ledger %v", rep, api.Arrivals())
					}
				})
			})
		}
	}
}

func TestOurTimeoutComesBeforeThatOfNginx(t *testing.T) {
	eachProtocol(t, func(t *testing.T, http2 bool) {
		p := policy.Unkeyed()
		api := newServer(t, p, transporttest.ApplyThenHang)
		px := startProxy(t, http2, api.URL, "proxy_ignore_client_abort on;")
		client := px.client(t, p)
		px.warm(t, client)

		ctx := transport.Within(t.Context(), policy.Timeouts{Attempt: 500 * time.Millisecond})
		rep := finish(client.Do(must(http.NewRequestWithContext(ctx, http.MethodPost, px.url+"/charges", strings.NewReader("order 9")))))

		if rep.Outcome != policy.Unknown || rep.Attempts != 1 || rep.Status != 0 || applied(api) != 1 {
			t.Errorf("got %+v, want Unknown with no answer; ledger %v", rep, api.Arrivals())
		}
	})
}

func TestNginxRefusesByItself(t *testing.T) {
	for _, c := range []struct {
		directives string
		status     int
		outcome    policy.Outcome
	}{
		{"client_max_body_size 10;", 413, policy.Permanent},
		{"limit_req zone=scarce; limit_req_status 429;", 429, policy.Transient},
		{"limit_req zone=scarce;", 503, policy.Unknown}, // nothing tells this 503 from one after a commit
	} {
		t.Run(fmt.Sprint(c.status), func(t *testing.T) {
			eachProtocol(t, func(t *testing.T, http2 bool) {
				api := newServer(t, policy.Unkeyed())
				px := startProxy(t, http2, api.URL, c.directives)
				client := px.client(t, policy.Unkeyed())
				px.warm(t, client)
				if rep := px.post(client, "/charges", strings.Repeat("x", 100)); rep.Outcome != c.outcome || rep.Status != c.status || api.Applied() != 0 {
					t.Errorf("got %+v, want %v; ledger %v", rep, c.outcome, api.Arrivals())
				}
			})
		})
	}
}

// This pins a limit that the manual states: the chain cannot see a proxy's own retries.
func TestNginxToldToResendWritesIsSafeOnlyWithKeys(t *testing.T) {
	for p, want := range map[policy.Policy]int{policy.Keyed(): 1, policy.Unkeyed(): 2} {
		api := newServer(t, p, transporttest.ApplyThenDrop)
		px := startProxy(t, false, api.URL, "proxy_next_upstream error non_idempotent;")
		client := px.client(t, p)
		px.warm(t, client)
		if rep := px.post(client, "/charges", "order 9"); rep.Outcome != policy.Succeeded || rep.Attempts != 1 || api.Applied() != want {
			t.Errorf("Keyed %v: got %+v, want it applied %d times; ledger %v", p.Keyed, rep, want, api.Arrivals())
		}
	}
}

// nginx ends each connection after a few requests, which on HTTP/2 is a GOAWAY
// that crosses other streams on their way.
func TestConcurrentChargesWhileNginxRetiresConnections(t *testing.T) {
	const workers, orders = 8, 240
	plan := transporttest.Plan{Seed: 1, Mix: map[transporttest.Fault]float64{transporttest.ApplyThenDrop: 0.1, transporttest.Drop: 0.1}}
	for _, p := range []policy.Policy{policy.Keyed(), policy.Unkeyed()} {
		t.Run(fmt.Sprint("Keyed=", p.Keyed), func(t *testing.T) {
			eachProtocol(t, func(t *testing.T, http2 bool) {
				api := transporttest.Config{Plan: plan, IgnoreKeys: !p.Keyed}.NewServer(t)
				px := startProxy(t, http2, api.URL, "keepalive_requests 10;")
				client := px.client(t, p)

				told := make([]policy.Outcome, orders)
				var wg sync.WaitGroup
				for worker := range workers {
					wg.Go(func() {
						for order := worker; order < orders; order += workers {
							told[order] = px.post(client, fmt.Sprint("/", order), strings.Repeat("x", order%3)).Outcome
						}
					})
				}
				wg.Wait()

				times, succeeded := map[string]int{}, 0
				for _, a := range api.Arrivals() {
					if a.Applied {
						times[a.Path]++
					}
				}
				for order, outcome := range told {
					n := times[fmt.Sprint("/", order)]
					if n > 1 || outcome != policy.Unknown && (outcome == policy.Succeeded) != (n == 1) {
						t.Errorf("order %d was applied %d times, and reported as %v", order, n, outcome)
					}
					if outcome == policy.Succeeded {
						succeeded++
					}
				}
				t.Logf("%d of %d succeeded", succeeded, orders)
				if succeeded < orders/2 {
					t.Error("too few succeeded to prove much")
				}
			})
		})
	}
}

// net/http repeats a write without a body that met a GOAWAY, and the chain stops
// that. It must not do so by closing a connection that other writes share.
func TestGoAwayLeavesNoWriteWithABodyInDoubt(t *testing.T) {
	api := transporttest.NewServer(t)
	px := startProxy(t, true, api.URL, "keepalive_requests 10;")
	client := px.client(t, policy.Unkeyed())
	var doubts atomic.Int64
	var wg sync.WaitGroup
	for range 8 {
		wg.Go(func() {
			for order := range 30 {
				body := strings.Repeat("x", order%3)
				if rep := px.post(client, "/charges", body); body != "" && rep.Outcome == policy.Unknown && doubts.Add(1) == 1 {
					t.Errorf("the first of them: %v", rep.Err())
				}
			}
		})
	}
	if wg.Wait(); doubts.Load() > 0 {
		t.Errorf("%d writes with a body are Unknown, though the origin never failed", doubts.Load())
	}
}
