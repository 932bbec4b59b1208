package transport_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/saferetry/saferetry/circuit"
	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport"
)

func bulkheadOf(inFlight, queue int) policy.Policy {
	p := policy.Keyed()
	p.Retry.Backoff = policy.Fixed(time.Second)
	p.Bulkhead = policy.Bulkhead{MaxInFlight: inFlight, MaxQueue: queue}
	return p
}

func TestBulkheadHoldsASlotWhileTheBodyCanBeRead(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newLoadRig(t, bulkheadOf(2, 0), nil)
		first := r.hold(loadURL)
		r.hold(loadURL)
		r.want(r.get(loadURL), policy.Transient, 0, 0)

		first.Close()
		first.Close() // must not free the other's slot
		r.wantSlots(1, 0)
		r.want(r.get(loadURL), policy.Succeeded, 1, 0)
	})
}

func TestBulkheadRefusalIsNotApplied(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := bulkheadOf(1, 0)
		p.Breaker.Failures, p.Breaker.FailingFor = 1, time.Nanosecond
		r := newLoadRig(t, p, nil)
		r.hold(loadURL)

		upload := newLoadUpload("pay")
		c := r.call(t.Context(), http.MethodPost, loadURL, upload)
		r.want(c, policy.Transient, 0, 0)
		if !errors.Is(c.err, transport.ErrBulkheadFull) || c.Reason != policy.ReasonBulkhead || c.Decision() != policy.Compensate {
			t.Errorf("got %v, reason %q, decision %v", c.err, c.Reason, c.Decision())
		}
		if !upload.isClosed() {
			t.Error("the request's body was left open")
		}
		r.wantArrivals(0)
		if s := r.Snapshot()[0]; s.Breaker != circuit.Closed || s.Budget != 100 {
			t.Errorf("the refusal was held against the downstream: %+v", s)
		}

		r.wantEvents(transport.EventWait, 0)
		e := r.wantEvents(transport.EventRefusal, 1)[0]
		if e.Reason != policy.ReasonBulkhead || !errors.Is(e.Err, transport.ErrBulkheadFull) || e.Host != "api.test" || e.Method != http.MethodPost {
			t.Errorf("got %+v", e)
		}
	})
}

func TestBulkheadRefusalOfARetryKeepsTheDoubt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newLoadRig(t, bulkheadOf(1, 0), []loadAnswer{{status: http.StatusBadGateway}, {after: 5 * time.Second}})
		other := make(chan loadCall)
		time.AfterFunc(time.Second/2, func() { other <- r.get(loadURL) })

		c := r.call(t.Context(), http.MethodPost, loadURL, nil)
		r.want(c, policy.Unknown, 1, time.Second)
		if c.Status != http.StatusBadGateway || c.body != "1" || c.Reason != policy.ReasonBulkhead {
			t.Errorf("want the readable 502 and the bulkhead as the reason, got %+v", c)
		}
		if left := r.Snapshot()[0].Budget; left != 100 {
			t.Errorf("a retry that never left cost %v tokens", 100-left)
		}
		r.want(<-other, policy.Succeeded, 1, 5*time.Second) // a call that waits to retry holds no slot
	})
}

func TestBulkheadQueueIsBoundedAndServedInOrder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newLoadRig(t, bulkheadOf(1, 3), nil)
		held := r.hold(loadURL + "0")
		var queued []<-chan loadCall
		for i := range 3 {
			queued = append(queued, r.inBackground(t.Context(), fmt.Sprint(loadURL, i+1)))
		}
		r.wantSlots(1, 3)
		r.want(r.get(loadURL+"extra"), policy.Transient, 0, 0)

		time.Sleep(20 * time.Second) // longer than an attempt may take
		held.Close()
		for _, c := range queued {
			r.want(<-c, policy.Succeeded, 1, 20*time.Second)
		}
		for i, a := range r.arrived() {
			if a.path != fmt.Sprint("/", i) {
				t.Errorf("arrival %d was for %s", i, a.path)
			}
		}
		for _, e := range r.wantEvents(transport.EventWait, 3) {
			if e.Reason != policy.ReasonBulkhead {
				t.Errorf("got %+v", e)
			}
		}
	})
}

