package transport_test

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/saferetry/saferetry/circuit"
	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport"
	"github.com/saferetry/saferetry/transport/transporttest"
)

func timed(call func() ended) (ended, time.Duration) {
	began := time.Now()
	return call(), time.Since(began)
}

func timedGet(ctx context.Context, rt http.RoundTripper) (ended, time.Duration) {
	return timed(func() ended { return callThrough(rt, request(ctx, "GET", apiURL, "")) })
}

func TestRetryAfterIsAFloorWhereItParses(t *testing.T) {
	const backoff = 300 * time.Millisecond
	for header, want := range map[string]time.Duration{ // a bubble's clock starts at midnight on 1 January 2000
		"5":                             5 * time.Second,
		"Sat, 01 Jan 2000 00:00:07 GMT": 7 * time.Second,
		"Fri, 31 Dec 1999 23:00:00 GMT": backoff,
		"0":                             backoff,
		"-5":                            backoff,
		"soon":                          backoff,
	} {
		synctest.Test(t, func(t *testing.T) {
			p := policy.Unkeyed()
			p.Retry.Backoff = policy.Fixed(backoff)
			got, took := timedGet(t.Context(), over(answering(reply(429, "Retry-After", header), reply(200)), p))
			got.want(t, policy.Succeeded, 2)
			if took < want || took > want+want/10 {
				t.Errorf("Retry-After %q: waited %v, want %v", header, took, want)
			}
		})
	}
}

func TestTooLongARetryAfterReturnsTheResponseAtOnce(t *testing.T) {
	for delay, reason := range map[string]policy.Reason{"45": policy.ReasonDeadline, "61": policy.ReasonRetryAfter} {
		synctest.Test(t, func(t *testing.T) {
			got, took := timedGet(t.Context(), over(answering(reply(429, "Retry-After", delay)), policy.Unkeyed()))
			got.want(t, policy.Transient, 1)
			got.wantReason(t, reason)
			if want, _ := time.ParseDuration(delay + "s"); took != 0 || got.RetryAfter != want || got.body != "answer" || got.err != nil {
				t.Errorf("after %v: %+v", took, got)
			}
		})
	}
}

func TestTheLastResponseIsReturnedReadable(t *testing.T) {
	limited := briefly(policy.Keyed())
	limited.Rate.PerSecond = 0.001
	tripped := briefly(policy.Keyed())
	tripped.Breaker.Failures, tripped.Breaker.FailingFor, tripped.Breaker.OpenFor = 1, 1, time.Hour
	for reason, p := range map[policy.Reason]policy.Policy{
		policy.ReasonAttempts:  briefly(policy.Keyed()),
		policy.ReasonRateLimit: limited,
		policy.ReasonBreaker:   tripped,
	} {
		for _, size := range []int{10, 1 << 20} {
			api := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
				w.WriteHeader(http.StatusServiceUnavailable)
				_, _ = io.WriteString(w, payload(size))
			}))
			got := callThrough(over(api.Client().Transport, p), request(t.Context(), "POST", api.URL, "x"))
			got.wantReason(t, reason)
			if got.err != nil || got.readErr != nil || got.body != payload(size) || got.Outcome != policy.Unknown {
				t.Errorf("%s: %v, %d of %d bytes, errors %v and %v", reason, got.Outcome, len(got.body), size, got.err, got.readErr)
			}
			api.Close()
		}
	}
}

func TestCancellingAWaitReturnsTheOutcomeSoFar(t *testing.T) {
	for status, want := range map[int]policy.Outcome{429: policy.Transient, 502: policy.Unknown} {
		synctest.Test(t, func(t *testing.T) {
			ctx, cancel := context.WithCancel(t.Context())
			time.AfterFunc(50*time.Millisecond, cancel)
			got, took := timed(func() ended {
				return callThrough(over(answering(reply(status)), policy.Keyed()), request(ctx, "POST", apiURL, "x"))
			})
			got.want(t, want, 1)
			got.wantReason(t, policy.ReasonCanceled)
			if took != 50*time.Millisecond || !errors.Is(got.err, context.Canceled) {
				t.Errorf("after %v: %v", took, got.err)
			}
		})
	}
}

