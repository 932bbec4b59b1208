package wire_test

import (
	"context"
	"io"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/saferetry/saferetry/circuit"
	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/test/wire/relay"
	"github.com/saferetry/saferetry/transport"
	"github.com/saferetry/saferetry/transport/transporttest"
)

// behindRelay puts a relay into base.
func behindRelay(t *testing.T, base *http.Transport) *relay.Relay {
	r := relay.New(t, base.DialContext)
	base.DialContext, base.MaxIdleConnsPerHost = r.Dial, 1024
	return r
}

// failuresOf makes n calls, one every so often, and counts those that fail.
func failuresOf(n int, every time.Duration, one func() ending) int {
	var failed atomic.Int32
	var calls sync.WaitGroup
	for range n {
		calls.Go(func() {
			if one().Outcome != policy.Succeeded {
				failed.Add(1)
			}
		})
		time.Sleep(every)
	}
	calls.Wait()
	return int(failed.Load())
}

func slowly(took time.Duration) http.HandlerFunc {
	return func(_ http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		select {
		case <-time.After(took):
		case <-r.Context().Done():
		}
	}
}

func noBreakerOpens(t *testing.T) transport.Option {
	return transport.WithObserver(func(_ context.Context, e transport.Event) {
		if e.To == circuit.Open {
			t.Error("the breaker opened")
		}
	})
}

func TestPoolThatANATHasForgottenIsLeftAtOnce(t *testing.T) {
	for name, tt := range map[string]struct {
		policy policy.Policy
		method string
		every  time.Duration
		lost   int
	}{
		"keyed":               {policy.Keyed(), http.MethodPost, 500 * time.Millisecond, 0},
		"keyed, all at once":  {policy.Keyed(), http.MethodPost, 0, 0},
		"reads, all at once":  {policy.Unkeyed(), http.MethodGet, 0, 0},
		"unkeyed":             {policy.Unkeyed(), http.MethodPost, 500 * time.Millisecond, 1},
		"unkeyed, one by one": {policy.Unkeyed(), http.MethodPost, 31 * time.Second, 1},
	} {
		for how, reset := range map[string]bool{"silently": false, "with resets": true} {
			t.Run(name+"/"+how, func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					base := piped(t, false, slowly(50*time.Millisecond))
					nat := behindRelay(t, base)
					client := clientOver(base, tt.policy, noBreakerOpens(t))
					one := func() ending { return call(client, request(t.Context(), tt.method, pipedURL, nil)) }
					wantCount(t, "lost in the burst", failuresOf(200, 0, one), 0)
					time.Sleep(time.Minute)
					nat.Forget(reset)
					wantCount(t, "lost", failuresOf(80, tt.every, one), tt.lost)
				})
			})
		}
	}
}

func TestHTTP2ConnectionThatSwallowsIsLeft(t *testing.T) {
	passing := transport.WithAttemptLayers(layer(http.RoundTripper.RoundTrip))
	for name, tt := range map[string]struct {
		calls   int
		options []transport.Option
	}{"one call": {1, nil}, "many calls": {150, nil}, "below a layer": {150, []transport.Option{passing}}} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				api := transporttest.Config{InMemory: true, HTTP2: true}.NewServer(t)
				base := closing(t, api.Base())
				nat := behindRelay(t, base)
				client := clientOver(base, policy.Keyed(), append(tt.options, noBreakerOpens(t))...)
				call(client, post(t.Context(), api.URL)).want(t, policy.Succeeded, 1)
				nat.Forget(false)
				lost := failuresOf(tt.calls, 200*time.Millisecond, func() ending {
					end := call(client, post(t.Context(), api.URL))
					if end.Attempts > 2 {
						t.Errorf("a call took %d attempts", end.Attempts)
					}
					return end
				})
				wantCount(t, "lost", lost, 0)
				wantCount(t, "arrivals", len(api.Arrivals()), tt.calls+1)
				synctest.Wait()
				_, open := nat.Connections()
				wantCount(t, "open connections", open, 1)
			})
		})
	}
}

