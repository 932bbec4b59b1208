package main

import (
	"context"
	"net/http"
	"time"

	"github.com/failsafe-go/failsafe-go/budget"
	"github.com/failsafe-go/failsafe-go/circuitbreaker"
	"github.com/failsafe-go/failsafe-go/failsafehttp"
	"github.com/failsafe-go/failsafe-go/timeout"
	"github.com/hashicorp/go-retryablehttp"

	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport"
)

// Every contender has these timeouts. Those that retry make four attempts,
// with jittered waits that start at about 200ms.
const (
	attemptTimeout = time.Second
	callTimeout    = 10 * time.Second
	attempts       = 4
)

// A contender makes the transport of one process.
type contender struct {
	name      string
	transport func(base http.RoundTripper, l layout) http.RoundTripper
}

var contenders = []contender{
	{"no retries", func(base http.RoundTripper, _ layout) http.RoundTripper { return timed{base} }},
	{"go-retryablehttp", withRetryablehttp},
	{"failsafe-go", withFailsafe},
	{"saferetry", withSaferetry},
}

func withSaferetry(base http.RoundTripper, _ layout) http.RoundTripper {
	var p policy.Policy
	p.Timeout.Attempt = attemptTimeout
	return transport.MustNew(p, transport.WithBase(base))
}

func withRetryablehttp(base http.RoundTripper, _ layout) http.RoundTripper {
	client := retryablehttp.NewClient()
	client.HTTPClient = &http.Client{Transport: timed{base}}
	client.Logger = nil
	client.RetryMax = attempts - 1
	client.Backoff = retryablehttp.LinearJitterBackoff
	client.RetryWaitMin, client.RetryWaitMax = 100*time.Millisecond, 300*time.Millisecond
	return &retryablehttp.RoundTripper{Client: client}
}

// withFailsafe has its breaker tuned to the layout. A lower threshold opens
// while the server is only flaky, and a higher one serves less of the surge.
func withFailsafe(base http.RoundTripper, l layout) http.RoundTripper {
	failuresInARow := uint(5)
	if l.processes == 1 {
		failuresInARow = 10
	}
	retry := failsafehttp.NewRetryPolicyBuilder().
		WithMaxAttempts(attempts).
		WithBackoff(200*time.Millisecond, 10*time.Second).
		WithJitterFactor(0.5).
		WithBudget(budget.New()).
		AbortOnErrors(circuitbreaker.ErrOpen).
		Build()
	breaker := circuitbreaker.NewBuilder[*http.Response]().
		HandleIf(func(resp *http.Response, err error) bool { return err != nil || resp.StatusCode >= 500 }).
		WithFailureThreshold(failuresInARow).
		WithSuccessThreshold(1).
		WithDelay(time.Second).
		Build()
	return failsafehttp.NewRoundTripper(base, retry, breaker, timeout.New[*http.Response](attemptTimeout))
}

// timed gives each attempt its timeout. The server's answers have no body, so
// the context may end with the round trip.
type timed struct{ next http.RoundTripper }

func (t timed) RoundTrip(req *http.Request) (*http.Response, error) {
	ctx, cancel := context.WithTimeout(req.Context(), attemptTimeout)
	defer cancel()
	return t.next.RoundTrip(req.WithContext(ctx))
}
