package transport_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"runtime"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/saferetry/saferetry/circuit"
	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport"
)

type tenantName struct{}

// as also tells the test's server whose call it is.
func as(t *testing.T, tenant string) context.Context {
	return transport.ForTenant(context.WithValue(t.Context(), tenantName{}, tenant), tenant)
}

func byTenant(answer func(tenant string, at time.Duration) (time.Duration, *http.Response)) *clerk {
	c := clerkTaking(0)
	c.answer = func(req *http.Request) (time.Duration, *http.Response) {
		tenant, _ := req.Context().Value(tenantName{}).(string)
		return answer(tenant, time.Since(c.start))
	}
	return c
}

// eventLog keeps the events of some kinds.
type eventLog struct {
	mu     sync.Mutex
	events map[transport.EventKind][]transport.Event
}

func (l *eventLog) option() transport.Option {
	l.events = map[transport.EventKind][]transport.Event{}
	return transport.WithObserver(func(_ context.Context, e transport.Event) {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.events[e.Kind] = append(l.events[e.Kind], e)
	})
}

func TestATenantsQuotaHoldsBackThatTenantAlone(t *testing.T) {
	for name, refusal := range map[string]func() *http.Response{
		"429":           func() *http.Response { return reply(429, "Retry-After", "20") },
		"quota at zero": func() *http.Response { return reply(200, "RateLimit", `"default";r=0;t=20`) },
	} {
		loadTest(t, name, func(t *testing.T) {
			api := byTenant(func(tenant string, at time.Duration) (time.Duration, *http.Response) {
				if tenant == "acme" && at == 0 {
					return 0, refusal()
				}
				return 0, reply(200)
			})
			p := once(policy.Unkeyed())
			p.Rate.FollowServer, p.Bulkhead.MaxInFlight, p.Bulkhead.MaxQueue = true, 2, 10
			rt := over(api, p)
			timedGet(as(t, "acme"), rt)
			waiting := crowd{"GET", 10, time.Second, nil}.start(as(t, "acme"), rt)
			time.Sleep(2 * time.Second)
			for _, ctx := range []context.Context{as(t, "other"), t.Context()} {
				if got, took := timedGet(ctx, rt); got.err != nil || took > 0 {
					t.Errorf("another caller took %v: %v", took, got.err)
				}
			}
			if s := rt.Snapshot()[0]; s.TenantsLimited != 1 || s.HeldFor != 0 {
				t.Errorf("snapshot: %+v", s)
			}
			if got := waiting(); got[policy.Succeeded] != 10 || api.between(0, 20*time.Second) != 3 {
				t.Errorf("%v, with %d arrivals during the pause", got, api.between(0, 20*time.Second))
			}
		})
	}
}

func TestBrokenTenantsDoNotShutOutTheOthers(t *testing.T) {
	for name, c := range map[string]struct {
		takes    time.Duration
		deadline time.Duration
		broken   int
	}{
		"one fails":                      {0, time.Hour, 1},
		"two fail":                       {0, time.Hour, 2},
		"one hangs":                      {time.Hour, time.Hour, 1},
		"one hangs, and all are hurried": {time.Hour, time.Second, 1},
	} {
		loadTest(t, name, func(t *testing.T) {
			attempts := 0
			api := byTenant(func(tenant string, at time.Duration) (time.Duration, *http.Response) {
				if strings.HasPrefix(tenant, "broken") {
					return c.takes, reply(500)
				}
				if attempts++; at > 5*time.Second && attempts%4 == 0 {
					return 0, reply(503) // so the others need the retry budget
				}
				return 0, reply(200)
			})
			var log eventLog
			p := policy.Unkeyed()
			p.Retry.MaxAttempts = 10
			rt := over(api, p, log.option())
			var quiet, noisy []func() outcomes
			for i := range 3 {
				quiet = append(quiet, crowd{"GET", 0.2, 30 * time.Second, deadlineIn(c.deadline)}.start(as(t, fmt.Sprint("quiet", i)), rt))
			}
			synctest.Wait()
			for i := range c.broken {
				noisy = append(noisy, crowd{"GET", 50, 30 * time.Second, deadlineIn(c.deadline)}.start(as(t, fmt.Sprint("broken", i)), rt))
			}
			for _, wait := range quiet {
				if got := wait(); got.succeededShare() < 1 {
					t.Errorf("a quiet tenant got %v", got)
				}
			}
			for _, wait := range noisy {
				wait()
			}
			if sent := api.between(15*time.Second, 30*time.Second); sent > 50 || rt.Snapshot()[0].TenantsFailing != c.broken {
				t.Errorf("%d were sent in the last 15s: %+v", sent, rt.Snapshot()[0])
			}
			if opened := log.events[transport.EventTenantBreaker]; len(opened) != c.broken || !strings.HasPrefix(opened[0].Tenant, "broken") || len(log.events[transport.EventBreaker]) > 0 {
				t.Errorf("tenants' breakers: %+v; the host's: %+v", opened, log.events[transport.EventBreaker])
			}
		})
	}
}

