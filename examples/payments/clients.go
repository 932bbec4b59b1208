package main

import (
	"net/http"
	"time"

	"github.com/hashicorp/go-retryablehttp"

	"github.com/saferetry/saferetry/idempotencykey"
	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport"
)

// Every client that retries gets the same attempts and the same wait.
const (
	attempts = 4
	backoff  = time.Millisecond
)

// A contender is one way to send a charge and to read its result.
type contender struct {
	name    string
	wrap    func(base http.RoundTripper) http.RoundTripper
	key     func() string
	outcome func(*http.Response, error) policy.Outcome
}

// contenders returns the clients to compare, with ours under the given policy.
func contenders(name string, p policy.Policy) []contender {
	p.Retry.MaxAttempts, p.Retry.Backoff = attempts, policy.Fixed(backoff)
	plain := func(base http.RoundTripper) http.RoundTripper { return base }
	ours := func(base http.RoundTripper) http.RoundTripper { return transport.MustNew(p, transport.WithBase(base)) }
	noKey := func() string { return "" }
	return []contender{
		{"net/http", plain, noKey, usualReading},
		{"go-retryablehttp", retryable, noKey, usualReading},
		{"go-retryablehttp + key", retryable, idempotencykey.New, usualReading},
		{name, ours, noKey, reportedOutcome},
	}
}

func retryable(base http.RoundTripper) http.RoundTripper {
	client := retryablehttp.NewClient()
	client.HTTPClient.Transport, client.Logger = base, nil
	client.RetryMax, client.RetryWaitMin, client.RetryWaitMax = attempts-1, backoff, backoff
	return &retryablehttp.RoundTripper{Client: client}
}

// usualReading is what a caller without a report does: anything but a 2xx failed.
func usualReading(resp *http.Response, err error) policy.Outcome {
	if err != nil || resp.StatusCode/100 != 2 {
		return policy.Transient
	}
	return policy.Succeeded
}

func reportedOutcome(resp *http.Response, err error) policy.Outcome {
	return transport.ReportOf(resp, err).Outcome
}
