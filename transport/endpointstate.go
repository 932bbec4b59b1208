package transport

import (
	"cmp"
	"net/url"
	"slices"
	"sync/atomic"

	"github.com/saferetry/saferetry/circuit"
)

// hostRole says what a host has to do with endpoints, for snapshots and for forcing.
type hostRole struct {
	served     atomic.Pointer[servedBy] // nil unless it has been called through endpoints
	isEndpoint atomic.Bool              // it has been called as one
}

type servedBy struct {
	set    *endpointSet
	among  *setsByAddress
	called url.URL // only the scheme and the host
}

// endpointsIn returns the set that serves a call to the host, or nil. The host
// remembers it until the sets change.
func (h *hostRole) endpointsIn(sets *endpointSets, called *url.URL) *endpointSet {
	all := sets.byAddress.Load()
	if all == nil {
		return nil
	}
	s := h.served.Load()
	if s != nil && s.among == all && s.called.Scheme == called.Scheme && s.called.Host == called.Host {
		return s.set
	}
	set := all.find(called)
	if set != nil && (s == nil || s.set != set || s.among != all) {
		h.served.Store(&servedBy{set: set, among: all, called: url.URL{Scheme: called.Scheme, Host: called.Host}})
	}
	return set
}

func (h *hostRole) noteEndpoint() {
	if !h.isEndpoint.Load() {
		h.isEndpoint.Store(true)
	}
}

func (h *hostRole) concernsEndpoints() bool { return h.served.Load() != nil || h.isEndpoint.Load() }

// endpoints returns what the set knows of each of the host's endpoints, if it has any.
func (h *hostRole) endpoints() []HostState {
	s := h.served.Load()
	if s == nil || s.set.retired.Load() {
		return nil
	}
	set := s.set
	set.mu.Lock()
	defer set.mu.Unlock()
	states, now := make([]HostState, len(set.group.Members)), set.now()
	for i, m := range set.group.Members {
		e := &m.Value
		states[i] = HostState{Host: e.nameIn(&s.called), KeyStore: e.KeyStore, Standby: e.Standby, RestsFor: m.RestsFor(now), Latency: m.Latency()}
	}
	return states
}

// withEndpoints returns the states of one downstream's hosts, with a state for
// each endpoint that is listed now, and none for one that has been removed.
func (d *downstream) withEndpoints(hosts []HostState) []HostState {
	var endpoints []HostState
	for i := range hosts {
		origin := &hosts[i]
		h, ok := d.state.hosts.Peek(origin.Host)
		if !ok {
			continue
		}
		for _, e := range h.endpoints() {
			origin.Endpoints++
			endpoints = append(endpoints, d.endpointState(e, origin, hosts))
		}
	}
	hosts = slices.DeleteFunc(hosts, func(s HostState) bool {
		h, ok := d.state.hosts.Peek(s.Host)
		return ok && h.isEndpoint.Load() && s.Endpoints == 0
	})
	if endpoints == nil {
		return hosts
	}
	hosts = append(hosts, endpoints...)
	slices.SortStableFunc(hosts, func(a, b HostState) int { return cmp.Compare(a.Host, b.Host) })
	return hosts
}

// endpointState joins what the set knows of an endpoint, the downstream's budget
// and limits, and the endpoint's own breaker, which is among hosts if it has been called.
func (d *downstream) endpointState(e HostState, origin *HostState, hosts []HostState) HostState {
	own := HostState{Breaker: d.state.breakers.State(e.Host)}
	if i, called := slices.BinarySearchFunc(hosts, e.Host, func(s HostState, host string) int { return cmp.Compare(s.Host, host) }); called {
		own = hosts[i]
	}
	s := *origin
	s.Host, s.EndpointOf, s.Endpoints = e.Host, origin.Host, 0
	s.KeyStore, s.Standby, s.RestsFor, s.Latency = e.KeyStore, e.Standby, e.RestsFor, e.Latency
	s.Breaker, s.Limit, s.TooShort, s.TenantsFailing = own.Breaker, own.Limit, own.TooShort, own.TenantsFailing
	return s
}

// allForcedOpen reports whether the breaker of the caller's host is held open. That
// stops every endpoint, even one added since, unless the host is itself one of them.
func (x *exchange) allForcedOpen() bool {
	return x.to.state.breakers.State(x.host.name) == circuit.ForcedOpen && !x.to.policy.Breaker.Disabled && !x.host.isOwnEndpoint(x.host.name)
}

// endpointsOf returns the endpoints of those hosts that have been called through some,
// unless a host is itself among its endpoints.
func (d *downstream) endpointsOf(hosts []string) (names []string) {
	for _, name := range hosts {
		if h, ok := d.state.hosts.Peek(name); ok && !h.isOwnEndpoint(name) {
			for _, e := range h.endpoints() {
				names = append(names, e.Host)
			}
		}
	}
	return names
}

func (h *hostRole) isOwnEndpoint(name string) bool {
	return slices.ContainsFunc(h.endpoints(), func(e HostState) bool { return e.Host == name })
}

// hasEndpoint reports whether a host that covers accepts has an endpoint of that name.
func (sets *endpointSets) hasEndpoint(name string, covers func(*url.URL) bool) bool {
	all := sets.byAddress.Load()
	if all == nil {
		return false
	}
	for address, set := range *all {
		set.mu.Lock()
		listed := slices.ContainsFunc(set.group.Members, func(m *member) bool { return m.Value.address.Name == name })
		set.mu.Unlock()
		if listed && covers(&url.URL{Host: "[" + address.Name + "]"}) {
			return true
		}
	}
	return false
}