func TestBulkheadQueueIsLeftWhenTheCallEnds(t *testing.T) {
	for _, c := range []struct {
		name  string
		limit func(context.Context) (context.Context, context.CancelFunc)
		cause error
		took  time.Duration
	}{
		{"total timeout", context.WithCancel, context.DeadlineExceeded, 30 * time.Second},
		{"caller's deadline", func(ctx context.Context) (context.Context, context.CancelFunc) {
			return context.WithTimeout(ctx, time.Second)
		}, context.DeadlineExceeded, time.Second},
		{"cancelled", func(ctx context.Context) (context.Context, context.CancelFunc) {
			ctx, cancel := context.WithCancel(ctx)
			time.AfterFunc(time.Second, cancel)
			return ctx, cancel
		}, context.Canceled, time.Second},
	} {
		loadTest(t, c.name, func(t *testing.T) {
			r := newLoadRig(t, bulkheadOf(1, 1), nil)
			r.hold(loadURL)
			ctx, cancel := c.limit(t.Context())
			defer cancel()
			got := r.call(ctx, http.MethodPost, loadURL, nil)
			r.want(got, policy.Transient, 0, c.took)
			if !errors.Is(got.err, c.cause) {
				t.Errorf("got %v, want %v", got.err, c.cause)
			}
			r.wantSlots(1, 0)
			r.wantArrivals(0)
		})
	}
}

func TestBulkheadBelongsToADownstream(t *testing.T) {
	p := bulkheadOf(1, 0)
	routes := transport.WithRoutes(
		policy.Route{Name: "pay", Policy: p, Host: "eu.pay.test"},
		policy.Route{Name: "pay", Policy: p, Host: "us.pay.test"},
		policy.Route{Name: "refunds", Host: "refunds.test", LimitsOf: "pay"},
	)
	for _, c := range []struct {
		held, next string
		shared     bool
	}{
		{"one.test", "one.test", true},
		{"one.test", "other.test", false},
		{"eu.pay.test", "us.pay.test", true},
		{"eu.pay.test", "refunds.test", true},
		{"eu.pay.test", "one.test", false},
	} {
		loadTest(t, c.held+" then "+c.next, func(t *testing.T) {
			r := newLoadRig(t, p, nil, routes)
			r.hold("http://" + c.held)
			if err := r.get("http://" + c.next).err; errors.Is(err, transport.ErrBulkheadFull) != c.shared {
				t.Errorf("got %v, want shared to be %v", err, c.shared)
			}
		})
	}
}

func TestBulkheadKeepsItsCountThroughAnUpdate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newLoadRig(t, bulkheadOf(2, 0), nil)
		first, second := r.hold(loadURL), r.hold(loadURL)
		if err := r.Update(bulkheadOf(1, 0)); err != nil {
			t.Fatal(err)
		}
		first.Close()
		r.want(r.get(loadURL), policy.Transient, 0, 0)
		second.Close()
		r.want(r.get(loadURL), policy.Succeeded, 1, 0)
	})
}

func TestBulkheadThatGrowsServesItsQueueAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newLoadRig(t, bulkheadOf(1, 1), nil)
		r.hold(loadURL)
		queued := r.inBackground(t.Context(), loadURL)
		if err := r.Update(bulkheadOf(0, 0)); err != nil {
			t.Fatal(err)
		}
		r.want(<-queued, policy.Succeeded, 1, 0)
	})
}

func TestBulkheadIsOffByDefault(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newLoadRig(t, policy.Keyed(), nil)
		for range 1100 {
			r.hold(loadURL)
		}
		r.wantSlots(0, 0)
	})
}
