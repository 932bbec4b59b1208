package transport_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/time/rate"

	"github.com/saferetry/saferetry/circuit"
	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport"
)

func limitedTo(perSecond float64) policy.Policy {
	p := policy.Unkeyed()
	p.Rate.PerSecond = perSecond
	return p
}

func TestTheRateIsKeptHoweverCallersLeave(t *testing.T) {
	for name, c := range map[string]crowd{
		"cancelled, a little over": {"GET", 55, time.Minute, cancelledAfter(2 * time.Second)},
		"cancelled, far over":      {"GET", 200, 20 * time.Second, cancelledAfter(300 * time.Millisecond)},
		"deadlines":                {"POST", 100, 20 * time.Second, deadlineIn(time.Second)},
	} {
		loadTest(t, name, func(t *testing.T) {
			api := clerkTaking(0)
			rt := over(api, limitedTo(50))
			c.run(t.Context(), rt)
			for from := time.Duration(0); from < c.lasts; from += 2 * time.Second {
				if n := api.between(from, from+2*time.Second); n < 99 || n > 101 {
					t.Errorf("%d were sent in the 2s from %v", n, from)
				}
			}
			if got, took := timedGet(t.Context(), rt); got.err != nil || took > 20*time.Millisecond {
				t.Errorf("the call after the surge took %v: %v", took, got.err)
			}
		})
	}
}

func TestNoWriteLeavesAQueueTooLateToBeAnswered(t *testing.T) {
	outside := transport.WithLimiter("", rate.NewLimiter(50, 1))
	for name, c := range map[string]struct {
		policy   policy.Policy
		deadline time.Duration
		jitter   time.Duration
		option   transport.Option
	}{
		"the total timeout":    {limitedTo(50), time.Hour, 0, transport.WithRoutes()},
		"a tight deadline":     {limitedTo(50), 300 * time.Millisecond, 0, transport.WithRoutes()},
		"answers that vary":    {limitedTo(50), time.Second, 150 * time.Millisecond, transport.WithRoutes()},
		"a limiter of our own": {policy.Unkeyed(), time.Second, 0, outside},
		"a bulkhead":           {policy.Policy{Bulkhead: policy.Bulkhead{MaxInFlight: 10, MaxQueue: 1000}}, time.Second, 0, transport.WithRoutes()},
	} {
		loadTest(t, name, func(t *testing.T) {
			api, random := clerkTaking(0), rand.New(rand.NewPCG(1, 2))
			api.answer = func(*http.Request) (time.Duration, *http.Response) {
				return 200*time.Millisecond + time.Duration((2*random.Float64()-1)*float64(c.jitter)), reply(200)
			}
			c.policy.Timeout.Total = 3 * time.Second
			rt := over(api, c.policy, c.option)
			got := crowd{"POST", 60, 30 * time.Second, deadlineIn(c.deadline)}.run(t.Context(), rt)
			if got[policy.Unknown] > 0 || got[policy.Succeeded] < 1490 || got[policy.Succeeded] != len(api.arrivals) || rt.Snapshot()[0].Breaker != circuit.Closed {
				t.Errorf("%v from %d arrivals, and the breaker is %s", got, len(api.arrivals), rt.Snapshot()[0].Breaker)
			}
		})
	}
}

// This needs the real clock, which moves while a caller waits for the limiter's lock.
func TestAStampedeNeverExceedsTheRate(t *testing.T) {
	api := clerkTaking(0)
	p := limitedTo(100)
	p.Timeout.Total = 200 * time.Millisecond
	offer(over(api, p), 5000, 0)
	for i, at := range api.arrivals {
		if allowed := 1 + int(100*at.Seconds()); i+1 > allowed {
			t.Fatalf("%d were sent within %v", i+1, at)
		}
	}
}

func TestACriticalCallOvertakesABacklog(t *testing.T) {
	following := policy.Policy{Rate: policy.Rate{FollowServer: true}, Retry: policy.Retries{MaxAttempts: 1}}
	both := limitedTo(10)
	both.Bulkhead = policy.Bulkhead{MaxInFlight: 50, MaxQueue: 100}
	for name, c := range map[string]struct {
		policy policy.Policy
		option transport.Option
	}{
		"rate limit":          {limitedTo(10), transport.WithRoutes()},
		"full bulkhead queue": {policy.Policy{Bulkhead: policy.Bulkhead{MaxInFlight: 2, MaxQueue: 148}}, transport.WithRoutes()},
		"both":                {both, transport.WithRoutes()},
		"server's pace":       {following, transport.WithRoutes()},
		"limiter of our own":  {policy.Unkeyed(), transport.WithLimiter("", rate.NewLimiter(10, 1))},
	} {
		loadTest(t, name, func(t *testing.T) {
			api := clerkTaking(0)
			api.answer = func(*http.Request) (time.Duration, *http.Response) {
				if len(api.arrivals) == 1 {
					return 0, reply(429, "Retry-After", "1")
				}
				return 200 * time.Millisecond, reply(200)
			}
			rt := over(api, once(c.policy), c.option)
			timedGet(t.Context(), rt)
			backlog := crowd{"GET", 150_000, time.Millisecond, nil}.start(transport.Prioritize(t.Context(), policy.Background), rt)
			time.Sleep(2 * time.Millisecond)

			ctx, cancel := context.WithTimeout(transport.Prioritize(t.Context(), policy.Critical), 2*time.Second)
			defer cancel()
			callThrough(rt, request(ctx, "POST", apiURL, "")).want(t, policy.Succeeded, 1)
			if got := backlog(); got[policy.Succeeded] < 149 {
				t.Errorf("the backlog ended %v", got)
			}
		})
	}
}

