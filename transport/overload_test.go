package transport_test

import (
	"context"
	"errors"
	"fmt"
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

// flaky is a base that answers 503 to the requests that fail picks.
type flaky struct {
	requests atomic.Int64
	fail     func(n int64, req *http.Request) bool
}

func (f *flaky) RoundTrip(req *http.Request) (*http.Response, error) {
	if f.fail(f.requests.Add(1), req) {
		return &http.Response{StatusCode: http.StatusServiceUnavailable}, nil
	}
	return &http.Response{StatusCode: http.StatusOK}, nil
}

func down() *flaky { return &flaky{fail: func(int64, *http.Request) bool { return true }} }

// offer starts calls at a steady pace, and returns how many succeeded.
func offer(rt http.RoundTripper, calls int, every time.Duration) int {
	var succeeded atomic.Int64
	var all sync.WaitGroup
	req := request(context.Background(), "GET", apiURL, "")
	for range calls {
		all.Go(func() {
			if transport.ReportOf(rt.RoundTrip(req)).Outcome == policy.Succeeded {
				succeeded.Add(1)
			}
		})
		time.Sleep(every)
	}
	all.Wait()
	return int(succeeded.Load())
}

func TestAnOutageCostsLittleMoreThanOneRequestACall(t *testing.T) {
	for _, c := range []struct {
		every      time.Duration
		breakerOff bool
	}{{200 * time.Microsecond, false}, {200 * time.Microsecond, true}, {10 * time.Second, false}, {10 * time.Second, true}, {2 * time.Minute, false}} {
		synctest.Test(t, func(t *testing.T) {
			p, base := policy.Unkeyed(), down()
			p.Breaker.Disabled = c.breakerOff
			offer(over(base, p), 3000, c.every)
			if got := base.requests.Load(); got > 3000*1.05 {
				t.Errorf("%+v: %d requests for 3000 calls", c, got)
			}
		})
	}
}

func TestABlipDoesNotOpenTheBreaker(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		began := time.Now()
		base := &flaky{fail: func(int64, *http.Request) bool { return time.Since(began) < 200*time.Millisecond }}
		offer(over(base, policy.Unkeyed(), transport.WithObserver(func(_ context.Context, e transport.Event) {
			if e.Kind == transport.EventBreaker {
				t.Errorf("the breaker went %s", e.To)
			}
		})), 2000, 200*time.Microsecond)
		if base.requests.Load() < 2000 {
			t.Errorf("only %d requests left", base.requests.Load())
		}
	})
}

func TestABacklogDoesNotMakeABlipLookSlow(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := once(policy.Unkeyed())
		p.Rate.PerSecond = 200
		rt := over(&flaky{fail: func(n int64, _ *http.Request) bool { return n > 360 }}, p)
		if offer(rt, 400, 0); rt.Snapshot()[0].Breaker != circuit.Closed {
			t.Error("200ms of quick failures opened the breaker")
		}
	})
}

func TestEveryRetryIsGrantedWhenOneAttemptInFourFails(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := policy.Unkeyed()
		p.Retry.MaxAttempts = 20
		base := &flaky{fail: func(n int64, _ *http.Request) bool { return n%4 == 0 }}
		if got := offer(over(base, p), 3000, 200*time.Microsecond); got != 3000 {
			t.Errorf("%d of 3000 calls succeeded", got)
		}
	})
}

func TestTheBudgetsArithmetic(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := briefly(policy.Unkeyed())
		p.Retry.Budget.Tokens, p.Breaker.Disabled = 4, true
		base := down()
		rt := over(base, p)
		wantLeft := func(want float64) {
			t.Helper()
			if got := rt.Snapshot()[0].Budget; fmt.Sprintf("%.2f", got) != fmt.Sprintf("%.2f", want) {
				t.Errorf("%v tokens left, want %v", got, want)
			}
		}
		get := func() ended { got, _ := timedGet(t.Context(), rt); return got }

		get().want(t, policy.Transient, 4)
		wantLeft(1)
		second := get()
		second.want(t, policy.Transient, 2)
		second.wantReason(t, policy.ReasonBudget)

		base.fail = func(int64, *http.Request) bool { return false }
		offer(rt, 5, 0)
		wantLeft(1)

		base.fail = func(_ int64, req *http.Request) bool { return transport.AttemptNumber(req.Context()) == 1 }
		get().want(t, policy.Succeeded, 2)
		wantLeft(1.2)

		time.Sleep(100 * time.Second)
		wantLeft(2.2)
	})
}

func TestARetryRefusedLocallyGetsItsTokenBack(t *testing.T) {
	p := briefly(policy.Unkeyed())
	p.Rate.PerSecond = 0.001
	rt := over(down(), p)
	callThrough(rt, request(t.Context(), "GET", apiURL, "")).wantReason(t, policy.ReasonRateLimit)
	if got := rt.Snapshot()[0].Budget; got != 100 {
		t.Errorf("%v tokens left", got)
	}
}

