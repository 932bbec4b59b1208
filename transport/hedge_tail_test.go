package transport_test

import (
	"math/rand/v2"
	"net/http"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport"
)

// longTail answers in 8 to 12 ms, but takes 20 times as long over 5% of requests.
type longTail struct {
	mu       sync.Mutex
	random   *rand.Rand
	requests int
}

func (s *longTail) RoundTrip(req *http.Request) (*http.Response, error) {
	s.mu.Lock()
	s.requests++
	takes := 8*time.Millisecond + time.Duration(s.random.Int64N(int64(4*time.Millisecond)))
	if s.random.IntN(100) < 5 {
		takes *= 20
	}
	s.mu.Unlock()
	select {
	case <-time.After(takes):
		return &http.Response{StatusCode: http.StatusOK, Header: http.Header{}, Body: http.NoBody, Request: req}, nil
	case <-req.Context().Done():
		return nil, req.Context().Err()
	}
}

func readLongTail(t *testing.T, p policy.Policy) (p99 time.Duration, requests int) {
	const reads = 5000
	server := &longTail{random: rand.New(rand.NewPCG(1, 2))}
	var latencies []time.Duration
	synctest.Test(t, func(t *testing.T) {
		client := &http.Client{Transport: transport.MustNew(p, transport.WithBase(server))}
		for range reads {
			start := time.Now()
			resp, err := client.Get("http://api.test/")
			if err != nil {
				t.Fatal(err)
			}
			resp.Body.Close()
			latencies = append(latencies, time.Since(start))
		}
	})
	slices.Sort(latencies)
	return latencies[reads*99/100], server.requests
}

func TestHedgingCutsTheTailFivefoldForFewRequests(t *testing.T) {
	var p policy.Policy
	plainP99, plainRequests := readLongTail(t, p)
	p.Hedge.After = 15 * time.Millisecond
	hedgedP99, hedgedRequests := readLongTail(t, p)

	t.Logf("p99 %v with %d requests; hedged, %v with %d", plainP99, plainRequests, hedgedP99, hedgedRequests)
	if 5*hedgedP99 > plainP99 || 10*hedgedRequests > 11*plainRequests {
		t.Error("want p99 at least five times lower, for at most 10% more requests")
	}
}