func TestTimeoutsBoundEachAttemptAndTheCall(t *testing.T) {
	p := policy.Keyed()
	p.Retry.Backoff = policy.Fixed(time.Second)
	for name, c := range map[string]struct {
		within   policy.Timeouts
		deadline time.Duration
		attempts int
		took     time.Duration
	}{
		"defaults": {policy.Timeouts{}, time.Hour, 3, 30 * time.Second},
		"shorter":  {policy.Timeouts{Attempt: time.Second}, time.Hour, 4, 7 * time.Second},
		"longer":   {policy.Timeouts{Total: time.Minute, Attempt: policy.Forever}, time.Hour, 1, time.Minute},
		"caller's": {policy.Timeouts{}, 12 * time.Second, 2, 12 * time.Second},
		"no room":  {policy.Timeouts{}, 10500 * time.Millisecond, 1, 10 * time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				hang := transporttest.ApplyThenHang
				r := inBubble(t, p, hang, hang, hang, hang)
				ctx, cancel := context.WithTimeout(transport.Within(t.Context(), c.within), c.deadline)
				defer cancel()
				got, took := timed(func() ended { return r.post(ctx) })
				got.want(t, policy.Unknown, c.attempts)
				timeout, _ := errors.AsType[net.Error](got.err)
				if took != c.took || !errors.Is(got.err, context.DeadlineExceeded) || !timeout.Timeout() {
					t.Errorf("after %v, want %v: %v", took, c.took, got.err)
				}
				r.wantLedger(c.attempts, 1)
			})
		})
	}
}

func TestEveryAttemptTakesAToken(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := briefly(policy.Unkeyed())
		p.Rate.PerSecond = 2
		got, took := timedGet(t.Context(), over(answering(reply(503)), p))
		got.want(t, policy.Transient, 4)
		if took.Round(time.Millisecond) != 1500*time.Millisecond {
			t.Errorf("four attempts at 2 a second took %v", took)
		}
	})
}

func TestALimiterWaitPastTheDeadlineIsRefusedAndNotCounted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := policy.Unkeyed()
		p.Rate.PerSecond, p.Breaker.Failures, p.Breaker.FailingFor = 0.01, 1, 1
		rt := over(answering(reply(200)), p)
		timedGet(t.Context(), rt)
		got, took := timedGet(t.Context(), rt)
		got.want(t, policy.Transient, 0)
		if took != 0 || !errors.Is(got.err, transport.ErrRateLimited) || rt.Snapshot()[0].Breaker != circuit.Closed {
			t.Errorf("after %v: %v, %+v", took, got.err, rt.Snapshot())
		}
	})
}

func TestAResponseLivesAsLongAsItMoves(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		body, events := io.Pipe()
		go func() {
			for range 10 {
				time.Sleep(50 * time.Second)
				_, _ = events.Write([]byte("x"))
			}
		}()
		base := baseFunc(func(*http.Request) (*http.Response, error) {
			return &http.Response{StatusCode: http.StatusOK, Body: struct { // hanging up makes the body end cleanly
				io.Reader
				io.Closer
			}{body, events}}, nil
		})
		got, took := timedGet(t.Context(), over(base, policy.Unkeyed()))
		if took != 560*time.Second || len(got.body) != 10 || !errors.Is(got.readErr, context.DeadlineExceeded) {
			t.Errorf("after %v: %q, %v", took, got.body, got.readErr)
		}
	})
}