func TestAHostThatIsDownForAllOpensOneBreakerAndClosesIt(t *testing.T) {
	for _, tenants := range []int{2, 10, 200} {
		synctest.Test(t, func(t *testing.T) {
			api := byTenant(func(tenant string, at time.Duration) (time.Duration, *http.Response) {
				if at > time.Second && (at < 11*time.Second || tenant == "tenant0") { // which never recovers
					return 0, reply(503)
				}
				return 0, reply(200)
			})
			rt := over(api, policy.Unkeyed())
			busy := crowd{"GET", 200, 16 * time.Second, nil}.start(as(t, "tenant0"), rt)
			var others []func() outcomes
			for i := 1; i < tenants; i++ {
				time.Sleep(time.Second / time.Duration(tenants))
				others = append(others, crowd{"GET", 200 / float64(tenants), 15 * time.Second, nil}.start(as(t, fmt.Sprint("tenant", i)), rt))
			}
			time.Sleep(9 * time.Second)
			if s, sent := rt.Snapshot()[0], api.between(4*time.Second, 9*time.Second); s.Breaker != circuit.Open || s.TenantsFailing > 1 || sent > 6 {
				t.Errorf("%d tenants: %d were sent in 5s: %+v", tenants, sent, s)
			}
			time.Sleep(4 * time.Second)
			if got := (crowd{"GET", 10, 2 * time.Second, nil}).run(as(t, "tenant1"), rt); got.succeededShare() < 1 {
				t.Errorf("%d tenants: after the outage, %v", tenants, got)
			}
			for _, wait := range append(others, busy) {
				wait()
			}
		})
	}
}

func TestSharedLimitsAreDividedFairly(t *testing.T) {
	for name, p := range map[string]policy.Policy{
		"rate limit": limitedTo(50),
		"bulkhead":   {Bulkhead: policy.Bulkhead{MaxInFlight: 5, MaxQueue: 20}},
	} {
		loadTest(t, name, func(t *testing.T) {
			rt := over(clerkTaking(100*time.Millisecond), p)
			start := func(tenant string, perSecond float64) func() outcomes {
				return crowd{"GET", perSecond, 10 * time.Second, deadlineIn(time.Second)}.start(as(t, tenant), rt)
			}
			flood, busy, quiet := start("flood", 200), start("busy", 40), start("quiet", 10)
			if f, b, q := flood()[policy.Succeeded], busy()[policy.Succeeded], quiet()[policy.Succeeded]; q != 100 || b < 190 || f < 190 {
				t.Errorf("of about 500 turns, the flood had %d, the busy tenant %d and the quiet one %d", f, b, q)
			}
		})
	}
}

func TestEachTenantHasARateOfItsOwn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := policy.Keyed()
		p.Rate.PerSecond = 100
		p.Rate.PerTenant, p.Rate.TenantBurst = 10, 5
		rt := over(clerkTaking(0), p)
		load := crowd{"GET", 40, 10 * time.Second, deadlineIn(200 * time.Millisecond)}
		first, second := load.start(as(t, "first"), rt), load.start(as(t, "second"), rt)
		if a, b := first()[policy.Succeeded], second()[policy.Succeeded]; a < 103 || a > 107 || b < 103 || b > 107 {
			t.Errorf("in 10s the tenants made %d and %d calls", a, b)
		}

		p.Rate.PerTenant = 20
		if err := rt.Update(p); err != nil {
			t.Fatal(err)
		}
		if n := load.run(as(t, "first"), rt)[policy.Succeeded]; n < 198 || n > 208 {
			t.Errorf("after the update, %d calls", n)
		}
	})
}

func heapInUse() int64 {
	runtime.GC()
	var m runtime.MemStats
	runtime.ReadMemStats(&m)
	return int64(m.HeapAlloc)
}

func TestManyTenantsTakeBoundedMemory(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := once(policy.Unkeyed())
		p.Rate.PerTenant, p.Rate.FollowServer = 100, true
		rt := over(baseFunc(func(req *http.Request) (*http.Response, error) {
			if req.Context().Value(tenantName{}) == "held" {
				return reply(429, "Retry-After", "60"), nil
			}
			return reply(200), nil
		}), p)
		timedGet(as(t, "held"), rt)
		before := heapInUse()
		for i := range 50_000 {
			if timedGet(as(t, fmt.Sprint(strings.Repeat("long", 100), i)), rt); i%1000 == 0 {
				time.Sleep(100 * time.Millisecond)
			}
		}
		grown := heapInUse() - before
		t.Logf("the heap grew by %d KiB", grown>>10)
		if got, _ := timedGet(as(t, "held"), rt); grown > 16<<20 || !errors.Is(got.err, transport.ErrRateLimited) {
			t.Errorf("the heap grew by %d MiB, and the held tenant got %v", grown>>20, got.err)
		}
	})
}
