package transport_test

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"net/http"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport"
	"github.com/saferetry/saferetry/transport/internal/pace/pacetest"
)

var paceLatency = flag.Duration("pace.latency", 20*time.Millisecond, "mean latency of the servers in TestFollowServer")

// quotaServer allows 100 requests a second, counted in one way or another.
type quotaServer struct {
	quota    pacetest.Quota
	announce func(http.Header, pacetest.Verdict)
	start    time.Time

	mu               sync.Mutex
	random           *rand.Rand
	allowed, refused float64
}

// RoundTrip varies both the way there and the work, and refuses sooner than it serves.
func (s *quotaServer) RoundTrip(req *http.Request) (*http.Response, error) {
	s.mu.Lock()
	there, work := 0.2+0.1*s.random.Float64(), s.random.Float64()
	s.mu.Unlock()
	time.Sleep(time.Duration(there * float64(*paceLatency)))

	resp := &http.Response{StatusCode: http.StatusOK, Header: http.Header{}, Body: http.NoBody, Request: req}
	s.mu.Lock()
	verdict := s.quota(time.Since(s.start))
	if verdict.Allowed {
		s.allowed++
	} else {
		s.refused++
		resp.StatusCode, work = http.StatusTooManyRequests, 0
	}
	s.mu.Unlock()
	s.announce(resp.Header, verdict)
	time.Sleep(time.Duration((work + 0.25) * float64(*paceLatency)))
	return resp, nil
}

func announceRetryAfter(h http.Header, v pacetest.Verdict) {
	if !v.Allowed {
		h.Set("Retry-After", strconv.Itoa(v.WholeSeconds()))
	}
}

func announceQuota(h http.Header, v pacetest.Verdict) {
	h.Set("RateLimit", fmt.Sprintf(`"default";r=%d;t=%d`, v.Remaining, v.WholeSeconds()))
}

// workAMinute has 50 workers post from a cold start, and returns the percentage
// of the quota that they used, and of their requests that were refused.
func workAMinute(t *testing.T, follow bool, quota pacetest.Quota, announce func(http.Header, pacetest.Verdict)) (used, refused float64) {
	synctest.Test(t, func(t *testing.T) {
		server := &quotaServer{quota: quota, announce: announce, start: time.Now(), random: rand.New(rand.NewPCG(1, 2))}
		p := policy.Keyed()
		p.Rate.FollowServer = follow
		client := &http.Client{Transport: transport.MustNew(p, transport.WithBase(server))}
		ctx, stop := context.WithCancel(t.Context())
		var workers sync.WaitGroup
		for range 50 {
			workers.Go(func() {
				for ctx.Err() == nil {
					req, _ := http.NewRequestWithContext(ctx, http.MethodPost, "http://api.test/", nil)
					if resp, err := client.Do(req); err == nil {
						resp.Body.Close()
					} else {
						time.Sleep(time.Millisecond)
					}
				}
			})
		}
		time.Sleep(time.Minute)
		stop()
		workers.Wait()
		used, refused = 100*server.allowed/6000, 100*server.refused/(server.allowed+server.refused)
	})
	t.Logf("%.0f%% of the quota used, %.1f%% of requests refused", used, refused)
	return used, refused
}

func TestFollowServerUsesTheQuotaWithFewRefusals(t *testing.T) {
	bucket := func(burst int) func() pacetest.Quota {
		return func() pacetest.Quota { return pacetest.TokenBucket(100, burst) }
	}
	for _, c := range []struct {
		name                   string
		quota                  func() pacetest.Quota
		retryAfter, withHeader float64 // the least of the quota to use
	}{
		{"fixed window", func() pacetest.Quota { return pacetest.FixedWindow(100, time.Second) }, 90, 90},
		{"sliding window", func() pacetest.Quota { return pacetest.SlidingWindow(100, time.Second) }, 90, 90},
		{"bucket of 100", bucket(100), 90, 90},
		{"bucket of 10", bucket(10), 90, 90},
		// A bucket this small is emptied by the network's jitter alone.
		{"bucket of 2", bucket(2), 75, 55},
	} {
		run := func(name string, announce func(http.Header, pacetest.Verdict), least float64) {
			t.Run(c.name+"/"+name, func(t *testing.T) {
				if used, refused := workAMinute(t, true, c.quota(), announce); used < least || refused >= 2 {
					t.Errorf("want at least %v%% used and under 2%% refused", least)
				}
			})
		}
		run("Retry-After", announceRetryAfter, c.retryAfter)
		run("RateLimit", announceQuota, c.withHeader)
	}
}

func TestFollowServerIsWhatSparesTheServer(t *testing.T) {
	if _, refused := workAMinute(t, false, pacetest.SlidingWindow(100, time.Second), announceRetryAfter); refused < 10 {
		t.Error("want over 10% refused when each call obeys only its own Retry-After")
	}
}
