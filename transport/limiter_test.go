package transport_test

import (
	"context"
	"errors"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/time/rate"

	"github.com/saferetry/saferetry/circuit"
	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport"
)

type limiterFunc func(context.Context) error

func (f limiterFunc) Wait(ctx context.Context) error { return f(ctx) }

var errLimiterSpent = errors.New("the quota is spent")

// limiterGranting lets that many attempts through and refuses the rest.
func limiterGranting(n int32, asked *atomic.Int32) transport.Limiter {
	return limiterFunc(func(context.Context) error {
		if asked.Add(1) > n {
			return errLimiterSpent
		}
		return nil
	})
}

func TestLimiterIsAskedOnceForEveryAttempt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var asked atomic.Int32
		r := newLoadRig(t, hedgingPolicy(), []loadAnswer{
			{status: http.StatusServiceUnavailable},
			{status: http.StatusFound, header: http.Header{"Location": {"/moved"}}},
			{after: time.Hour},
		}, transport.WithLimiter("", limiterGranting(100, &asked)))
		r.want(r.get(loadURL), policy.Succeeded, 4, 2*time.Second)
		if n := asked.Load(); n != 4 {
			t.Errorf("asked %d times for an attempt, a retry, a redirect and a hedge", n)
		}
		r.wantEvents(transport.EventWait, 0)
	})
}

func TestLimiterTakesThePlaceOfThePolicysRate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var p policy.Policy
		p.Rate.PerSecond = 0.001
		r := newLoadRig(t, p, nil, transport.WithLimiter("", rate.NewLimiter(1.0/16, 1)))
		r.get(loadURL)
		r.want(r.get(loadURL), policy.Succeeded, 1, 16*time.Second) // the attempt's 10s begin after the wait
		if e := r.wantEvents(transport.EventWait, 1)[0]; e.Reason != policy.ReasonRateLimit || e.Duration != 16*time.Second {
			t.Errorf("got %+v", e)
		}
	})
}

func TestLimiterRefusalIsNotApplied(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := policy.Keyed()
		p.Breaker.Failures, p.Breaker.FailingFor = 1, time.Nanosecond
		r := newLoadRig(t, p, nil, transport.WithLimiter("", limiterGranting(0, new(atomic.Int32))))
		upload := newLoadUpload("pay")
		c := r.call(t.Context(), http.MethodPost, loadURL, upload)

		r.want(c, policy.Transient, 0, 0)
		if !errors.Is(c.err, transport.ErrRateLimited) || !errors.Is(c.err, errLimiterSpent) || c.Reason != policy.ReasonRateLimit || c.Status != 0 {
			t.Errorf("got %+v", c)
		}
		if !upload.isClosed() {
			t.Error("the request's body was left open")
		}
		r.wantArrivals()
		if state := r.Snapshot()[0].Breaker; state != circuit.Closed {
			t.Errorf("the breaker is %v", state)
		}
		if e := r.wantEvents(transport.EventRefusal, 1)[0]; e.Reason != policy.ReasonRateLimit || !errors.Is(e.Err, errLimiterSpent) {
			t.Errorf("got %+v", e)
		}
	})
}

func TestLimiterRefusalOfARetryKeepsTheDoubt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newLoadRig(t, hedgingPolicy(), []loadAnswer{{status: http.StatusBadGateway}},
			transport.WithLimiter("", limiterGranting(1, new(atomic.Int32))))
		c := r.call(t.Context(), http.MethodPost, loadURL, nil)
		r.want(c, policy.Unknown, 1, time.Second)
		if c.Status != http.StatusBadGateway || c.body != "1" || c.Reason != policy.ReasonRateLimit {
			t.Errorf("want the readable 502 and the limit as the reason, got %+v", c)
		}
		if left := r.Snapshot()[0].Budget; left != 100 {
			t.Errorf("a retry that never left cost %v tokens", 100-left)
		}
	})
}

func TestLimiterWaitsNoLongerThanTheCall(t *testing.T) {
	for _, c := range []struct {
		name          string
		total, caller time.Duration
		want          time.Duration
	}{
		{"total timeout", 5 * time.Second, time.Hour, 5 * time.Second},
		{"caller's deadline", 5 * time.Second, time.Second, time.Second},
		{"no total timeout", policy.Forever, time.Hour, time.Hour},
	} {
		loadTest(t, c.name, func(t *testing.T) {
			var p policy.Policy
			p.Timeout.Total = c.total
			r := newLoadRig(t, p, nil, transport.WithLimiter("", limiterFunc(func(ctx context.Context) error {
				if at, _ := ctx.Deadline(); time.Until(at) != c.want {
					t.Errorf("the limiter was given %v", time.Until(at))
				}
				<-ctx.Done()
				return ctx.Err()
			})))
			ctx, cancel := context.WithTimeout(t.Context(), c.caller)
			defer cancel()
			got := r.call(ctx, http.MethodPost, loadURL, nil)
			r.want(got, policy.Transient, 0, c.want)
			if !errors.Is(got.err, context.DeadlineExceeded) {
				t.Errorf("got %v", got.err)
			}
		})
	}
}

func TestLimiterThatGrantsTooLateSendsNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newLoadRig(t, policy.Keyed(), nil, transport.WithLimiter("", limiterFunc(func(context.Context) error {
			time.Sleep(time.Minute)
			return nil
		})))
		r.want(r.call(t.Context(), http.MethodPost, loadURL, nil), policy.Transient, 0, time.Minute)
		r.wantArrivals()
	})
}

func limiterRoutes() transport.Option {
	return transport.WithRoutes(
		policy.Route{Name: "pay", Host: "pay.test"},
		policy.Route{Name: "refunds", Host: "refunds.test", LimitsOf: "pay"},
		policy.Route{Name: "mail", Host: "mail.test"},
	)
}

func TestLimiterBelongsToADownstream(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newLoadRig(t, policy.Keyed(), nil, limiterRoutes(), transport.WithLimiter("pay", limiterGranting(0, new(atomic.Int32))))
		// An update that would drop the limiter is refused whole.
		if err := r.Update(policy.Keyed()); err == nil {
			t.Error("the limiter's route was removed")
		}
		for host, limited := range map[string]bool{"pay.test": true, "refunds.test": true, "mail.test": false, "other.test": false} {
			if err := r.get("http://" + host).err; errors.Is(err, errLimiterSpent) != limited {
				t.Errorf("%s: got %v, want limited to be %v", host, err, limited)
			}
		}
	})
}

func TestLimiterThatCouldNeverBeAskedIsAnError(t *testing.T) {
	some := rate.NewLimiter(1, 1)
	for want, option := range map[string]transport.Option{
		`"pya"): no route`:              transport.WithLimiter("pya", some),
		`"pay"): the limiter is nil`:    transport.WithLimiter("pay", nil),
		`it shares the limits of "pay"`: transport.WithLimiter("refunds", some),
	} {
		if _, err := transport.New(policy.Keyed(), limiterRoutes(), option); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}
