package transport_test

import (
	"context"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport"
	"github.com/saferetry/saferetry/transport/transporttest"
)

const payURL = "http://pay.test/charges"

// These make the order certain: eu1 is tried first.
var (
	eu1 = policy.Endpoint{Host: "eu1.pay.test", KeyStore: "eu"}
	eu2 = policy.Endpoint{Host: "eu2.pay.test", KeyStore: "eu", Standby: true}
	us1 = policy.Endpoint{Host: "us1.pay.test", KeyStore: "us", Standby: true}
)

func preferred(e policy.Endpoint) policy.Endpoint { e.Standby = false; return e }

// regions is a base, for virtual time, with one server for each key store. The first
// two letters of a host name its region, and each host has faults of its own.
type regions struct {
	t          *testing.T
	ignoreKeys bool

	mu      sync.Mutex
	servers map[string]*transporttest.Server
	hosts   map[string]http.RoundTripper
	sent    []*http.Request
}

func newRegions(t *testing.T) *regions {
	return &regions{t: t, servers: map[string]*transporttest.Server{}, hosts: map[string]http.RoundTripper{}}
}

// always makes every request to a host meet the fault.
func (r *regions) always(host string, fault transporttest.Fault) *regions {
	return r.plan(host, transporttest.Plan{Mix: map[transporttest.Fault]float64{fault: 1}})
}

func (r *regions) script(host string, faults ...transporttest.Fault) *regions {
	return r.plan(host, transporttest.Plan{Script: faults})
}

func (r *regions) plan(host string, plan transporttest.Plan) *regions {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.connect(host, plan)
	return r
}

func (r *regions) connect(host string, plan transporttest.Plan) {
	if r.servers[host[:2]] == nil {
		r.servers[host[:2]] = transporttest.Config{InMemory: true, IgnoreKeys: r.ignoreKeys}.NewServer(r.t)
	}
	injector, err := transporttest.NewInjector(r.servers[host[:2]].Base(), plan)
	if err != nil {
		r.t.Fatal(err)
	}
	r.t.Cleanup(injector.CloseIdleConnections)
	r.hosts[host] = injector
}

func (r *regions) RoundTrip(req *http.Request) (*http.Response, error) {
	r.mu.Lock()
	host := req.URL.Hostname()
	if r.hosts[host] == nil {
		r.connect(host, transporttest.Plan{})
	}
	next := r.hosts[host]
	r.sent = append(r.sent, req)
	r.mu.Unlock()
	return next.RoundTrip(req)
}

// visits returns the first label of each host that has been sent to since it was last asked.
func (r *regions) visits() (labels []string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, req := range r.sent {
		label, _, _ := strings.Cut(req.URL.Host, ".")
		labels = append(labels, label)
	}
	r.sent = nil
	return labels
}

func (r *regions) wantVisits(want string) {
	r.t.Helper()
	if got := r.visits(); !slices.Equal(got, strings.Fields(want)) {
		r.t.Errorf("the attempts went to %v, want [%s]", got, want)
	}
}

func (r *regions) wantApplied(want int) {
	r.t.Helper()
	applied := 0
	for _, server := range r.servers {
		applied += server.Applied()
	}
	if applied != want {
		r.t.Errorf("the regions applied %d writes, want %d", applied, want)
	}
}

// holds reports whether the region of a host has applied a write with the key.
func (r *regions) holds(host, key string) bool {
	server := r.servers[host[:2]]
	return server != nil && slices.ContainsFunc(server.Arrivals(), func(a transporttest.Arrival) bool { return a.Applied && a.Key == key })
}

func payAt(endpoints ...policy.Endpoint) transport.Option {
	return transport.WithEndpoints("pay.test", endpoints...)
}

func chargeThrough(ctx context.Context, rt http.RoundTripper) ended {
	return callThrough(rt, request(ctx, http.MethodPost, payURL, "amount=5"))
}

func readThrough(ctx context.Context, rt http.RoundTripper) ended {
	return callThrough(rt, request(ctx, http.MethodGet, payURL, ""))
}

// heardEvents keeps the events of some kinds.
type heardEvents struct {
	mu     sync.Mutex
	events []transport.Event
}

func logOf(rt *transport.Transport, kinds ...transport.EventKind) *heardEvents {
	l := &heardEvents{}
	rt.Observe(func(_ context.Context, e transport.Event) {
		l.mu.Lock()
		defer l.mu.Unlock()
		if slices.Contains(kinds, e.Kind) {
			l.events = append(l.events, e)
		}
	})
	return l
}
