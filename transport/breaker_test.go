package transport_test

import (
	"context"
	"errors"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/saferetry/saferetry/circuit"
	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport"
)

func getWithin(t *testing.T, rt http.RoundTripper, patience time.Duration) ended {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	got, _ := timedGet(ctx, rt)
	return got
}

func TestImpatientCallersHoldBackOnlyTheirLike(t *testing.T) {
	within := func(timeouts policy.Timeouts) func(context.Context) (context.Context, context.CancelFunc) {
		return func(ctx context.Context) (context.Context, context.CancelFunc) {
			return context.WithCancel(transport.Within(ctx, timeouts))
		}
	}
	for name, impatient := range map[string]crowd{
		"deadlines of 1.1s":        {"GET", 4, 10 * time.Second, deadlineIn(1100 * time.Millisecond)},
		"deadlines of 20ms":        {"POST", 50, 10 * time.Second, deadlineIn(20 * time.Millisecond)},
		"an attempt timeout of 1s": {"GET", 20, 10 * time.Second, within(policy.Timeouts{Attempt: time.Second})},
		"a total timeout of 1s":    {"GET", 20, 10 * time.Second, within(policy.Timeouts{Total: time.Second})},
	} {
		loadTest(t, name, func(t *testing.T) {
			api := clerkTaking(2 * time.Second)
			rt := over(api, policy.Unkeyed())
			wait := impatient.start(t.Context(), rt)
			time.Sleep(8 * time.Second)
			s := rt.Snapshot()[0]
			if sent := api.between(4*time.Second, 8*time.Second); sent > 4 || s.Breaker != circuit.Closed || s.TooShort == 0 {
				t.Errorf("%d hopeless attempts were sent in 4s: %+v", sent, s)
			}
			if got := (crowd{"GET", 10, time.Second, deadlineIn(2500 * time.Millisecond)}).run(t.Context(), rt); got[policy.Succeeded] != 10 {
				t.Errorf("patient callers got %v", got)
			}
			wait()
		})
	}
}

func TestAHungHostIsSparedByCallersWithDeadlinesAndThenFoundWell(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api := clerkTaking(0)
		api.answer = func(*http.Request) (time.Duration, *http.Response) {
			if time.Since(api.start) < 10*time.Second {
				return time.Hour, reply(200)
			}
			return 100 * time.Millisecond, reply(200)
		}
		rt := over(api, policy.Unkeyed())
		hopeless := crowd{"GET", 200, 20 * time.Second, deadlineIn(20 * time.Millisecond)}.start(t.Context(), rt)
		crowd{"GET", 20, 12 * time.Second, deadlineIn(time.Second)}.run(t.Context(), rt)
		if sent := api.between(4*time.Second, 10*time.Second); sent > 10 {
			t.Errorf("%d of 1,320 attempts reached the hung host", sent)
		}
		if got := (crowd{"GET", 20, 5 * time.Second, deadlineIn(time.Second)}).run(t.Context(), rt); got.succeededShare() < 1 {
			t.Errorf("once it was well: %v", got)
		}
		hopeless()
	})
}

func TestAProbeThatGivesUpEarlyDoesNotReopenTheBreaker(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api := clerkTaking(0)
		api.answer = func(*http.Request) (time.Duration, *http.Response) {
			return time.Second, reply([]int{503, 200}[min(len(api.arrivals)-1, 1)])
		}
		rt := over(api, touchy())
		timedGet(t.Context(), rt)
		time.Sleep(time.Second)
		getWithin(t, rt, 20*time.Millisecond)
		getWithin(t, rt, time.Minute).want(t, policy.Succeeded, 1)
	})
}

// fetchingTokens returns a transport with a layer that first asks the same host, through the same transport.
func fetchingTokens(api http.RoundTripper, p policy.Policy) (rt *transport.Transport) {
	rt = over(api, p, transport.WithAttemptLayers(func(next http.RoundTripper) http.RoundTripper {
		return baseFunc(func(req *http.Request) (*http.Response, error) {
			if req.URL.Path != "/token" {
				if got := callThrough(rt, request(req.Context(), "GET", "http://api.test/token", "")); got.Outcome != policy.Succeeded {
					return nil, errors.New("no token")
				}
			}
			return next.RoundTrip(req)
		})
	}))
	return rt
}

func TestALayersOwnRequestSharesTheProbe(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api := clerkTaking(0)
		api.answer = func(*http.Request) (time.Duration, *http.Response) {
			if time.Since(api.start) < 10*time.Second {
				return 0, reply(503)
			}
			return 0, reply(200)
		}
		rt := fetchingTokens(api, once(policy.Unkeyed()))
		crowd{"GET", 50, 11500 * time.Millisecond, nil}.run(t.Context(), rt)
		if sent := api.between(3*time.Second, 10*time.Second); sent > 7 || rt.Snapshot()[0].Breaker != circuit.Closed {
			t.Errorf("%d were sent in 7s of the outage, and afterwards the breaker is %s", sent, rt.Snapshot()[0].Breaker)
		}
	})
}

func TestALayersOwnRequestSharesTheSlotAndSkipsTheQueue(t *testing.T) {
	for name, p := range map[string]policy.Policy{
		"bulkhead":   {Bulkhead: policy.Bulkhead{MaxInFlight: 1, MaxQueue: 100}, Timeout: policy.Timeouts{Attempt: time.Second}},
		"rate limit": {Rate: policy.Rate{PerSecond: 10}, Timeout: policy.Timeouts{Attempt: time.Second}},
	} {
		loadTest(t, name, func(t *testing.T) {
			api := clerkTaking(10 * time.Millisecond)
			if got := (crowd{"GET", 5000, 10 * time.Millisecond, nil}).run(t.Context(), fetchingTokens(api, once(p))); got[policy.Succeeded] != 50 {
				t.Errorf("got %v", got)
			}
		})
	}
}