func TestDeadConnectionIsNoExcuseToRepeatAWrite(t *testing.T) {
	inBubbles(t, func(t *testing.T, http2 bool) {
		var applied atomic.Int32
		var nat *relay.Relay
		base := piped(t, http2, func(_ http.ResponseWriter, r *http.Request) {
			_, _ = io.Copy(io.Discard, r.Body)
			if applied.Add(1) == 2 {
				nat.Forget(false)
			}
		})
		nat = behindRelay(t, base)
		client := clientOver(base, unkeyed())
		call(client, post(t.Context(), pipedURL)).want(t, policy.Succeeded, 1)
		call(client, post(t.Context(), pipedURL)).want(t, policy.Unknown, 1)
		call(client, post(t.Context(), pipedURL)).want(t, policy.Succeeded, 1)
		wantCount(t, "applied", applied.Load(), 3)
	})
}

func TestCallersWithShortDeadlinesLeaveADeadConnectionToo(t *testing.T) {
	inBubbles(t, func(t *testing.T, http2 bool) {
		base := piped(t, http2, slowly(time.Millisecond))
		nat := behindRelay(t, base)
		client := clientOver(base, keyed())
		one := func() ending {
			ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
			defer cancel()
			return call(client, post(ctx, pipedURL))
		}
		one()
		failuresOf(20, 0, one)
		nat.Forget(false)
		wantCount(t, "lost", failuresOf(20, time.Second, one), 1)
	})
}

func TestSlowRequestSparesItsNeighbours(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var hung atomic.Bool
		base := piped(t, true, func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Path == "/long" || !hung.Swap(true) {
				slowly(time.Minute)(w, r)
			}
		})
		nat := behindRelay(t, base)
		client := clientOver(base, keyed())
		long := make(chan ending)
		patient := transport.Within(t.Context(), policy.Timeouts{Total: time.Hour, Attempt: time.Hour})
		go func() { long <- call(client, post(patient, pipedURL+"/long")) }()
		synctest.Wait()
		call(client, post(t.Context(), pipedURL)).want(t, policy.Succeeded, 2)
		(<-long).want(t, policy.Succeeded, 1)
		synctest.Wait()
		if made, open := nat.Connections(); made != 2 || open != 1 {
			t.Errorf("%d connections were made and %d are open, want 2 and 1", made, open)
		}
	})
}

// blockable is a connection whose writes can be made to block, as with a full buffer.
type blockable struct {
	net.Conn
	blocked *atomic.Bool
	closed  chan struct{}
	once    sync.Once
}

func (b *blockable) Write(p []byte) (int, error) {
	if b.blocked.Load() {
		<-b.closed
	}
	return b.Conn.Write(p)
}

func (b *blockable) Close() error {
	b.once.Do(func() { close(b.closed) })
	return b.Conn.Close()
}

func TestHTTP2ConnectionThatTakesNoBytesIsLeft(t *testing.T) {
	server := unstarted(t, slowly(0))
	server.EnableHTTP2 = true
	server.StartTLS()
	base := trusting(server)
	var blocked atomic.Bool
	var dials atomic.Int32
	base.DialContext = func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, network, address)
		if err != nil || dials.Add(1) > 1 {
			return conn, err
		}
		return &blockable{Conn: conn, blocked: &blocked, closed: make(chan struct{})}, nil
	}
	p := keyed()
	p.Retry.MaxAttempts = 10
	client := clientOver(base, p)
	call(client, post(t.Context(), server.URL)).want(t, policy.Succeeded, 1)
	blocked.Store(true)
	hurried := transport.Within(t.Context(), policy.Timeouts{Attempt: 300 * time.Millisecond})
	if end := call(client, post(hurried, server.URL)); end.Outcome != policy.Succeeded {
		t.Error(end.err)
	}
}

