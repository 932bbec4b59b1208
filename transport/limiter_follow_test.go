package transport_test

import (
	"context"
	"errors"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/time/rate"

	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport"
)

// followingPolicy does not retry, so any wait is one that another call caused.
func followingPolicy() policy.Policy {
	var p policy.Policy
	p.Rate.FollowServer, p.Retry.MaxAttempts, p.Timeout.Total = true, 1, 2*time.Minute
	return p
}

func followedRefusal(retryAfter string) loadAnswer {
	return loadAnswer{status: http.StatusTooManyRequests, header: http.Header{"Retry-After": {retryAfter}}}
}

func TestFollowServerHoldsOtherCallsUntilTheStatedTime(t *testing.T) {
	for _, c := range []struct {
		name   string
		answer loadAnswer
		held   time.Duration
	}{
		{"Retry-After", followedRefusal("7"), 7 * time.Second},
		{"RateLimit", loadAnswer{header: http.Header{"Ratelimit": {`"default";r=0;t=7`}}}, 7 * time.Second},
		{"RateLimit-*", loadAnswer{header: http.Header{"Ratelimit-Remaining": {"0"}, "Ratelimit-Reset": {"7"}}}, 7 * time.Second},
		{"X-RateLimit-*", loadAnswer{header: http.Header{"X-Ratelimit-Remaining": {"0"}, "X-Ratelimit-Reset": {"7"}}}, 7 * time.Second},
		{"429 with only a quota", loadAnswer{status: http.StatusTooManyRequests, header: http.Header{"Ratelimit": {`"default";r=0;t=7`}}}, 7 * time.Second},
		{"absurd", followedRefusal("99999999999999999999"), time.Minute},
		{"malformed", followedRefusal("soon"), 0},
		{"negative", followedRefusal("-7"), 0},
		{"quota left", loadAnswer{header: http.Header{"Ratelimit": {`"default";r=1;t=7`}}}, 0},
	} {
		loadTest(t, c.name, func(t *testing.T) {
			r := newLoadRig(t, followingPolicy(), []loadAnswer{c.answer})
			r.get(loadURL)
			if held := r.Snapshot()[0].HeldFor; held != c.held {
				t.Errorf("the snapshot shows a hold of %v, want %v", held, c.held)
			}
			r.want(r.get("http://other.test/"), policy.Succeeded, 1, 0)
			r.want(r.get(loadURL), policy.Succeeded, 1, c.held)
			for _, e := range r.wantEvents(transport.EventWait, int(min(c.held, 1))) {
				if e.Reason != policy.ReasonRateLimit || e.Duration != c.held {
					t.Errorf("got %+v", e)
				}
			}
		})
	}
}

func TestFollowServerIsOffByDefault(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var p policy.Policy
		p.Retry.MaxAttempts, p.Rate.PerSecond, p.Rate.Burst = 1, 10, 10
		r := newLoadRig(t, p, []loadAnswer{followedRefusal("7")})
		r.get(loadURL)
		r.want(r.get(loadURL), policy.Succeeded, 1, 0)
	})
}

func TestFollowServerRefusesAtOnceACallThatCannotWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newLoadRig(t, followingPolicy(), []loadAnswer{followedRefusal("7")})
		r.get(loadURL)
		ctx, cancel := context.WithTimeout(t.Context(), 5*time.Second)
		defer cancel()
		c := r.call(ctx, http.MethodPost, loadURL, nil)
		r.want(c, policy.Transient, 0, 0)
		if !errors.Is(c.err, transport.ErrRateLimited) || c.RetryAfter != 7*time.Second {
			t.Errorf("got %+v", c)
		}
		if e := r.wantEvents(transport.EventRefusal, 1)[0]; e.Reason != policy.ReasonRateLimit {
			t.Errorf("got %+v", e)
		}
	})
}

func TestFollowServerLetsCallsBackOneByOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newLoadRig(t, followingPolicy(), []loadAnswer{followedRefusal("7")})
		r.get(loadURL)
		var last <-chan loadCall
		for range 20 {
			last = r.inBackground(t.Context(), loadURL)
		}
		<-last
		arrivals := r.arrived()
		for i := 2; i < len(arrivals); i++ {
			if gap := arrivals[i].at - arrivals[i-1].at; gap < 10*time.Millisecond || gap > 100*time.Millisecond {
				t.Fatalf("arrival %d came %v after the one before", i, gap)
			}
		}
		if len(arrivals) != 21 {
			t.Errorf("%d of 21 calls arrived", len(arrivals))
		}
	})
}

func TestFollowServerHoldsACallThatWasWaitingForALimiter(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		refusal := followedRefusal("7")
		refusal.after = time.Second
		r := newLoadRig(t, followingPolicy(), []loadAnswer{refusal}, transport.WithLimiter("", rate.NewLimiter(0.5, 1)))
		first := r.inBackground(t.Context(), loadURL)
		r.want(r.get(loadURL), policy.Succeeded, 1, 8*time.Second)
		<-first
	})
}
