package main

import (
	"context"
	"net/http"
	"strconv"
	"time"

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
	declare   func(context.Context, caller) context.Context // nil if it treats all calls alike
}

var contenders = []contender{
	{name: "no retries", transport: func(base http.RoundTripper, _ layout) http.RoundTripper { return timed{base} }},
	{name: "go-retryablehttp", transport: withRetryablehttp},
	{name: "failsafe-go", transport: func(base http.RoundTripper, l layout) http.RoundTripper { return withFailsafe(base, l) }},
	{name: "saferetry", transport: withSaferetry(policy.Bulkhead{})},
	{name: "failsafe-go, adaptive", transport: withFailsafeAdaptive},
	{name: "failsafe-go, adaptive, sized by hand", transport: withFailsafeSized, declare: declareToFailsafe},
	{name: "saferetry, adaptive", transport: withSaferetry(policy.Bulkhead{Adaptive: true}), declare: declareToSaferetry},
}

func withSaferetry(b policy.Bulkhead) func(http.RoundTripper, layout) http.RoundTripper {
	return func(base http.RoundTripper, _ layout) http.RoundTripper {
		p := policy.Policy{Bulkhead: b}
		p.Timeout.Attempt = attemptTimeout
		return transport.MustNew(p, transport.WithBase(base))
	}
}

func declareToSaferetry(ctx context.Context, c caller) context.Context {
	if c.critical {
		ctx = transport.Prioritize(ctx, policy.Critical)
	}
	return transport.ForTenant(ctx, strconv.Itoa(c.tenant))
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

// timed gives each attempt its timeout. The server's answers have no body, so
// the context may end with the round trip.
type timed struct{ next http.RoundTripper }

func (t timed) RoundTrip(req *http.Request) (*http.Response, error) {
	ctx, cancel := context.WithTimeout(req.Context(), attemptTimeout)
	defer cancel()
	return t.next.RoundTrip(req.WithContext(ctx))
}
