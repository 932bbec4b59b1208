package transport_test

import (
	"context"
	"errors"
	"io"
	"math"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/saferetry/saferetry/circuit"
	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport"
)

// hedgingPolicy hedges after a second, and retries after another.
func hedgingPolicy() policy.Policy {
	p := policy.Keyed()
	p.Hedge.After, p.Retry.Backoff = time.Second, policy.Fixed(time.Second)
	return p
}

func TestHedgeRaceIsWonByTheFirstSuccess(t *testing.T) {
	const s, busy = time.Second, http.StatusServiceUnavailable
	for _, c := range []struct {
		name      string
		script    []loadAnswer
		outcome   policy.Outcome
		winner    string
		took      time.Duration
		attempts  int
		cancelled int
	}{
		{"quick answer", []loadAnswer{{after: s - 1}}, policy.Succeeded, "1", s - 1, 1, 0},
		{"hedge is sooner", []loadAnswer{{after: 9 * s}, {after: s}}, policy.Succeeded, "2", 2 * s, 2, 1},
		{"first is sooner", []loadAnswer{{after: 3 * s}, {after: 5 * s}}, policy.Succeeded, "1", 3 * s, 2, 1},
		{"loser answers all the same", []loadAnswer{{after: 9 * s, deaf: true}, {}}, policy.Succeeded, "2", s, 2, 0},
		{"hedge gets a 503", []loadAnswer{{after: 3 * s}, {status: busy}}, policy.Succeeded, "1", 3 * s, 2, 0},
		{"hedge gets an error", []loadAnswer{{after: 3 * s}, {err: io.EOF}}, policy.Succeeded, "1", 3 * s, 2, 0},
		{"first gets a 503", []loadAnswer{{after: 2 * s, status: busy}, {after: 3 * s}}, policy.Succeeded, "2", 4 * s, 2, 0},
		{"a rejection is an answer", []loadAnswer{{after: 9 * s}, {status: http.StatusNotFound}}, policy.Permanent, "2", s, 2, 1},
		{"both fail and are retried", []loadAnswer{{after: 2 * s, status: busy}, {status: busy}}, policy.Succeeded, "3", 3 * s, 3, 0},
	} {
		loadTest(t, c.name, func(t *testing.T) {
			r := newLoadRig(t, hedgingPolicy(), c.script)
			got := r.get(loadURL)
			r.want(got, c.outcome, c.attempts, c.took)
			synctest.Wait()
			r.locked(func() {
				if got.body != c.winner || r.cancelledBefore != c.cancelled {
					t.Errorf("got answer %q with %d cancelled, want %q with %d", got.body, r.cancelledBefore, c.winner, c.cancelled)
				}
			})
		})
	}
}

func TestHedgeIsForReadsOnly(t *testing.T) {
	for _, c := range []struct {
		method   string
		declared bool
		attempts int
	}{
		{http.MethodGet, false, 2}, {http.MethodHead, false, 2}, {"QUERY", false, 2}, {http.MethodPost, true, 2},
		{http.MethodPost, false, 1}, {http.MethodPatch, false, 1}, {http.MethodPut, false, 1}, {http.MethodDelete, false, 1}, {"LOCK", false, 1},
	} {
		loadTest(t, c.method, func(t *testing.T) {
			r := newLoadRig(t, hedgingPolicy(), []loadAnswer{{after: 3 * time.Second}, {after: 3 * time.Second}})
			ctx := t.Context()
			if c.declared {
				ctx = transport.AsRead(ctx)
			}
			r.want(r.call(ctx, c.method, loadURL, strings.NewReader("the body")), policy.Succeeded, c.attempts, 3*time.Second)
			for _, a := range r.arrived() {
				if a.body != "the body" {
					t.Errorf("an attempt carried %q", a.body)
				}
			}
			r.wantEvents(transport.EventHedge, c.attempts-1)
		})
	}
}

func TestHedgeIsWithheld(t *testing.T) {
	for _, c := range []struct {
		name   string
		adjust func(*policy.Policy)
		body   io.Reader
	}{
		{"by default", func(p *policy.Policy) { p.Hedge = policy.Hedge{} }, nil},
		{"with one attempt allowed", func(p *policy.Policy) { p.Retry.MaxAttempts = 1 }, nil},
		{"by a full bulkhead", func(p *policy.Policy) { p.Bulkhead.MaxInFlight = 1 }, nil},
		{"in a bulkhead's queue", func(p *policy.Policy) { p.Bulkhead = policy.Bulkhead{MaxInFlight: 1, MaxQueue: 1} }, nil},
		{"by the rate limit", func(p *policy.Policy) { p.Rate.PerSecond = 0.001 }, nil},
		{"for a streamed body", func(*policy.Policy) {}, io.MultiReader(strings.NewReader("query"))},
	} {
		loadTest(t, c.name, func(t *testing.T) {
			p := hedgingPolicy()
			c.adjust(&p)
			p.Retry.Budget.PerSuccess = 1e-6
			r := newLoadRig(t, p, []loadAnswer{{after: 3 * time.Second}})
			r.want(r.call(t.Context(), http.MethodGet, loadURL, c.body), policy.Succeeded, 1, 3*time.Second)
			r.wantArrivals(0)
			if left := r.Snapshot()[0].Budget; left != 100 {
				t.Errorf("a hedge that never left cost %v tokens", 100-left)
			}
		})
	}
}

