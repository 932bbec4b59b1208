package transport

import (
	"context"
	"fmt"
	"sync/atomic"

	"github.com/saferetry/saferetry/circuit"
	"github.com/saferetry/saferetry/internal/hostmap"
	"github.com/saferetry/saferetry/internal/trip"
	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport/internal/budget"
	"github.com/saferetry/saferetry/transport/internal/pool"
)

// downstream is a named policy. It never changes; an update makes a new one.
type downstream struct {
	router     *router
	name       string
	policy     policy.Policy // with its defaults
	patterns   []string      // the paths of its routes
	routeHosts []string      // as its routes give them; none for the default policy
	tripRule   trip.Rule
	limitRule  *limitRule
	limitOwner *downstream // itself, unless it shares another's limits
	state      *state

	defaultAttempt bool // the policy did not set Timeout.Attempt
}

type limitRule struct {
	rate     policy.Rate
	bulkhead policy.Bulkhead
	limiter  Limiter
	perHost  bool // its routes name no host, so each host is a downstream of its own
}

// state is what a downstream keeps across updates.
type state struct {
	breakers   *circuit.Breakers
	hosts      *hostmap.Map[*host]
	tenants    *hostmap.Map[*tenantState]
	gates      gateSet // unless each host has its own
	limitRule  atomic.Pointer[limitRule]
	budgetRule atomic.Pointer[policy.Budget]
}

type host struct {
	name string
	hostRole
	budget  budget.Budget
	gates   gateSet
	answers answerTimes
	pool    pool.Host

	getBody    getBodyUse
	cutsBodies atomic.Bool // the last body of a read to end was cut short
	health     hostHealth
}

func (r *router) newDownstream(name string, p policy.Policy) *downstream {
	d := &downstream{router: r, name: name, defaultAttempt: p.Timeout.Attempt == 0}
	p = p.WithDefaults()
	d.policy = p
	d.limitRule = &limitRule{rate: p.Rate, bulkhead: p.Bulkhead, limiter: r.limiters[name], perHost: true}
	d.limitOwner = d
	b := p.Breaker
	d.tripRule = trip.Rule{Failures: b.Failures, SlowFailures: b.SlowFailures, FailingFor: b.FailingFor, OpenFor: b.OpenFor}
	d.tripRule.Ratio, d.tripRule.MinAttempts, d.tripRule.Window = b.Ratio, b.MinAttempts, b.Window
	return d
}

func newState() *state {
	s := &state{}
	s.breakers, _ = circuit.New(circuit.Settings{}) // the zero settings are valid
	s.hosts = hostmap.New(func(name string) *host { return &host{name: name} }, s.hostWorth)
	s.tenants = hostmap.New(func(string) *tenantState { return new(tenantState) }, s.tenantWorth)
	return s
}

func (d *downstream) configureState() {
	s, b, remember := d.state, d.policy.Breaker, d.policy.Remember
	s.limitRule.Store(d.limitRule)
	s.budgetRule.Store(&d.policy.Retry.Budget)
	s.hosts.SetLimit(remember.Hosts, d.onForget("hosts", "remember.hosts", remember.Hosts))
	s.tenants.SetLimit(remember.Tenants, d.onForget("tenants", "remember.tenants", remember.Tenants))
	_ = s.breakers.Update(circuit.Settings{ // the policy has been validated
		Failures: b.Failures, SlowFailures: b.SlowFailures, FailingFor: b.FailingFor, OpenFor: b.OpenFor,
		Ratio: b.Ratio, MinAttempts: b.MinAttempts, Window: b.Window,
		MaxHosts: remember.Hosts, OnForget: d.onForget("breakers", "remember.hosts", remember.Hosts),
		OnChange: func(ctx context.Context, host string, from, to circuit.State) {
			s.hosts.Get(host).health.enter(to)
			d.router.hooks.emit(ctx, Event{Kind: EventBreaker, Downstream: d.name, Host: host, From: from, To: to})
		},
	})

	// A limit that has grown serves its queue now, not at the next call.
	s.gates.follow(&s.limitRule)
	for _, h := range s.hosts.Unordered() {
		h.gates.follow(&s.limitRule)
	}
	for _, t := range s.tenants.Unordered() {
		t.gates.follow(&s.limitRule)
	}
}

func (d *downstream) onForget(what, field string, limit int) func(int) {
	return func(forgotten int) {
		err := fmt.Errorf("forgot the state of %d %s to keep to the limit of %d; raise %s", forgotten, what, limit, field)
		d.router.hooks.emit(context.Background(), Event{Kind: EventForget, Downstream: d.name, Err: err})
	}
}

// gates returns the gates that x shares with the other calls to its downstream.
func (x *exchange) gates() *gateSet {
	owner := x.to.limitOwner.state
	if x.to.limitRule.perHost {
		return owner.hosts.Get(x.calledHost()).gates.follow(&owner.limitRule)
	}
	return owner.gates.follow(&owner.limitRule)
}

// hostGates returns the gates that x shares with the other calls to its host.
// It does not use x.host, which may have been dropped as idle since the call began.
func (x *exchange) hostGates() *gateSet {
	owner := x.to.limitOwner.state
	return owner.hosts.Get(x.host.name).gates.follow(&owner.limitRule)
}

func (s *state) hostWorth(name string, h *host) hostmap.Worth {
	worth := max(h.gates.worth(), budgetWorth(&h.budget, s.budgetRule.Load()), fuseWorth(&h.health.impatient))
	switch s.breakers.State(name) {
	case circuit.ForcedOpen, circuit.ForcedClosed:
		return hostmap.Pinned
	case circuit.Open, circuit.HalfOpen:
		return max(worth, hostmap.Holds)
	}
	return worth
}

func fuseWorth(f *trip.Fuse) hostmap.Worth {
	if !f.Active() {
		return hostmap.Nothing
	}
	if _, open := f.Holds(); open {
		return hostmap.Holds
	}
	return hostmap.Counts
}
