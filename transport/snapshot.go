package transport

import (
	"fmt"
	"maps"
	"net/url"
	"slices"
	"time"

	"github.com/saferetry/saferetry/circuit"
	"github.com/saferetry/saferetry/internal/route"
)

// Status is the state of one host of one downstream.
type Status struct {
	Downstream string // the route's name; "" for the default policy
	Host       string // in lower case, with its port unless that is the scheme's

	Breaker circuit.State
	Budget  float64 // retry tokens left

	// These are the downstream's limits, which several hosts may share.
	RateTokens float64       // below zero while attempts wait; 0 without Rate.PerSecond
	HeldFor    time.Duration // what is left of a pause that the downstream asked for
	InFlight   int           // slots of the bulkhead that are taken
	Queued     int           // attempts that wait for one
}

// Snapshot returns the state of each host that has been called or forced, in
// order of downstream and host.
func (t *Transport) Snapshot() []Status {
	var all []Status
	named, now := t.router.table.Load().byName, time.Now()
	for _, name := range slices.Sorted(maps.Keys(named)) {
		d := named[name]
		for hostName, h := range d.state.hosts.All() {
			limits := d.limitsAt(hostName, h)
			s := Status{
				Downstream: name,
				Host:       hostName,
				Breaker:    d.state.breakers.State(hostName),
				Budget:     h.budget.Left(&d.policy.Retry.Budget, now),
				HeldFor:    limits.pacer.HeldFor(),
			}
			if bucket := limits.bucket.Load(); bucket != nil {
				s.RateTokens = bucket.TokensAt(now)
			}
			s.InFlight, s.Queued = limits.slots.Use()
			all = append(all, s)
		}
	}
	return all
}

// ForceBreaker holds a breaker open, or closed, until [Transport.ReleaseBreaker].
// The downstream and the host are as [Status] gives them.
func (t *Transport) ForceBreaker(downstream, host string, open bool) error {
	d, host, err := t.findHost(downstream, host)
	if err != nil {
		return err
	}
	if d.policy.Breaker.Disabled {
		return fmt.Errorf("policy %q: breaker.disabled is true, so there is no breaker to force", downstream)
	}
	d.state.breakers.Force(host, open)
	return nil
}

// ReleaseBreaker ends [Transport.ForceBreaker]. The breaker starts again closed.
func (t *Transport) ReleaseBreaker(downstream, host string) error {
	d, host, err := t.findHost(downstream, host)
	if err == nil {
		d.state.breakers.Release(host)
	}
	return err
}

func (t *Transport) findHost(name, host string) (*downstream, string, error) {
	d := t.router.table.Load().byName[name]
	if d == nil {
		return nil, "", fmt.Errorf("no downstream is named %q", name)
	}
	u, err := url.Parse("//" + host)
	if err != nil || u.Host != host || host == "" {
		return nil, "", fmt.Errorf("policy %q: want a host such as api.example.com, with no scheme, user or path", name)
	}
	if u.Port() == "80" {
		u.Scheme = "http"
	} else {
		u.Scheme = "https"
	}
	return d, route.Host(u), nil
}
