package pace_test

import (
	"context"
	"errors"
	"math"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"

	"github.com/saferetry/saferetry/transport/internal/pace"
	"github.com/saferetry/saferetry/transport/internal/pace/pacetest"
	"github.com/saferetry/saferetry/transport/internal/queue"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const forever = time.Duration(math.MaxInt64)

func send(t *testing.T, p *pace.Pacer) pace.Ticket {
	t.Helper()
	ticket, err := p.Wait(t.Context(), queue.Caller{}, forever, nil)
	if err != nil {
		t.Error(err)
	}
	return ticket
}

// burst starts n callers in order, and returns when each was let through.
func burst(t *testing.T, p *pace.Pacer, n int) []time.Duration {
	start, times := time.Now(), make([]time.Duration, n)
	var callers sync.WaitGroup
	for i := range n {
		callers.Go(func() {
			send(t, p)
			times[i] = time.Since(start)
		})
		synctest.Wait()
	}
	callers.Wait()
	return times
}

// load runs 50 workers for some seconds, and counts the answers in each.
func load(t *testing.T, seconds int, quota pacetest.Quota, named bool) (allowed, refused []int) {
	allowed, refused = make([]int, seconds+1), make([]int, seconds+1)
	ctx, cancel := context.WithTimeout(t.Context(), time.Duration(seconds)*time.Second)
	defer cancel()
	var (
		p       pace.Pacer
		mu      sync.Mutex
		workers sync.WaitGroup
	)
	start := time.Now()
	for range 50 {
		workers.Go(func() {
			for ctx.Err() == nil {
				ticket, err := p.Wait(ctx, queue.Caller{}, forever, nil)
				if err != nil {
					return
				}
				mu.Lock()
				at := time.Since(start)
				verdict, hold := quota(at), time.Duration(0)
				if verdict.Allowed {
					allowed[at/time.Second]++
				} else if refused[at/time.Second]++; named {
					hold = time.Duration(verdict.WholeSeconds()) * time.Second
				}
				mu.Unlock()
				time.Sleep(50 * time.Millisecond)
				p.Observe(ticket, !verdict.Allowed, hold)
			}
		})
	}
	workers.Wait()
	return allowed[:seconds], refused[:seconds]
}

// fullSpeed is what load's workers send in a second if nothing holds them.
const fullSpeed = 1000

func sum(counts []int) (total int) {
	for _, n := range counts {
		total += n
	}
	return total
}

func switchAt(when time.Duration, before, after pacetest.Quota) pacetest.Quota {
	return func(at time.Duration) pacetest.Verdict {
		if at < when {
			return before(at)
		}
		return after(at)
	}
}

func allowAll(time.Duration) pacetest.Verdict { return pacetest.Verdict{Allowed: true} }

func TestHoldStopsEveryoneThenLetsThemBackInOrder(t *testing.T) {
	for _, refused := range []bool{true, false} {
		synctest.Test(t, func(t *testing.T) {
			var p pace.Pacer
			p.Observe(send(t, &p), refused, 3*time.Second)
			if got := p.HeldFor(); got != 3*time.Second {
				t.Errorf("HeldFor() = %v, want 3s", got)
			}
			times := burst(t, &p, 20)
			if times[0] != 3*time.Second || !slices.IsSorted(times) || len(slices.Compact(slices.Clone(times))) != 20 {
				t.Errorf("let through at %v, want one at a time, in order, from 3s", times)
			}
			if got := p.HeldFor(); got != 0 {
				t.Errorf("HeldFor() = %v after the hold", got)
			}
		})
	}
}

func TestHoldIsCappedAndNeverShortened(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var p pace.Pacer
		first, second := send(t, &p), send(t, &p)
		p.Observe(first, true, forever)
		p.Observe(second, true, time.Second)
		if got := p.HeldFor(); got != time.Hour {
			t.Errorf("HeldFor() = %v, want 1h", got)
		}
	})
}

func TestCallersThatGiveUpConsumeNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var p pace.Pacer
		p.Observe(send(t, &p), true, 5*time.Second)

		_, err := p.Wait(t.Context(), queue.Caller{}, time.Second, func(time.Duration) { t.Error("onWait was called with no wait") })
		if held, ok := errors.AsType[*pace.HeldError](err); !ok || held.Wait != 5*time.Second {
			t.Errorf("impatient caller got %v, want to be held for 5s", err)
		}
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		var announced time.Duration
		_, err = p.Wait(ctx, queue.Caller{}, forever, func(wait time.Duration) { announced = wait })
		if !errors.Is(err, context.DeadlineExceeded) || announced != 5*time.Second {
			t.Errorf("cancelled caller got %v after being told %v", err, announced)
		}
		if got := burst(t, &p, 1)[0]; got != 4*time.Second {
			t.Errorf("the next caller waited %v, want the 4s that are left", got)
		}
	})
}