func TestOneHostsFailuresDoNotTouchAnother(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		rt := over(&flaky{fail: func(_ int64, req *http.Request) bool { return req.URL.Host == "api.test" }}, policy.Unkeyed())
		offer(rt, 150, 10*time.Millisecond)
		callThrough(rt, request(t.Context(), "GET", "http://other.test", "")).want(t, policy.Succeeded, 1)
		if s := rt.Snapshot(); s[0].Breaker != circuit.Open || s[1].Breaker != circuit.Closed || s[1].Budget != 100 {
			t.Errorf("snapshot: %+v", s)
		}
	})
}

func touchy() policy.Policy {
	p := policy.Unkeyed()
	p.Retry.MaxAttempts, p.Breaker.Failures, p.Breaker.FailingFor = 1, 1, 1
	return p
}

func hanging(req *http.Request) (*http.Response, error) {
	<-req.Context().Done()
	return nil, req.Context().Err()
}

func TestWhatTheBreakerCountsAsAFailure(t *testing.T) {
	reset := baseFunc(func(*http.Request) (*http.Response, error) { return nil, errors.New("connection reset") })
	for name, c := range map[string]struct {
		base             http.RoundTripper
		deadline, cancel time.Duration
		want             circuit.State
	}{
		"500":               {answering(reply(500)), time.Hour, time.Hour, circuit.Open},
		"connection error":  {reset, time.Hour, time.Hour, circuit.Open},
		"attempt timeout":   {baseFunc(hanging), time.Hour, time.Hour, circuit.Open},
		"caller's deadline": {baseFunc(hanging), time.Second, time.Hour, circuit.Closed},
		"cancellation":      {baseFunc(hanging), time.Hour, time.Second, circuit.Closed},
		"429":               {answering(reply(429)), time.Hour, time.Hour, circuit.Closed},
		"404":               {answering(reply(404)), time.Hour, time.Hour, circuit.Closed},
	} {
		synctest.Test(t, func(t *testing.T) {
			ctx, cancel := context.WithTimeout(t.Context(), c.deadline)
			defer cancel()
			time.AfterFunc(c.cancel, cancel)
			rt := over(c.base, touchy())
			timedGet(ctx, rt)
			if got := rt.Snapshot()[0].Breaker; got != c.want {
				t.Errorf("%s: the breaker is %s", name, got)
			}
		})
	}
}

func TestOneProbeAtATimeAndItsSlotComesBack(t *testing.T) {
	for _, fate := range []string{"hangs", "panics", "is cancelled"} {
		synctest.Test(t, func(t *testing.T) {
			serve := down().RoundTrip
			rt := over(baseFunc(func(req *http.Request) (*http.Response, error) { return serve(req) }), touchy())
			timedGet(t.Context(), rt)
			time.Sleep(time.Second)

			serve = func(req *http.Request) (*http.Response, error) {
				if fate == "panics" {
					time.Sleep(time.Second)
					panic("probe")
				}
				return hanging(req)
			}
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			var probe sync.WaitGroup
			probe.Go(func() {
				defer func() { _ = recover() }()
				timedGet(ctx, rt)
			})
			synctest.Wait()
			if second, _ := timedGet(t.Context(), rt); !errors.Is(second.err, circuit.ErrOpen) {
				t.Errorf("beside a probe that %s: %v", fate, second.err)
			}
			if fate == "is cancelled" {
				cancel()
			}
			probe.Wait()
			time.Sleep(time.Second)

			serve = answering(reply(200)).RoundTrip
			if next, _ := timedGet(t.Context(), rt); next.err != nil || rt.Snapshot()[0].Breaker != circuit.Closed {
				t.Errorf("after a probe that %s: %v", fate, next.err)
			}
		})
	}
}

func TestManyHostsDoNotPushOutAnOpenBreaker(t *testing.T) {
	p := touchy()
	p.Breaker.OpenFor = time.Hour
	rt := over(&flaky{fail: func(n int64, _ *http.Request) bool { return n == 1 }}, p)
	timedGet(t.Context(), rt)
	req := request(t.Context(), "GET", apiURL, "")
	for i := range 100_000 {
		req.URL.Host = fmt.Sprint("host", i)
		_, _ = rt.RoundTrip(req)
	}
	snapshot := rt.Snapshot()
	if len(snapshot) > 20_000 || snapshot[0].Host != "api.test" || snapshot[0].Breaker != circuit.Open {
		t.Errorf("%d hosts are kept, and the first is %+v", len(snapshot), snapshot[0])
	}
	if got, _ := timedGet(t.Context(), rt); !errors.Is(got.err, circuit.ErrOpen) {
		t.Errorf("the open breaker was forgotten: %v", got.err)
	}
}
