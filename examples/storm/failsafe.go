package main

import (
	"context"
	"errors"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/failsafe-go/failsafe-go"
	"github.com/failsafe-go/failsafe-go/adaptivelimiter"
	"github.com/failsafe-go/failsafe-go/budget"
	"github.com/failsafe-go/failsafe-go/circuitbreaker"
	"github.com/failsafe-go/failsafe-go/failsafehttp"
	"github.com/failsafe-go/failsafe-go/priority"
	"github.com/failsafe-go/failsafe-go/timeout"
)

// withFailsafe has its breaker tuned to the layout. A lower threshold opens
// while the server is only flaky, and a higher one serves less of the surge.
func withFailsafe(base http.RoundTripper, l layout, limiter ...failsafe.Policy[*http.Response]) http.RoundTripper {
	failuresInARow := uint(5)
	if l.processes == 1 {
		failuresInARow = 10
	}
	retry := failsafehttp.NewRetryPolicyBuilder().
		WithMaxAttempts(attempts).
		WithBackoff(200*time.Millisecond, 10*time.Second).
		WithJitterFactor(0.5).
		WithBudget(budget.New()).
		AbortOnErrors(circuitbreaker.ErrOpen, adaptivelimiter.ErrExceeded).
		Build()
	breaker := circuitbreaker.NewBuilder[*http.Response]().
		HandleIf(func(resp *http.Response, err error) bool {
			return err != nil && !errors.Is(err, adaptivelimiter.ErrExceeded) || err == nil && resp.StatusCode >= 500
		}).
		WithFailureThreshold(failuresInARow).
		WithSuccessThreshold(1).
		WithDelay(time.Second).
		Build()
	policies := append([]failsafe.Policy[*http.Response]{retry, breaker}, limiter...)
	return failsafehttp.NewRoundTripper(base, append(policies, timeout.New[*http.Response](attemptTimeout))...)
}

func withFailsafeAdaptive(base http.RoundTripper, l layout) http.RoundTripper {
	return withFailsafe(base, l, adaptivelimiter.NewWithDefaults[*http.Response]())
}

// withFailsafeSized knows the server's capacity and the number of processes. It
// keeps the fleet to half a second of work, and queues by priority in front of that.
func withFailsafeSized(base http.RoundTripper, l layout) http.RoundTripper {
	most := uint(capacity / 2 / l.processes)
	prioritizer := adaptivelimiter.NewPrioritizer()
	limiter := adaptivelimiter.NewBuilder[*http.Response]().
		WithLimits(max(most/2, 1), most, most).
		WithQueueing(2, 3).
		BuildPrioritized(prioritizer)
	return &calibrated{next: withFailsafe(base, l, limiter), prioritizer: prioritizer}
}

func declareToFailsafe(ctx context.Context, c caller) context.Context {
	if c.critical {
		return priority.ContextWithPriority(ctx, priority.High)
	}
	return priority.ContextWithPriority(ctx, priority.Medium)
}

// calibrated calibrates a prioritizer once a second, with no goroutine to stop.
type calibrated struct {
	next        http.RoundTripper
	prioritizer priority.Prioritizer
	second      atomic.Int64
}

func (c *calibrated) RoundTrip(req *http.Request) (*http.Response, error) {
	if now := time.Now().Unix(); c.second.Swap(now) != now {
		c.prioritizer.Calibrate()
	}
	return c.next.RoundTrip(req)
}
