package transporttest_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport"
	"github.com/saferetry/saferetry/transport/transporttest"
)

// pay stands for the code under test.
func pay(ctx context.Context, client *http.Client, url, order string) policy.Report {
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, url+"/charges", strings.NewReader(order))
	if err != nil {
		panic(err)
	}
	resp, err := client.Do(req)
	if err == nil {
		defer resp.Body.Close()
	}
	return transport.ReportOf(resp, err)
}

func TestLostAnswerIsChargedOnce(t *testing.T) {
	api := transporttest.NewServer(t, transporttest.ApplyThenDrop, transporttest.Succeed)
	client := &http.Client{Transport: transport.MustNew(policy.Keyed(), transport.WithBase(api.Base()))}

	rep := pay(t.Context(), client, api.URL, "order 9")

	if rep.Outcome != policy.Succeeded || api.Applied() != 1 {
		t.Errorf("outcome %v, ledger %v", rep.Outcome, api.Arrivals())
	}
}

func TestHangIsUnknownAfterTheDefaultTimeout(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		plan := transporttest.Plan{Script: []transporttest.Fault{transporttest.ApplyThenHang}}
		api := transporttest.Config{Plan: plan, IgnoreKeys: true, InMemory: true}.NewServer(t)
		client := &http.Client{Transport: transport.MustNew(policy.Unkeyed(), transport.WithBase(api.Base()))}

		start := time.Now()
		rep := pay(t.Context(), client, api.URL, "order 9")

		if rep.Outcome != policy.Unknown || api.Applied() != 1 || time.Since(start) != 30*time.Second {
			t.Errorf("outcome %v after %v, ledger %v", rep.Outcome, time.Since(start), api.Arrivals())
		}
	})
}

// In a test, [NewServer] starts the same server in one line, and closes it.
func ExampleServer() {
	script := []transporttest.Fault{transporttest.ApplyThenDrop, transporttest.Refuse(503)}
	api, err := transporttest.Config{Plan: transporttest.Plan{Script: script}}.Start()
	if err != nil {
		panic(err)
	}
	defer api.Close()
	p := policy.Keyed()
	p.Retry.Backoff = policy.Fixed(0)
	client := &http.Client{Transport: transport.MustNew(p, transport.WithBase(api.Base()))}

	fmt.Println(pay(context.Background(), client, api.URL, "order 9").Outcome)
	for _, a := range api.Arrivals() {
		fmt.Printf("%v: applied %v, replayed %v\n", a.Fault, a.Applied, a.Replayed)
	}
	// Output:
	// succeeded
	// apply then drop: applied true, replayed false
	// refuse with 503: applied false, replayed false
	// succeed: applied false, replayed true
}

// A mix deals the same faults in every run. Here they show what a plain client cannot see.
func ExamplePlan() {
	plan := transporttest.Plan{Seed: 1, Mix: map[transporttest.Fault]float64{
		transporttest.ApplyThenStatus(502): 0.2,
		transporttest.Refuse(502):          0.1,
	}}
	api, err := transporttest.Config{Plan: plan}.Start()
	if err != nil {
		panic(err)
	}
	defer api.Close()

	client, succeeded := &http.Client{Transport: api.Base()}, 0
	for order := range 50 {
		if pay(context.Background(), client, api.URL, fmt.Sprint("order ", order)).Outcome == policy.Succeeded {
			succeeded++
		}
	}
	fmt.Println(succeeded, "succeeded, but", api.Applied(), "were applied")
	// Output: 31 succeeded, but 48 were applied
}

func ExampleServer_SetPlan() {
	outage := transporttest.Plan{Mix: map[transporttest.Fault]float64{transporttest.Refuse(429): 1}}
	api, err := transporttest.Config{Plan: outage}.Start()
	if err != nil {
		panic(err)
	}
	defer api.Close()
	p := policy.Keyed()
	p.Retry.MaxAttempts = 1
	client := &http.Client{Transport: transport.MustNew(p, transport.WithBase(api.Base()))}

	fmt.Println(pay(context.Background(), client, api.URL, "order 9").Outcome)
	if err := api.SetPlan(transporttest.Plan{}); err != nil {
		panic(err)
	}
	fmt.Println(pay(context.Background(), client, api.URL, "order 9").Outcome)
	// Output:
	// transient
	// succeeded
}

func ExampleInjector() {
	var charges atomic.Int64
	server := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { charges.Add(1) }))
	defer server.Close()

	faulty, err := transporttest.NewInjector(server.Client().Transport, transporttest.Plan{
		Script: []transporttest.Fault{transporttest.FailToConnect, transporttest.ApplyThenDrop},
	})
	if err != nil {
		panic(err)
	}
	client := &http.Client{Transport: transport.MustNew(policy.Unkeyed(), transport.WithBase(faulty))}

	rep := pay(context.Background(), client, server.URL, "order 9")
	fmt.Println(faulty.Faults(), rep.Outcome, charges.Load())
	// Output: [fail to connect apply then drop] unknown 1
}