func TestHedgeSpendsTheRetryBudget(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := hedgingPolicy()
		p.Retry.Budget = policy.Budget{Tokens: 2, PerSuccess: 0.1, PerSecond: 1e-9}
		slow := loadAnswer{after: 3 * time.Second}
		r := newLoadRig(t, p, []loadAnswer{slow, {}, slow, slow, slow, {status: http.StatusServiceUnavailable}})

		r.want(r.get(loadURL), policy.Succeeded, 2, time.Second)
		r.want(r.get(loadURL), policy.Succeeded, 2, 3*time.Second)
		if left := r.Snapshot()[0].Budget; math.Abs(left-0.2) > 1e-6 {
			t.Errorf("%v tokens are left, want 0.2: a hedge costs one, whether it wins or loses", left)
		}
		r.want(r.get(loadURL), policy.Succeeded, 1, 3*time.Second)
		if c := r.get(loadURL); c.Attempts != 1 || c.Reason != policy.ReasonBudget {
			t.Errorf("hedges left budget for a retry: %+v", c)
		}
	})
}

func TestHedgeCountsAsAnAttempt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := hedgingPolicy()
		p.Retry.MaxAttempts = 3
		failing := loadAnswer{after: 2 * time.Second, status: http.StatusServiceUnavailable}
		r := newLoadRig(t, p, []loadAnswer{failing, failing, failing})
		r.want(r.get(loadURL), policy.Transient, 3, 6*time.Second)
		r.wantArrivals(0, time.Second, 4*time.Second)
	})
}

func TestHedgeIsObservedAndItsLoserIsNotAFailure(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := hedgingPolicy()
		p.Breaker.Failures, p.Breaker.FailingFor = 1, time.Nanosecond
		r := newLoadRig(t, p, []loadAnswer{{after: time.Hour}})
		r.get(loadURL)

		if e := r.wantEvents(transport.EventHedge, 1)[0]; e.Duration != time.Second || e.Attempt != 1 || e.Host != "api.test" {
			t.Errorf("got %+v", e)
		}
		attempts := r.wantEvents(transport.EventAttempt, 2)
		if won, lost := attempts[0], attempts[1]; won.Attempt != 2 || won.Outcome != policy.Succeeded || lost.Attempt != 1 || !errors.Is(lost.Err, context.Canceled) {
			t.Errorf("got %+v", attempts)
		}
		if e := r.wantEvents(transport.EventCall, 1)[0]; e.Outcome != policy.Succeeded || e.Attempt != 2 {
			t.Errorf("got %+v", e)
		}
		if state := r.Snapshot()[0].Breaker; state != circuit.Closed {
			t.Errorf("the breaker is %v", state)
		}
	})
}

func TestHedgeEndsWithTheCaller(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newLoadRig(t, hedgingPolicy(), []loadAnswer{{after: time.Hour}, {after: time.Hour}})
		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(2*time.Second, cancel)
		c := r.call(ctx, http.MethodGet, loadURL, nil)
		r.want(c, policy.Transient, 2, 2*time.Second)
		if !errors.Is(c.err, context.Canceled) {
			t.Errorf("got %v", c.err)
		}
	})
}

func TestHedgePanicReachesTheCaller(t *testing.T) {
	for name, script := range map[string][]loadAnswer{
		"first":  {{after: 2 * time.Second, panics: true}, {after: 5 * time.Second}},
		"second": {{after: 5 * time.Second}, {panics: true}},
	} {
		loadTest(t, name, func(t *testing.T) { newLoadRig(t, hedgingPolicy(), script).wantPanic() })
	}
}

func TestHedgeDoesNotMistakeALocalWaitForASlowAnswer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := hedgingPolicy()
		p.Rate.PerSecond = 0.2
		r := newLoadRig(t, p, nil)
		r.get(loadURL)
		r.want(r.get(loadURL), policy.Succeeded, 1, 5*time.Second)
		r.wantEvents(transport.EventHedge, 0)
	})
}

func TestHedgeDoesNotQueueForTheSlotOfItsFailedTwin(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := hedgingPolicy()
		p.Bulkhead = policy.Bulkhead{MaxInFlight: 1, MaxQueue: 1}
		r := newLoadRig(t, p, []loadAnswer{{after: 2 * time.Second, status: http.StatusServiceUnavailable}})
		if c := r.get(loadURL); c.Outcome != policy.Succeeded || c.took > 3*time.Second {
			t.Errorf("got %v after %v, want a success no later than a retry would bring it", c.Outcome, c.took)
		}
	})
}

func TestHedgeDoesNotHideTheWaitThatItsTwinWasAskedFor(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newLoadRig(t, hedgingPolicy(), []loadAnswer{
			{after: 2 * time.Second, status: http.StatusServiceUnavailable},
			{status: http.StatusTooManyRequests, header: http.Header{"Retry-After": {"10"}}},
		})
		r.get(loadURL)
		if arrivals := r.arrived(); len(arrivals) != 3 || arrivals[2].at < 11*time.Second {
			t.Errorf("got %v, want the retry no sooner than 10s after the 429", arrivals)
		}
	})
}
