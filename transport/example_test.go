package transport_test

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"strings"
	"time"

	"github.com/saferetry/saferetry/idempotencykey"
	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport"
	"github.com/saferetry/saferetry/transport/transporttest"
)

// startAPI starts a downstream that honours keys, and plays the given faults.
func startAPI(script ...transporttest.Fault) *transporttest.Server {
	api, err := transporttest.Config{Plan: transporttest.Plan{Script: script}}.Start()
	if err != nil {
		log.Fatal(err)
	}
	return api
}

func shipIt(ctx context.Context, url string) *http.Request {
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, url, strings.NewReader("ship it"))
	if err != nil {
		log.Fatal(err)
	}
	return req
}

// The first answer is lost after the charge was made. The retry has the same key.
func Example() {
	api := startAPI(transporttest.ApplyThenDrop)
	defer api.Close()
	ctx, url, body := context.Background(), api.URL+"/charges", strings.NewReader(`{"amount":500}`)

	client := &http.Client{Transport: transport.MustNew(policy.Keyed())}

	// The key comes from the order, so it is the same after a restart.
	ctx, _ = policy.Resume(ctx, idempotencykey.Derive("order-9", "pay"))
	req, _ := http.NewRequestWithContext(ctx, http.MethodPost, url, body)
	resp, err := client.Do(req)
	if err == nil {
		defer resp.Body.Close()
	}
	switch rep := transport.ReportOf(resp, err); rep.Outcome {
	case policy.Succeeded:
		fmt.Println("charged")
	case policy.Transient, policy.Permanent:
		fmt.Println("not charged, so it is safe to cancel the order:", rep.Err())
	case policy.Unknown:
		fmt.Println("perhaps charged, so look it up by its key:", rep.Key)
	}

	fmt.Println(len(api.Arrivals()), "requests,", api.Applied(), "charge")
	// Output:
	// charged
	// 2 requests, 1 charge
}

func ExampleNew() {
	p := policy.Keyed()
	p.Timeout.Attempt = -time.Second
	_, err := transport.New(p)
	fmt.Println(err)
	// Output: policy: timeout.attempt is -1s, want 0s or more
}

// Without the promise of Keyed, a write that may have been applied is not repeated.
func ExampleReportOf() {
	api := startAPI(transporttest.ApplyThenDrop)
	defer api.Close()

	client := &http.Client{Transport: transport.MustNew(policy.Unkeyed())}
	rep := transport.ReportOf(client.Do(shipIt(context.Background(), api.URL)))
	fmt.Println(rep.Outcome, rep.Attempts, rep.Decision())
	fmt.Println(rep.Reason)
	// Output:
	// unknown 1 halt
	// a repeat could apply it twice
}

type roundTripperFunc func(*http.Request) (*http.Response, error)

func (f roundTripperFunc) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }

func ExampleChain() {
	api := startAPI(transporttest.Refuse(http.StatusTooManyRequests))
	defer api.Close()

	numbering := func(next http.RoundTripper) http.RoundTripper {
		return roundTripperFunc(func(req *http.Request) (*http.Response, error) {
			req = req.Clone(req.Context())
			req.Header.Set("X-Attempt", fmt.Sprint(transport.AttemptNumber(req.Context())))
			return next.RoundTrip(req)
		})
	}
	p := policy.Keyed()
	client := &http.Client{Transport: transport.Chain(nil, transport.Key(p), transport.Retry(p), numbering)}

	if resp, err := client.Do(shipIt(context.Background(), api.URL)); err == nil {
		defer resp.Body.Close()
	}
	for _, a := range api.Arrivals() {
		fmt.Println(a.Header.Get("X-Attempt"), a.Status)
	}
	// Output:
	// 1 429
	// 2 201
}

func ExampleWithRoutes() {
	search := policy.Unkeyed()
	search.Timeout.Attempt = 2 * time.Second
	rt := transport.MustNew(policy.Unkeyed(), transport.WithRoutes(
		policy.Route{Name: "payments", Host: "pay.example.com", Policy: policy.Keyed()},
		policy.Route{Name: "search", Host: "pay.example.com", PathPrefix: "/search", Policy: search, LimitsOf: "payments"},
	))

	if err := rt.ForceBreaker("search", "pay.example.com", true); err != nil {
		log.Fatal(err)
	}
	for _, s := range rt.Snapshot() {
		fmt.Println(s.Downstream, s.Host, s.Breaker)
	}
	// Output: search pay.example.com forced-open
}

func ExampleAsRead() {
	api := startAPI(transporttest.Refuse(http.StatusBadGateway))
	defer api.Close()

	client := &http.Client{Transport: transport.MustNew(policy.Unkeyed(), transport.WithObserver(func(_ context.Context, e transport.Event) {
		if e.Kind == transport.EventAttempt {
			fmt.Println(e.Attempt, e.Outcome)
		}
	}))}
	query, _ := http.NewRequestWithContext(transport.AsRead(context.Background()), http.MethodPost, api.URL+"/graphql", strings.NewReader("{ orders }"))
	if resp, err := client.Do(query); err == nil {
		defer resp.Body.Close()
	}
	// Output:
	// 1 transient
	// 2 succeeded
}

func ExampleTransport_Update() {
	rt := transport.MustNew(policy.Unkeyed())

	payments := policy.Keyed()
	payments.Rate.PerSecond = 25
	fmt.Println(rt.Update(policy.Unkeyed(), policy.Route{Name: "payments", Host: "pay.example.com", Policy: payments}))

	payments.Rate.Burst = -1 // a bad replacement changes nothing
	fmt.Println(rt.Update(policy.Unkeyed(), policy.Route{Name: "payments", Host: "pay.example.com", Policy: payments}))
	// Output:
	// <nil>
	// policy "payments": rate.burst is -1, want 1 or more
}

func ExampleWithClassifier() {
	api := startAPI(transporttest.ApplyThenStatus(http.StatusConflict))
	defer api.Close()

	// This API answers 409 to a write that it already has.
	classify := func(resp *http.Response, verdict policy.Outcome) policy.Outcome {
		if resp.StatusCode == http.StatusConflict {
			return policy.Succeeded
		}
		return verdict
	}
	client := &http.Client{Transport: transport.MustNew(policy.Keyed(), transport.WithClassifier(classify))}
	resp, err := client.Do(shipIt(context.Background(), api.URL))
	if err == nil {
		defer resp.Body.Close()
	}
	fmt.Println(transport.ReportOf(resp, err).Outcome)
	// Output: succeeded
}
