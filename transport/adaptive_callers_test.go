package transport_test

import (
	"errors"
	"io"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/saferetry/saferetry/circuit"
	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport"
)

// oneAtATime is a server that does 100 requests a second.
func oneAtATime() *clerk {
	c, free := clerkTaking(0), time.Duration(0)
	c.answer = func(*http.Request) (time.Duration, *http.Response) {
		now := time.Since(c.start)
		free = max(free, now) + 10*time.Millisecond
		return free - now, reply(200)
	}
	return c
}

func TestTheAdaptiveLimitShowsItselfAndFollowsUpdates(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log eventLog
		api := oneAtATime()
		rt := over(api, policy.Keyed(), log.option())
		calm, surge := crowd{"POST", 50, 8 * time.Second, nil}, crowd{"POST", 300, 6 * time.Second, nil}
		if err := rt.Update(adaptivePolicy()); err != nil {
			t.Fatal(err)
		}
		calm.run(t.Context(), rt)
		got := surge.run(t.Context(), rt)
		if limit := rt.Snapshot()[0].Limit; limit < 10 || limit > 50 || got[policy.Unknown] > 0 || got[policy.Succeeded] != len(api.arrivals)-400 {
			t.Errorf("the limit is %v, after %v from %d arrivals", limit, got, len(api.arrivals)-400)
		}
		if e := log.events[transport.EventRefusal][0]; e.Reason != policy.ReasonBulkhead || !errors.Is(e.Err, transport.ErrBulkheadFull) {
			t.Errorf("a refusal: %+v", e)
		}
		calm.run(t.Context(), rt)
		if e := log.events[transport.EventLimit]; len(e) != 2 || e[0].Limit == 0 || e[1].Limit != 0 || rt.Snapshot()[0].Limit != 0 {
			t.Errorf("events: %+v", e)
		}

		surge.run(t.Context(), rt)
		if err := rt.Update(policy.Keyed()); err != nil || rt.Snapshot()[0].Limit != 0 {
			t.Errorf("turned off: %v, %+v", err, rt.Snapshot())
		}
	})
}

// inLoops runs callers that each wait for one call to end before they make the next.
func inLoops(callers int, lasts time.Duration, call func()) {
	var all sync.WaitGroup
	end := time.Now().Add(lasts)
	for range callers {
		all.Go(func() {
			for time.Now().Before(end) {
				call()
			}
		})
	}
	all.Wait()
}

func TestCallersThatWaitForEachAnswerAreNotThrottled(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api := clerkTaking(0)
		api.answer = func(*http.Request) (time.Duration, *http.Response) {
			if time.Since(api.start) > 10*time.Second {
				return 3 * time.Second, reply(200)
			}
			return 50 * time.Millisecond, reply(200)
		}
		rt := over(api, adaptivePolicy())
		inLoops(8, time.Minute, func() {
			if got, took := timedGet(t.Context(), rt); got.err != nil || took > 3*time.Second {
				t.Errorf("a call took %v: %v", took, got.err)
				time.Sleep(time.Minute)
			}
		})
	})
}

func TestTooManyCallersThatWaitKeepTheServerUseful(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := adaptivePolicy()
		p.Keyed, p.Timeout.Attempt = false, time.Second
		rt := over(oneAtATime(), p)
		var succeeded atomic.Int64
		write := func() {
			if callThrough(rt, request(t.Context(), "POST", apiURL, "amount=5")).Outcome == policy.Succeeded {
				succeeded.Add(1)
			} else {
				time.Sleep(time.Duration(500+succeeded.Load()%500) * time.Millisecond)
			}
		}
		inLoops(2, 4*time.Second, write)
		succeeded.Store(0)
		inLoops(200, 20*time.Second, write)
		if t.Logf("%d writes succeeded, of about 2,000 possible", succeeded.Load()); succeeded.Load() < 1700 {
			t.Error("want 1,700")
		}
	})
}

// trickle is a body that takes 10 seconds to send.
type trickle struct{ reads int }

func (r *trickle) Read(p []byte) (int, error) {
	if r.reads++; r.reads > 500 {
		return 0, io.EOF
	}
	time.Sleep(20 * time.Millisecond)
	return len(p), nil
}

func TestLongUploadsAndResponsesAreNotTakenForOverload(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log eventLog
		api := clerkTaking(10 * time.Millisecond)
		rt := over(baseFunc(func(req *http.Request) (*http.Response, error) {
			if req.Body != nil {
				_, _ = io.Copy(io.Discard, req.Body)
			}
			return api.RoundTrip(req)
		}), adaptivePolicy(), log.option())
		crowd{"GET", 20, 7 * time.Second, nil}.run(t.Context(), rt)
		var uploads sync.WaitGroup
		for range 10 {
			resp, err := rt.RoundTrip(request(t.Context(), "GET", apiURL, ""))
			if err != nil {
				t.Fatal(err)
			}
			defer resp.Body.Close()
		}
		for range 10 {
			uploads.Go(func() {
				callThrough(rt, requestFrom(t.Context(), "POST", apiURL, &trickle{})).want(t, policy.Succeeded, 1)
			})
		}
		time.Sleep(5 * time.Second)
		got, took := timedGet(t.Context(), rt)
		uploads.Wait()
		if got.err != nil || took != 10*time.Millisecond || len(log.events[transport.EventLimit]) > 0 {
			t.Errorf("beside them a call took %v: %v, %+v", took, got.err, log.events[transport.EventLimit])
		}
	})
}

func TestUnderTheAdaptiveLimitAHungHostStillOpensItsBreaker(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api := clerkTaking(0)
		api.answer = func(*http.Request) (time.Duration, *http.Response) {
			if at := time.Since(api.start); at > 7*time.Second && at < 27*time.Second {
				return time.Hour, reply(200)
			}
			return 50 * time.Millisecond, reply(200)
		}
		p := adaptivePolicy()
		p.Timeout.Attempt = time.Second
		rt := over(api, p)
		time.AfterFunc(25*time.Second, func() { // the last calls may outlast the outage
			if s := rt.Snapshot()[0]; s.Breaker == circuit.Closed {
				t.Errorf("during the outage: %+v", s)
			}
		})
		crowd{"GET", 100, 25 * time.Second, nil}.run(t.Context(), rt)
		crowd{"GET", 100, 4 * time.Second, nil}.run(t.Context(), rt)
		if got := (crowd{"GET", 100, 2 * time.Second, nil}).run(t.Context(), rt); got.succeededShare() < 1 {
			t.Errorf("after it: %v", got)
		}
	})
}
