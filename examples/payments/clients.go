package main

import (
	"net/http"
	"time"

	"github.com/hashicorp/go-retryablehttp"

	"github.com/saferetry/saferetry/idempotencykey"
	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport"
	"github.com/saferetry/saferetry/transport/transporttest"
)

// Every client that retries gets the same attempts and the same wait.
const (
	attempts = 4
	backoff  = time.Millisecond
)

// A contender is one way to send a charge and to read its result.
type contender struct {
	name    string
	wrap    func(*transporttest.Server) http.RoundTripper
	key     func() string
	outcome func(*http.Response, error) policy.Outcome
}

// contenders returns the clients to compare, with ours under the given policy.
func contenders(name string, p policy.Policy) []contender {
	plain := func(api *transporttest.Server) http.RoundTripper { return api.Base() }
	ours := func(api *transporttest.Server) http.RoundTripper {
		return transport.MustNew(briefly(p), transport.WithBase(api.Base()))
	}
	return []contender{
		{"net/http", plain, noKey, usualReading},
		{"go-retryablehttp", retryable, noKey, usualReading},
		{"go-retryablehttp + key", retryable, idempotencykey.New, usualReading},
		{name, ours, noKey, reportedOutcome},
	}
}

func briefly(p policy.Policy) policy.Policy {
	p.Retry.MaxAttempts, p.Retry.Backoff = attempts, policy.Fixed(backoff)
	return p
}

func noKey() string { return "" }

func retryable(api *transporttest.Server) http.RoundTripper {
	client := retryablehttp.NewClient()
	client.HTTPClient.Transport, client.Logger = api.Base(), nil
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
