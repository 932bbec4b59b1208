package transport_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport"
)

// On a socket, the kernel's counters also say whether an upload moves.
func TestAStreamedBodyThatWaitsForItsAnswerIsNotASlowUpload(t *testing.T) {
	for _, size := range []int{8, 200 << 10} {
		t.Run(fmt.Sprint(size, " bytes"), func(t *testing.T) {
			t.Parallel()
			stuck, leave := context.WithCancel(t.Context())
			api := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
				if _, _ = io.Copy(io.Discard, r.Body); r.URL.Path == "/stuck" {
					<-stuck.Done()
				}
			}))
			defer api.Close()
			p := policy.Unkeyed()
			p.Timeout.Attempt, p.Bulkhead.Adaptive = time.Second, true
			rt := transport.MustNew(p)
			defer rt.CloseIdleConnections()
			for range 10 {
				callThrough(rt, request(t.Context(), "POST", api.URL, "amount=5")).want(t, policy.Succeeded, 1)
			}

			var writes sync.WaitGroup
			defer writes.Wait()
			defer leave()
			for sent := 0; rt.Snapshot()[0].Limit == 0; sent++ {
				if sent == 30 {
					t.Fatal("30 writes have had no answer, and there is no limit")
				}
				writes.Go(func() {
					callThrough(rt, requestFrom(stuck, "POST", api.URL+"/stuck", asStream(strings.Repeat("x", size))))
				})
				time.Sleep(30 * time.Millisecond)
			}
		})
	}
}

// BenchmarkAdaptiveLimitOnSockets has 400 callers, each of which waits for its
// answer, write to a server on loopback that does 200 requests a second.
func BenchmarkAdaptiveLimitOnSockets(b *testing.B) {
	b.Run("off", func(b *testing.B) { surgeOnSockets(b, false, 4*time.Second) })
	b.Run("after calm", func(b *testing.B) { surgeOnSockets(b, true, 4*time.Second) })
	b.Run("cold start", func(b *testing.B) { surgeOnSockets(b, true, 0) })
}

func surgeOnSockets(b *testing.B, adaptive bool, calm time.Duration) {
	workers := make(chan struct{}, 10)
	var applied, succeeded, unknown atomic.Int64
	api := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		workers <- struct{}{}
		time.Sleep(50 * time.Millisecond)
		applied.Add(1)
		<-workers
		_, _ = io.WriteString(w, "done")
	}))
	p := policy.Unkeyed()
	p.Timeout.Attempt, p.Bulkhead.Adaptive = time.Second, adaptive
	rt := transport.MustNew(p)
	write := func() {
		switch callThrough(rt, requestFrom(context.Background(), "POST", api.URL, asStream("amount=5"))).Outcome {
		case policy.Succeeded:
			succeeded.Add(1)
		case policy.Unknown:
			unknown.Add(1)
		default:
			time.Sleep(100 * time.Millisecond)
		}
	}
	for b.Loop() {
		inLoops(5, calm, write)
		before, began := succeeded.Load(), time.Now()
		inLoops(400, 20*time.Second, write)
		b.ReportMetric(float64(succeeded.Load()-before)/time.Since(began).Seconds()/2, "%capacity")
	}
	rt.CloseIdleConnections()
	api.Close()
	b.ReportMetric(float64(unknown.Load()), "unknown")
	if applied.Load() > succeeded.Load()+unknown.Load() {
		b.Errorf("%d writes were applied, but %d succeeded and %d are unknown", applied.Load(), succeeded.Load(), unknown.Load())
	}
}
