package transport_test

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport"
	"github.com/saferetry/saferetry/transport/transporttest"
)

// The workload is that of the demo in examples/payments.
const (
	workloadCalls   = 2000
	workloadWorkers = 16
)

var workloadFaults = transporttest.Plan{Seed: 1, Mix: map[transporttest.Fault]float64{
	transporttest.ApplyThenDrop:        0.10,
	transporttest.ApplyThenStatus(502): 0.05,
	transporttest.Refuse(503):          0.10,
}}

// workloadTotals sets the server's ledger against what the callers were told.
type workloadTotals struct {
	Requests, Succeeded, Unknown int
	AppliedButUnknown            int
	AppliedTwice, FalseVerdicts  int
	OverAttempts                 int // calls that arrived more often than their report or the policy says
}

func runWorkload(t *testing.T, server transporttest.Config, p policy.Policy, method string) workloadTotals {
	t.Helper()
	api := server.NewServer(t)
	p.Retry.MaxAttempts, p.Retry.Backoff = 4, policy.Fixed(time.Millisecond)
	client := &http.Client{Transport: transport.MustNew(p, transport.WithBase(api.Base()))}
	defer client.CloseIdleConnections()

	path := func(call int) string { return fmt.Sprint("/orders/", call, "/charges") }
	reports := make([]policy.Report, workloadCalls)
	var wg sync.WaitGroup
	for worker := range workloadWorkers {
		wg.Go(func() {
			for call := worker; call < workloadCalls; call += workloadWorkers {
				req, err := http.NewRequest(method, api.URL+path(call), strings.NewReader(`{"cents":1250}`))
				if err != nil {
					t.Error(err)
					return
				}
				resp, err := client.Do(req)
				if err == nil {
					_, _ = io.Copy(io.Discard, resp.Body) // a reused connection is where net/http resends
					resp.Body.Close()
				}
				reports[call] = transport.ReportOf(resp, err)
			}
		})
	}
	wg.Wait()

	var totals workloadTotals
	arrived, applied := map[string]int{}, map[string]int{}
	count := func(n *int, happened bool) {
		if happened {
			*n++
		}
	}
	for _, a := range api.Arrivals() {
		totals.Requests++
		arrived[a.Path]++
		if a.Applied {
			applied[a.Path]++
		}
	}
	for call, rep := range reports {
		times, succeeded, unknown := applied[path(call)], rep.Outcome == policy.Succeeded, rep.Outcome == policy.Unknown
		count(&totals.Succeeded, succeeded)
		count(&totals.Unknown, unknown)
		count(&totals.AppliedButUnknown, unknown && times > 0)
		count(&totals.AppliedTwice, times > 1)
		count(&totals.FalseVerdicts, !unknown && succeeded != (times > 0))
		count(&totals.OverAttempts, arrived[path(call)] > min(rep.Attempts, p.Retry.MaxAttempts))
	}
	t.Logf("%+v", totals)
	return totals
}

func (w workloadTotals) violations() int { return w.AppliedTwice + w.FalseVerdicts + w.OverAttempts }

func overBothWorkloadProtocols(t *testing.T, test func(*testing.T, transporttest.Config)) {
	t.Run("HTTP1", func(t *testing.T) { test(t, transporttest.Config{Plan: workloadFaults}) })
	t.Run("HTTP2", func(t *testing.T) { test(t, transporttest.Config{Plan: workloadFaults, HTTP2: true}) })
}

func TestWorkloadUnderKeyedChargesOnceAndNearlyAlwaysSucceeds(t *testing.T) {
	overBothWorkloadProtocols(t, func(t *testing.T, server transporttest.Config) {
		got := runWorkload(t, server, policy.Keyed(), http.MethodPost)
		if got.violations() > 0 || got.Succeeded < workloadCalls*99/100 || got.Requests < workloadCalls*5/4 {
			t.Errorf("got %+v, want no violation, and 99%% succeeded by retrying", got)
		}
	})
}

func TestWorkloadUnderUnkeyedChargesOnceAndAdmitsItsDoubt(t *testing.T) {
	overBothWorkloadProtocols(t, func(t *testing.T, server transporttest.Config) {
		server.IgnoreKeys = true
		got := runWorkload(t, server, policy.Unkeyed(), http.MethodPost)
		if got.violations() > 0 || got.Succeeded < workloadCalls*7/10 || got.AppliedButUnknown < workloadCalls/10 {
			t.Errorf("got %+v, want no violation, 70%% succeeded, and the lost answers Unknown", got)
		}
	})
}

// The control: the tests above would see a double charge if there were one.
func TestWorkloadChargesTwiceWhenKeyedIsAFalsePromise(t *testing.T) {
	got := runWorkload(t, transporttest.Config{Plan: workloadFaults, IgnoreKeys: true}, policy.Keyed(), http.MethodPost)
	if got.AppliedTwice < workloadCalls/10 {
		t.Errorf("got %+v, want many applied twice", got)
	}
}

func TestWorkloadInATotalOutageIsNotMultiplied(t *testing.T) {
	for _, c := range []struct {
		method     string
		fault      transporttest.Fault
		breakerOff bool
	}{
		{http.MethodGet, transporttest.Refuse(503), true},
		{http.MethodPost, transporttest.Refuse(503), true},
		{http.MethodPost, transporttest.Refuse(503), false},
		{http.MethodPost, transporttest.Hang, true},
		{http.MethodPost, transporttest.Drop, true},
	} {
		t.Run(fmt.Sprintf("%s/%v/breakerOff=%v", c.method, c.fault, c.breakerOff), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				p := policy.Keyed()
				p.Breaker.Disabled = c.breakerOff
				outage := transporttest.Plan{Mix: map[transporttest.Fault]float64{c.fault: 1}}
				got := runWorkload(t, transporttest.Config{Plan: outage, InMemory: true}, p, c.method)
				if got.violations() > 0 || got.Requests > workloadCalls*105/100 || c.breakerOff && got.Requests <= workloadCalls {
					t.Errorf("got %+v, want some retries, but at most 1.05 requests a call", got)
				}
			})
		})
	}
}
