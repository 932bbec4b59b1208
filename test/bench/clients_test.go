package bench_test

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"
	"slices"
	"testing"
	"time"

	"github.com/failsafe-go/failsafe-go"
	"github.com/failsafe-go/failsafe-go/adaptivelimiter"
	"github.com/failsafe-go/failsafe-go/circuitbreaker"
	"github.com/failsafe-go/failsafe-go/failsafehttp"
	"github.com/failsafe-go/failsafe-go/ratelimiter"
	"github.com/failsafe-go/failsafe-go/timeout"
	"github.com/google/uuid"
	"github.com/hashicorp/go-retryablehttp"
	"resty.dev/v3"

	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport"
)

// A caller builds one request, sends it, and reads and closes its response.
type caller func(method, url string) error

var clients = []struct {
	name string
	over func(base http.RoundTripper) caller
}{
	{"net-http", through},
	{"floor", func(base http.RoundTripper) caller { return through(floor{base}) }},
	{"saferetry", func(base http.RoundTripper) caller { return through(ours(base)) }},
	{"failsafe", withFailsafe},
	{"retryablehttp", withRetryablehttp},
	{"resty", withResty},
}

var charge = bytes.Repeat([]byte("x"), 1024)

func through(rt http.RoundTripper) caller { return throughIn(context.Background(), rt) }

func throughIn(ctx context.Context, rt http.RoundTripper) caller {
	client := &http.Client{Transport: rt}
	return func(method, url string) error {
		var body io.Reader
		if method == http.MethodPost {
			body = bytes.NewReader(charge)
		}
		req, err := http.NewRequestWithContext(ctx, method, url, body)
		if err != nil {
			return err
		}
		req.Header.Set("Content-Type", "application/json")
		resp, err := client.Do(req)
		if err != nil {
			return err
		}
		return finish(resp.StatusCode, resp.Body)
	}
}

func finish(status int, body io.ReadCloser) error {
	defer body.Close()
	if status != http.StatusOK {
		return fmt.Errorf("status %d", status)
	}
	_, err := io.Copy(io.Discard, body)
	return err
}

// fullPolicy turns on the one layer of the five that is off by default: a
// limiter, which here never waits.
func fullPolicy() policy.Policy {
	p := policy.Keyed()
	p.Rate.PerSecond, p.Rate.Burst = 1e9, 1e6
	return p
}

func ours(base http.RoundTripper, routes ...policy.Route) http.RoundTripper {
	return transport.MustNew(fullPolicy(), transport.WithBase(base), transport.WithRoutes(routes...))
}

// withFailsafe has the same five layers, but no key.
func withFailsafe(base http.RoundTripper) caller {
	return through(failsafehttp.NewRoundTripper(base, failsafePolicies()...))
}

func failsafePolicies() []failsafe.Policy[*http.Response] {
	return []failsafe.Policy[*http.Response]{
		timeout.New[*http.Response](30 * time.Second),
		failsafehttp.NewRetryPolicyBuilder().WithMaxAttempts(4).Build(),
		circuitbreaker.NewBuilder[*http.Response]().WithFailureThresholdRatio(25, 50).Build(),
		ratelimiter.NewBursty[*http.Response](1e9, time.Second),
		timeout.New[*http.Response](10 * time.Second),
	}
}

// withEverything adds the adaptive limit, a tenant and five endpoints to ours.
func withEverything(base http.RoundTripper) caller {
	p := fullPolicy()
	p.Bulkhead.Adaptive = true
	var endpoints []policy.Endpoint
	for i := range 5 {
		endpoints = append(endpoints, policy.Endpoint{Host: fmt.Sprintf("e%d.api.test", i), KeyStore: "eu"})
	}
	rt := transport.MustNew(p, transport.WithBase(base), transport.WithEndpoints("api.test", endpoints...))
	return throughIn(transport.ForTenant(context.Background(), "acme"), rt)
}

func withAdaptiveFailsafe(base http.RoundTripper) caller {
	policies := failsafePolicies()
	policies = slices.Insert(policies, len(policies)-1, failsafe.Policy[*http.Response](adaptivelimiter.NewWithDefaults[*http.Response]()))
	return through(failsafehttp.NewRoundTripper(base, policies...))
}

func withRetryablehttp(base http.RoundTripper) caller {
	client := retryablehttp.NewClient()
	client.HTTPClient, client.Logger = &http.Client{Transport: base}, nil
	return through(&retryablehttp.RoundTripper{Client: client})
}

func withResty(base http.RoundTripper) caller {
	client := resty.NewWithClient(&http.Client{Transport: base}).SetRetryCount(3)
	return func(method, url string) error {
		req := client.R().SetHeader("Content-Type", "application/json").SetResponseDoNotParse(true)
		if method == http.MethodPost {
			req.SetBody(charge)
		}
		resp, err := req.Execute(method, url)
		if err != nil {
			return err
		}
		return finish(resp.StatusCode(), resp.Body)
	}
}

// floor is a timeout and a key, from standard parts and with nothing else.
type floor struct{ next http.RoundTripper }

func (f floor) RoundTrip(req *http.Request) (*http.Response, error) {
	ctx, cancel := context.WithTimeout(req.Context(), 10*time.Second)
	req = req.WithContext(ctx)
	if req.Method == http.MethodPost {
		req.Header = req.Header.Clone()
		req.Header.Set("Idempotency-Key", uuid.NewString())
	}
	resp, err := f.next.RoundTrip(req)
	if err != nil {
		cancel()
		return nil, err
	}
	resp.Body = cancelOnClose{resp.Body, cancel}
	return resp, nil
}

type cancelOnClose struct {
	io.ReadCloser
	cancel context.CancelFunc
}

func (c cancelOnClose) Close() error {
	defer c.cancel()
	return c.ReadCloser.Close()
}

func TestEveryClientDeliversTheWholeCharge(t *testing.T) {
	for _, c := range clients {
		url, base := loopback(t)
		if err := c.over(base)(http.MethodPost, url); err != nil {
			t.Errorf("%s: %v", c.name, err)
		}
	}
}