func TestMisdirectedRequestIsRetriedOverAnotherConnection(t *testing.T) {
	for _, body := range []string{"", "not here"} {
		overBothProtocols(t, func(t *testing.T, start starter) {
			var wrong atomic.Value
			url, base := start(func(w http.ResponseWriter, r *http.Request) {
				if wrong.CompareAndSwap(nil, r.RemoteAddr); wrong.Load() == r.RemoteAddr {
					w.WriteHeader(http.StatusMisdirectedRequest)
					_, _ = io.WriteString(w, body)
				}
			})
			call(clientOver(base, unkeyed()), post(t.Context(), url)).want(t, policy.Succeeded, 2)
		})
	}
}

func TestHealthyPoolIsKept(t *testing.T) {
	inBubbles(t, func(t *testing.T, http2 bool) {
		base := piped(t, http2, slowly(2*time.Second))
		nat := behindRelay(t, base)
		client := clientOver(base, keyed())
		one := func() ending { return call(client, post(t.Context(), pipedURL)) }
		failuresOf(20, 0, one)
		before, _ := nat.Connections()
		for range 3 {
			time.Sleep(time.Minute)
			wantCount(t, "lost", failuresOf(20, 0, one), 0)
		}
		after, _ := nat.Connections()
		wantCount(t, "connections", after, before)
	})
}

func TestHostThatHangsStillOpensItsBreaker(t *testing.T) {
	inBubbles(t, func(t *testing.T, http2 bool) {
		var hangs atomic.Bool
		base := piped(t, http2, func(w http.ResponseWriter, r *http.Request) {
			if hangs.Load() {
				slowly(time.Hour)(w, r)
			}
		})
		client := clientOver(base, policy.Keyed(), opensWithin(t, 25*time.Second))
		one := func() ending { return call(client, post(t.Context(), pipedURL)) }
		one()
		hangs.Store(true)
		failuresOf(60, 500*time.Millisecond, one)
	})
}

// opensWithin fails the test unless a breaker opens that soon.
func opensWithin(t *testing.T, limit time.Duration) transport.Option {
	began := time.Now()
	var opened atomic.Bool
	t.Cleanup(func() {
		if !opened.Load() {
			t.Errorf("no breaker opened within %v", limit)
		}
	})
	return transport.WithObserver(func(_ context.Context, e transport.Event) {
		if e.To == circuit.Open && time.Since(began) <= limit {
			opened.Store(true)
		}
	})
}

// dialTakes makes each dial of base take that long, unless the test ends first.
func dialTakes(t *testing.T, base *http.Transport, took time.Duration) {
	dial := base.DialContext
	base.DialContext = func(ctx context.Context, network, address string) (net.Conn, error) {
		select {
		case <-time.After(took):
			return dial(ctx, network, address)
		case <-t.Context().Done():
			return nil, errRefused
		}
	}
}

func TestSlowDialCostsNoCall(t *testing.T) {
	inBubbles(t, func(t *testing.T, http2 bool) {
		base := piped(t, http2, slowly(time.Millisecond))
		dialTakes(t, base, 15*time.Second)
		base.MaxIdleConnsPerHost = 1024
		client := clientOver(base, policy.Unkeyed(), noBreakerOpens(t))
		wantCount(t, "lost", failuresOf(200, 100*time.Millisecond, func() ending { return call(client, post(t.Context(), pipedURL)) }), 0)
		time.Sleep(time.Minute) // for the dials that nobody needs any more
	})
}

func TestHostThatNeverConnectsStillOpensItsBreaker(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		base := piped(t, false, slowly(0))
		dialTakes(t, base, time.Hour)
		client := clientOver(base, policy.Unkeyed(), opensWithin(t, 25*time.Second))
		failuresOf(60, 500*time.Millisecond, func() ending { return call(client, post(t.Context(), pipedURL)) })
	})
}
