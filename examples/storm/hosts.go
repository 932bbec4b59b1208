package main

import (
	"net/http"
	"sync/atomic"
	"time"

	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport"
)

// downstreamHost is the host in the callers' URLs.
const downstreamHost = "pay.test"

// hosts serve the downstream, and know each other's keys. The first is the one that hangs.
var hosts = []string{"a.pay.test", "b.pay.test", "c.pay.test", "d.pay.test", "e.pay.test"}

// A spreader makes the transport of one process, which spreads its calls over the hosts.
type spreader struct {
	name      string
	transport func(base http.RoundTripper, l layout, process int) http.RoundTripper
}

var spreaders = []spreader{
	{"failsafe-go, adaptive, round-robin", overRoundRobin(withFailsafeAdaptive)},
	{"failsafe-go, adaptive, sized by hand, round-robin", overRoundRobin(withFailsafeSized)},
	{"saferetry, adaptive, endpoints", withEndpoints},
}

func withEndpoints(base http.RoundTripper, _ layout, _ int) http.RoundTripper {
	p := policy.Keyed()
	p.Timeout.Attempt, p.Bulkhead.Adaptive = attemptTimeout, true
	endpoints := make([]policy.Endpoint, len(hosts))
	for i, host := range hosts {
		endpoints[i] = policy.Endpoint{Host: host, KeyStore: "shared"}
	}
	return transport.MustNew(p, transport.WithBase(base), transport.WithEndpoints(downstreamHost, endpoints...))
}

// overRoundRobin puts the round-robin below a library's retries, so that every
// attempt takes a turn. The processes start at different hosts.
func overRoundRobin(library func(http.RoundTripper, layout) http.RoundTripper) func(http.RoundTripper, layout, int) http.RoundTripper {
	return func(base http.RoundTripper, l layout, process int) http.RoundTripper {
		r := &roundRobin{next: base}
		r.turn.Store(int64(process))
		return library(r, l)
	}
}

type roundRobin struct {
	next http.RoundTripper
	turn atomic.Int64
}

func (r *roundRobin) RoundTrip(req *http.Request) (*http.Response, error) {
	req = req.Clone(req.Context())
	req.URL.Host, req.Host = hosts[int(r.turn.Add(1))%len(hosts)], ""
	return r.next.RoundTrip(req)
}

// fiveHosts answers after the usual time, except that the first host never
// answers a request that reaches it during the hang.
type fiveHosts struct{ tally *hangTally }

func (f fiveHosts) RoundTrip(req *http.Request) (*http.Response, error) {
	if req.Body != nil {
		defer req.Body.Close()
	}
	if err := req.Context().Err(); err != nil {
		return nil, err
	}
	sick := req.URL.Host == hosts[0]
	var answer <-chan time.Time
	if during := f.tally.arrive(sick); !during || !sick {
		answer = time.After(serviceTime + roundTrip)
	}
	select {
	case <-answer:
		return &http.Response{StatusCode: http.StatusOK, Header: http.Header{}, Body: http.NoBody, Request: req}, nil
	case <-req.Context().Done():
		return nil, req.Context().Err()
	}
}
