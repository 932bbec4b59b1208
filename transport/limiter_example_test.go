package transport_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"time"

	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport"
)

func Example_followServer() {
	api := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("RateLimit", `"default";r=0;t=59`)
	}))
	defer api.Close()

	p := policy.Keyed()
	p.Rate.PerSecond, p.Rate.Burst = 100, 10
	p.Rate.FollowServer = true
	client := &http.Client{Transport: transport.MustNew(p)}

	// The first answer shows the quota spent for longer than a call may take.
	for range 2 {
		req, _ := http.NewRequestWithContext(context.Background(), http.MethodPost, api.URL, nil)
		resp, err := client.Do(req)
		if err == nil {
			resp.Body.Close()
		}
		fmt.Println(transport.ReportOf(resp, err).Outcome, errors.Is(err, transport.ErrRateLimited))
	}
	// Output:
	// succeeded false
	// transient true
}

func Example_bulkhead() {
	api := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "a report") }))
	defer api.Close()

	p := policy.Keyed()
	p.Bulkhead.MaxInFlight, p.Bulkhead.MaxQueue = 32, 64
	rt := transport.MustNew(p)

	req, _ := http.NewRequestWithContext(context.Background(), http.MethodGet, api.URL, nil)
	resp, err := (&http.Client{Transport: rt}).Do(req)
	if err != nil {
		panic(err)
	}
	fmt.Println("in flight:", rt.Snapshot()[0].InFlight)
	resp.Body.Close()
	fmt.Println("in flight:", rt.Snapshot()[0].InFlight)
	// Output:
	// in flight: 1
	// in flight: 0
}

func Example_hedge() {
	var arrivals atomic.Int32
	api := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		if arrivals.Add(1) == 1 {
			<-r.Context().Done() // the first is never answered
		}
	}))
	defer api.Close()

	p := policy.Keyed()
	p.Hedge.After = 50 * time.Millisecond // about the 95th percentile
	client := &http.Client{Transport: transport.MustNew(p)}

	req, _ := http.NewRequestWithContext(context.Background(), http.MethodGet, api.URL, nil)
	resp, err := client.Do(req)
	if err != nil {
		panic(err)
	}
	defer resp.Body.Close()
	fmt.Println(resp.Status, "after", transport.ReportOf(resp, err).Attempts, "attempts")
	// Output: 200 OK after 2 attempts
}