func TestPrioritiesAreServedInOrderAndNamedInEvents(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newLoadRig(t, bulkheadOf(1, 3), nil)
		held := r.hold(loadURL + "first")
		var calls []<-chan loadCall
		for _, p := range []policy.Priority{policy.Background, policy.Background, policy.Normal, policy.Critical} {
			calls = append(calls, r.inBackground(transport.Prioritize(t.Context(), p), fmt.Sprint(loadURL, p)))
		}
		if displaced := <-calls[1]; !errors.Is(displaced.err, transport.ErrBulkheadFull) || displaced.Outcome != policy.Transient {
			t.Errorf("the newest background call got %v", displaced.err)
		}
		held.Close()
		var order []string
		for _, a := range r.arrived() {
			order = append(order, a.path)
		}
		if e := r.wantEvents(transport.EventRefusal, 1)[0]; e.Priority != policy.Background || !slices.Equal(order, []string{"/first", "/critical", "/normal", "/background"}) {
			t.Errorf("served %v, and refused %+v", order, e)
		}
	})
}

func TestASlotComesBackWithoutAClose(t *testing.T) {
	for name, leave := range map[string]func(io.Reader, context.CancelFunc){
		"read to its end":  func(body io.Reader, _ context.CancelFunc) { _, _ = io.ReadAll(body) },
		"its context ends": func(_ io.Reader, cancel context.CancelFunc) { cancel() },
	} {
		loadTest(t, name, func(t *testing.T) {
			r := newLoadRig(t, bulkheadOf(2, 0), nil)
			r.hold(loadURL)
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			resp, err := r.RoundTrip(request(ctx, "GET", loadURL, ""))
			if err != nil {
				t.Fatal(err)
			}
			r.wantSlots(2, 0)
			leave(resp.Body, cancel)
			r.wantSlots(1, 0)
			resp.Body.Close() // must not free the other's slot
			r.wantSlots(1, 0)
		})
	}
}

func callEachOf(rt http.RoundTripper, hosts int) {
	req := request(context.Background(), "GET", apiURL, "")
	for i := range hosts {
		req.URL.Host = fmt.Sprint("host", i)
		if resp, err := rt.RoundTrip(req); err == nil {
			_ = resp.Body.Close()
		}
	}
}

func TestManyHostsDoNotPushOutASpentToken(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		rt := over(clerkTaking(0), limitedTo(1.0/3600))
		timedGet(t.Context(), rt)
		callEachOf(rt, 20_000)
		if got, _ := timedGet(t.Context(), rt); !errors.Is(got.err, transport.ErrRateLimited) {
			t.Errorf("a second call within the hour got %v", got.err)
		}
	})
}

func TestEveryDeadHostKeepsItsOpenBreaker(t *testing.T) {
	rt := over(down(), touchy())
	callEachOf(rt, 20_000)
	if open := slices.DeleteFunc(rt.Snapshot(), func(s transport.HostState) bool { return s.Breaker != circuit.Open }); len(open) != 20_000 {
		t.Errorf("%d breakers are open", len(open))
	}
}

func TestForgettingHostsIsReportedAndSparesAForcedOne(t *testing.T) {
	var mu sync.Mutex
	var reports []string
	p := touchy()
	p.Remember.Hosts = 80
	rt := over(down(), p, transport.WithObserver(func(_ context.Context, e transport.Event) {
		if e.Kind == transport.EventForget {
			mu.Lock()
			defer mu.Unlock()
			reports = append(reports, e.Err.Error())
		}
	}))
	if err := rt.ForceBreaker("", "api.test", true); err != nil {
		t.Fatal(err)
	}
	if callEachOf(rt, 79); len(reports) > 0 {
		t.Errorf("within the limit: %q", reports)
	}
	callEachOf(rt, 1000)
	if kept := rt.Snapshot(); len(kept) > 90 || kept[0].Breaker != circuit.ForcedOpen {
		t.Errorf("%d hosts are kept, and the first is %+v", len(kept), kept[0])
	}
	if len(reports) == 0 || !strings.HasSuffix(reports[0], "to keep to the limit of 80; raise remember.hosts") {
		t.Errorf("reports: %q", reports)
	}
}
