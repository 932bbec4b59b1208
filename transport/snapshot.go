package transport

import (
	"maps"
	"slices"
	"time"

	"github.com/saferetry/saferetry/circuit"
)

// HostState is the state of one host of one downstream.
type HostState struct {
	Downstream string // the route's name; "" for the default policy
	Host       string // in lower case, with its port unless that is the scheme's

	Breaker circuit.State
	Budget  float64 // retry tokens left

	// Limit is the adaptive limit on attempts in flight, or 0 while there is none.
	Limit float64
	// TooShort is the longest deadline that the breaker refuses while it is closed
	// to other calls, because such calls get no answer in time. It is 0 for none.
	TooShort time.Duration
	// TenantsFailing counts the tenants whose own breaker is open.
	TenantsFailing int

	// These are the downstream's limits, which several hosts may share.
	RateTokens     float64       // below zero while attempts wait; 0 without Rate.PerSecond
	HeldFor        time.Duration // what is left of a pause that the downstream asked for
	InFlight       int           // slots of the bulkhead that are taken
	Queued         int           // attempts that wait for one
	TenantsLimited int           // tenants that wait for their own rate, or for a pause that was asked of them

	// A host with endpoints has a state of its own, and so has each endpoint.
	Endpoints  int           // how many endpoints this host has
	EndpointOf string        // the host that this one is an endpoint of, whose Budget and limits it shows
	KeyStore   string        // as its policy.Endpoint gives it
	Standby    bool          // likewise
	RestsFor   time.Duration // the time until its next probe, if it is down; otherwise 0
	Latency    time.Duration // how long its successes have lately taken; 0 before the first
}

// Snapshot returns the state of each host that has been called or forced, in
// order of downstream and host.
func (t *Transport) Snapshot() []HostState {
	var all []HostState
	named, now := t.router.table.Load().byName, time.Now()
	for _, name := range slices.Sorted(maps.Keys(named)) {
		d := named[name]
		tenants := d.state.countTenants()
		limited := tenants
		if d.limitOwner != d {
			limited = d.limitOwner.state.countTenants()
		}
		first, hasEndpoints := len(all), false
		for hostName, h := range d.state.hosts.All() {
			hasEndpoints = hasEndpoints || h.concernsEndpoints()
			s := HostState{
				Downstream: name,
				Host:       hostName,
				Breaker:    d.state.breakers.State(hostName),
				Budget:     h.budget.Left(&d.policy.Retry.Budget, now),

				TenantsFailing: tenants[hostName].failing,
				TenantsLimited: limited[hostName].limited + limited[""].limited,
			}
			if holds, open := h.health.impatient.Holds(); open {
				s.TooShort = holds
			}
			for _, g := range d.gatesAt(hostName) {
				g.snapshot(&s)
			}
			all = append(all, s)
		}
		if hasEndpoints {
			all = append(all[:first], d.withEndpoints(all[first:])...)
		}
	}
	return all
}

// gatesAt returns the gates that calls to a host have met.
func (d *downstream) gatesAt(hostName string) []gateState {
	owner := d.limitOwner.state
	var gates []gateState
	if h, ok := owner.hosts.Peek(hostName); ok {
		gates = h.gates.all()
	}
	if d.limitRule.perHost {
		return gates
	}
	return slices.Concat(gates, owner.gates.all())
}