func TestLongerHoldDismissesOnlyThoseWhoCannotWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var p pace.Pacer
		first, straggler := send(t, &p), send(t, &p)
		p.Observe(first, true, time.Second)
		time.AfterFunc(500*time.Millisecond, func() { p.Observe(straggler, true, 10*time.Second) })
		start := time.Now()
		go func() {
			_, err := p.Wait(t.Context(), queue.Caller{}, 2*time.Second, nil)
			if _, held := errors.AsType[*pace.HeldError](err); !held || time.Since(start) != 500*time.Millisecond {
				t.Errorf("got %v after %v, want to be turned away at 500ms", err, time.Since(start))
			}
		}()
		if got := burst(t, &p, 1)[0]; got != 10500*time.Millisecond {
			t.Errorf("the patient caller waited %v, want 10.5s", got)
		}
	})
}

func TestNoCallerWaitsLongerThanItWasTold(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var p pace.Pacer
		p.Observe(send(t, &p), true, time.Second)
		start := time.Now()
		var callers sync.WaitGroup
		for range 1000 {
			callers.Go(func() {
				var told time.Duration
				_, err := p.Wait(t.Context(), queue.Caller{}, 4*time.Second, func(wait time.Duration) { told = wait })
				if waited := time.Since(start); err != nil || waited > told+time.Millisecond {
					t.Errorf("told %v, waited %v, got %v", told, waited, err)
				}
			})
		}
		callers.Wait()
	})
}

func TestStrayRefusalDoesNotThrottleALaterBurst(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var p pace.Pacer
		p.Observe(send(t, &p), true, time.Second)
		for range 5 {
			time.Sleep(time.Second)
			p.Observe(send(t, &p), false, 0)
		}
		if got := slices.Max(burst(t, &p, 500)); got != 0 {
			t.Errorf("5s after a stray refusal, a burst took %v", got)
		}
	})
}

func TestFullSpeedReturnsWhenTheLimitIsLifted(t *testing.T) {
	refuseAll := func(time.Duration) pacetest.Verdict { return pacetest.Verdict{Reset: time.Second} }
	for name, c := range map[string]struct {
		quota  pacetest.Quota
		within int // seconds
	}{
		"100 a second": {pacetest.TokenBucket(100, 10), 40},
		"none at all":  {refuseAll, 4},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				allowed, _ := load(t, 6+c.within, switchAt(5*time.Second, c.quota, allowAll), true)
				if allowed[5+c.within] < fullSpeed {
					t.Errorf("allowed each second: %v, want %d by the end", allowed, fullSpeed)
				}
			})
		})
	}
}

func TestLoweredLimitIsLearnt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		allowed, refused := load(t, 80, switchAt(10*time.Second, pacetest.TokenBucket(100, 20), pacetest.TokenBucket(30, 20)), true)
		if ok, no := sum(allowed[20:]), sum(refused[20:]); ok < 60*30*8/10 || no > ok/50 {
			t.Errorf("%d allowed and %d refused in a minute at 30 a second", ok, no)
		}
	})
}

func TestRefusalsThatNameNoTime(t *testing.T) {
	t.Run("are ignored when rare", func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			n := 0
			onePercent := func(time.Duration) pacetest.Verdict { n++; return pacetest.Verdict{Allowed: n%100 != 0} }
			if allowed, refused := load(t, 3, onePercent, false); sum(allowed)+sum(refused) != 3*fullSpeed {
				t.Errorf("allowed %v and refused %v, want full speed", allowed, refused)
			}
		})
	})
	t.Run("set the pace when many", func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			allowed, refused := load(t, 60, pacetest.TokenBucket(100, 100), false)
			if ok, no := sum(allowed), sum(refused); ok < 5400 || no > ok/50 {
				t.Errorf("%d allowed and %d refused in a minute at 100 a second", ok, no)
			}
		})
	})
}

func BenchmarkNeverPushedBack(b *testing.B) {
	var p pace.Pacer
	b.ReportAllocs()
	for b.Loop() {
		ticket, _ := p.Wait(b.Context(), queue.Caller{}, forever, nil)
		p.Observe(ticket, false, 0)
	}
}