func TestALargeResponseIsReadAfterRoundTripAndAStallEndsIt(t *testing.T) {
	for _, http2 := range []bool{false, true} {
		api := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Path == "/stall" {
				w.(http.Flusher).Flush()
				<-r.Context().Done()
				return
			}
			_, _ = io.WriteString(w, payload(4<<20))
		}))
		api.EnableHTTP2 = http2
		api.StartTLS()
		rt := over(api.Client().Transport, policy.Unkeyed())
		if got := callThrough(rt, request(t.Context(), "GET", api.URL, "")); got.body != payload(4<<20) {
			t.Errorf("read %d bytes: %v", len(got.body), got.readErr)
		}
		impatient := transport.Within(t.Context(), policy.Timeouts{BodyIdle: 10 * time.Millisecond})
		if got := callThrough(rt, request(impatient, "GET", api.URL+"/stall", "")); got.readErr == nil || !strings.Contains(got.readErr.Error(), "stalled for 10ms") {
			t.Errorf("the read ended with %v", got.readErr)
		}
		api.Close()
	}
}

type endless struct{ read, closes atomic.Int64 }

func (e *endless) Read(p []byte) (int, error) { e.read.Add(int64(len(p))); return len(p), nil }
func (e *endless) Close() error               { e.closes.Add(1); return nil }

func TestAResponseToBeRetriedIsBoundedInBytesAndTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		flood := &endless{}
		stalled, _ := io.Pipe()
		bodies := []io.ReadCloser{flood, stalled, http.NoBody, http.NoBody}
		base := baseFunc(func(req *http.Request) (*http.Response, error) {
			return &http.Response{StatusCode: http.StatusServiceUnavailable, Body: bodies[transport.AttemptNumber(req.Context())-1]}, nil
		})
		got, took := timedGet(t.Context(), over(base, briefly(policy.Unkeyed())))
		got.want(t, policy.Transient, 4)
		if took > 110*time.Millisecond || flood.read.Load() > 65<<10 || flood.closes.Load() == 0 {
			t.Errorf("took %v, read %d bytes, %d closes", took, flood.read.Load(), flood.closes.Load())
		}
	})
}

// A bubble fails if a goroutine is left in it, and its connections are goroutines.
func TestManyRetriedCallsLeaveNothingBehind(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := policy.Keyed()
		p.Retry.Budget.Disabled = true
		var open, attempts atomic.Int64
		base := baseFunc(func(req *http.Request) (*http.Response, error) {
			open.Add(1)
			go func() { <-req.Context().Done(); open.Add(-1) }()
			_, _ = req.Body.Read(make([]byte, 1))
			return reply([]int{200, 503}[attempts.Add(1)%2]), nil
		})
		rt := over(base, p)
		for i := range 10_000 {
			resp, err := rt.RoundTrip(requestFrom(context.Background(), "POST", apiURL, asStream("amount=5")))
			if err != nil {
				t.Fatal(err)
			}
			if i%2 == 0 {
				_, _ = io.Copy(io.Discard, resp.Body)
			}
			_ = resp.Body.Close()
		}
		synctest.Wait()
		if open.Load() != 0 || attempts.Load() != 20_000 {
			t.Errorf("%d of %d attempts are still open", open.Load(), attempts.Load())
		}
	})
}

func TestRetriesReuseTheConnection(t *testing.T) {
	var connections atomic.Int32
	api := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		http.Error(w, "down", http.StatusServiceUnavailable)
	}))
	api.Config.ConnState = func(_ net.Conn, state http.ConnState) {
		if state == http.StateNew {
			connections.Add(1)
		}
	}
	api.Start()
	defer api.Close()
	client := &http.Client{Transport: transport.MustNew(briefly(policy.Keyed()))}
	for range 4 {
		exchangeWith(client, request(t.Context(), "POST", api.URL, "x")).want(t, policy.Unknown, 4)
	}
	before := connections.Load()
	client.CloseIdleConnections()
	exchangeWith(client, request(t.Context(), "POST", api.URL, "x"))
	if before > 4 || connections.Load() == before { // net/http may dial beside a connection that is about to be free
		t.Errorf("16 attempts took %d connections, and %d more after CloseIdleConnections", before, connections.Load()-before)
	}
}
