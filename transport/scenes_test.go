package transport_test

import (
	"cmp"
	"context"
	"fmt"
	"io"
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

// A scene is a spell of trouble for a server whose workers share one queue. It
// takes 25 to 75ms over a request, and finishes work whose caller has left.
// Calls arrive at random, at 70% of its capacity, whatever the answers.
type scene struct {
	workers        int           // 20
	timeout        time.Duration // 1s, for an attempt
	calm, lasts    time.Duration // 20s before the trouble, and 30s of it
	coldStart      bool          // there is no calm
	demand, slower float64       // during the trouble, as multiples of 280 a second and of the usual time
	failing        float64       // the share of requests that then get a 503, whatever the load
	stalls         bool          // no work is done then
	shedsAt        time.Duration // it answers 503, at a cost of 5ms, to a request that would wait this long
	callers        int           // in the trouble these make the calls, and each waits for its answer
	writes         bool          // calls are POSTs with a streamed body and no key, so none is retried
	service        func(*rand.Rand) time.Duration

	// class puts a call's priority or tenant in its context, and says whether it is one to watch.
	class func(ctx context.Context, random *rand.Rand, troubled bool) (_ context.Context, watched bool)
}

func (s scene) withDefaults() scene {
	s.workers, s.timeout, s.lasts = cmp.Or(s.workers, 20), cmp.Or(s.timeout, time.Second), cmp.Or(s.lasts, 30*time.Second)
	s.demand, s.slower = cmp.Or(s.demand, 1), cmp.Or(s.slower, 1)
	if !s.coldStart {
		s.calm = cmp.Or(s.calm, 20*time.Second)
	}
	if s.service == nil {
		s.service = func(r *rand.Rand) time.Duration {
			return time.Duration((25 + 50*r.Float64()) * float64(time.Millisecond))
		}
	}
	return s
}

func (s scene) troubled(at time.Duration) bool { return s.calm <= at && at < s.calm+s.lasts }

// calmDemand is in calls a second. A server with room to spare meets the usual demand.
func (s scene) calmDemand() float64 { return 14 * float64(min(s.workers, 20)) }

type busyServer struct {
	scene
	start time.Time

	mu     sync.Mutex
	random *rand.Rand
	free   []time.Duration // when each worker will be, soonest first
}

func (s *busyServer) RoundTrip(req *http.Request) (*http.Response, error) {
	if req.Body != nil {
		_, _ = io.Copy(io.Discard, req.Body)
		_ = req.Body.Close()
	}
	status, takes := s.accept()
	timer := time.NewTimer(takes + time.Millisecond)
	defer timer.Stop()
	select {
	case <-timer.C:
		return &http.Response{StatusCode: status, Body: http.NoBody}, nil
	case <-req.Context().Done():
		return nil, req.Context().Err()
	}
}

func (s *busyServer) accept() (status int, takes time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	now := time.Since(s.start)
	begins, work := max(now, s.free[0]), s.service(s.random)
	switch {
	case s.troubled(now) && s.random.Float64() < s.failing, begins-now > 5*s.timeout/2:
		return http.StatusServiceUnavailable, 0
	case s.shedsAt > 0 && begins-now > s.shedsAt:
		s.occupy(begins + 5*time.Millisecond)
		return http.StatusServiceUnavailable, 5 * time.Millisecond
	case s.troubled(begins) && s.stalls:
		begins = s.calm + s.lasts
	case s.troubled(begins):
		work = time.Duration(float64(work) * s.slower)
	}
	s.occupy(begins + work)
	return http.StatusOK, begins + work - now
}

func (s *busyServer) occupy(until time.Duration) {
	i, _ := slices.BinarySearch(s.free[1:], until)
	copy(s.free, s.free[1:i+1])
	s.free[i] = until
}

type sceneCall struct {
	began, took        time.Duration
	succeeded, watched bool
}

// played is the record of a scene.
type played struct {
	scene
	calls []sceneCall
}

const aftermath = 5 * time.Second

func (s scene) play(t *testing.T, p policy.Policy, processes int, seed uint64) (got played) {
	s = s.withDefaults()
	got.scene, p.Timeout.Attempt, p.Keyed = s, s.timeout, !s.writes
	synctest.Test(t, func(t *testing.T) {
		server := &busyServer{scene: s, start: time.Now(), random: rand.New(rand.NewPCG(seed, 1)), free: make([]time.Duration, s.workers)}
		fleet := make([]*transport.Transport, processes)
		for i := range fleet {
			fleet[i] = over(server, p)
		}
		var mu sync.Mutex
		var calls sync.WaitGroup
		random, get := rand.New(rand.NewPCG(seed, 2)), request(t.Context(), "GET", apiURL, "")
		call := func(rt *transport.Transport, req *http.Request, c sceneCall) bool {
			if s.writes {
				req = requestFrom(req.Context(), "POST", apiURL, asStream("amount=5"))
			}
			resp, err := rt.RoundTrip(req)
			c.succeeded, c.took = err == nil && resp.StatusCode == http.StatusOK, time.Since(server.start)-c.began
			mu.Lock()
			defer mu.Unlock()
			got.calls = append(got.calls, c)
			return c.succeeded || c.took >= s.timeout
		}
		for i := range s.callers {
			calls.Go(func() {
				time.Sleep(s.calm + time.Duration(i)*10*time.Microsecond)
				for now := time.Since(server.start); s.troubled(now); now = time.Since(server.start) {
					if waited := call(fleet[i%processes], get, sceneCall{began: now}); !waited {
						time.Sleep(100 * time.Millisecond)
					}
				}
			})
		}
		for now := time.Duration(0); now < s.calm+s.lasts+aftermath; now = time.Since(server.start) {
			if s.callers > 0 && s.troubled(now) {
				time.Sleep(s.calm + s.lasts - now)
				continue
			}
			rt, req, c, demand := fleet[random.IntN(processes)], get, sceneCall{began: now}, s.calmDemand()
			if s.class != nil {
				var ctx context.Context
				ctx, c.watched = s.class(t.Context(), random, s.troubled(now))
				req = req.WithContext(ctx)
			}
			calls.Go(func() { call(rt, req, c) })
			if s.troubled(now) {
				demand *= s.demand
			}
			time.Sleep(time.Duration(random.ExpFloat64() / demand * float64(time.Second)))
		}
		calls.Wait()
	})
	return got
}

// share returns the percentage of the calls that pick chooses which succeeded.
func (p played) share(pick func(sceneCall) bool) float64 {
	all, succeeded := 0.0, 0.0
	for _, c := range p.calls {
		if pick(c) {
			if all++; c.succeeded {
				succeeded++
			}
		}
	}
	return 100 * succeeded / all
}

// ofBest returns the successes during the trouble, as a percentage of the best possible.
func (p played) ofBest() float64 {
	capacity := 20 * float64(p.workers) / p.slower
	return p.share(func(c sceneCall) bool { return p.troubled(c.began) }) * max(p.calmDemand()*p.demand/capacity, 1)
}

// ofCapacity returns the successes that ended during the trouble, as a percentage of the server's capacity.
func (p played) ofCapacity() float64 {
	succeeded := 0.0
	for _, c := range p.calls {
		if c.succeeded && p.troubled(c.began+c.took) {
			succeeded++
		}
	}
	return 100 * succeeded / p.lasts.Seconds() / (20 * float64(p.workers) / p.slower)
}

func (p played) fromTheStart() float64 {
	return p.share(func(c sceneCall) bool { return c.began >= p.calm })
}

func (p played) watched() float64 {
	return p.share(func(c sceneCall) bool { return c.watched && p.troubled(c.began) && c.began > p.calm+5*time.Second })
}

// after returns the share of successes from so long after the trouble's end.
func (p played) after(d time.Duration) float64 {
	return p.share(func(c sceneCall) bool { return c.began >= p.calm+p.lasts+d })
}

func (p played) median() time.Duration {
	var times []time.Duration
	for _, c := range p.calls {
		if c.succeeded && p.troubled(c.began) {
			times = append(times, c.took)
		}
	}
	if len(times) == 0 {
		return 0
	}
	slices.Sort(times)
	return times[len(times)/2]
}

func (p played) String() string {
	return fmt.Sprintf("median %v, %.1f%% a second after the end", p.median().Round(time.Millisecond), p.after(time.Second))
}
