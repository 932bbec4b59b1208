package transport

import (
	"context"
	"sync"
	"sync/atomic"

	"golang.org/x/time/rate"

	"github.com/saferetry/saferetry/circuit"
	"github.com/saferetry/saferetry/internal/hostmap"
	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport/internal/budget"
	"github.com/saferetry/saferetry/transport/internal/pace"
	"github.com/saferetry/saferetry/transport/internal/slots"
)

// downstream is a named policy. It never changes; an update makes a new one.
type downstream struct {
	router     *router
	name       string
	policy     policy.Policy // with its defaults
	routeHosts []string      // as its routes give them; none for the default policy
	limitRule  *limitRule
	limitOwner *downstream // itself, unless it shares another's limits
	state      *state
}

type limitRule struct {
	rate     policy.Rate
	bulkhead policy.Bulkhead
	limiter  Limiter
	perHost  bool // its routes name no host, so each host is a downstream of its own
}

// state is what a downstream keeps across updates.
type state struct {
	breakers  *circuit.Breakers
	hosts     *hostmap.Map[*host]
	limits    limits
	limitRule atomic.Pointer[limitRule]
}

type host struct {
	budget  budget.Budget
	limits  limits
	tripped atomic.Bool // its breaker is not simply closed
}

type limits struct {
	bucket atomic.Pointer[rate.Limiter] // nil without a rate
	pacer  pace.Pacer
	slots  slots.Slots

	mu   sync.Mutex
	rule atomic.Pointer[limitRule] // the one that they are set to
}

func (r *router) newDownstream(name string, p policy.Policy) *downstream {
	p = p.WithDefaults()
	d := &downstream{router: r, name: name, policy: p}
	d.limitRule = &limitRule{rate: p.Rate, bulkhead: p.Bulkhead, limiter: r.limiters[name], perHost: true}
	d.limitOwner = d
	return d
}

func newState() *state {
	breakers, _ := circuit.New(circuit.Settings{}) // the zero settings are valid
	return &state{breakers: breakers, hosts: hostmap.New(func() *host { return &host{} }, (*host).worth)}
}

func (d *downstream) configureState() {
	b := d.policy.Breaker
	_ = d.state.breakers.Update(circuit.Settings{ // the policy has been validated
		Failures: b.Failures, SlowFailures: b.SlowFailures, FailingFor: b.FailingFor, OpenFor: b.OpenFor,
		Ratio: b.Ratio, MinAttempts: b.MinAttempts, Window: b.Window,
		OnChange: func(ctx context.Context, host string, from, to circuit.State) {
			d.state.hosts.Get(host).tripped.Store(to != circuit.Closed)
			d.router.hooks.emit(ctx, Event{Kind: EventBreaker, Downstream: d.name, Host: host, From: from, To: to})
		},
	})
	d.state.limitRule.Store(d.limitRule)

	// A limit that has grown serves its queue now, not at the next call.
	d.state.limits.follow(&d.state.limitRule)
	for _, h := range d.state.hosts.All() {
		if h.limits.rule.Load() != nil {
			h.limits.follow(&d.state.limitRule)
		}
	}
}

func (x *exchange) limits() *limits { return x.to.limitsAt(x.hostName, x.host) }

func (d *downstream) limitsAt(name string, h *host) *limits {
	owner := d.limitOwner.state
	l := &owner.limits
	if d.limitRule.perHost {
		if d.limitOwner != d {
			h = owner.hosts.Get(name)
		}
		l = &h.limits
	}
	if l.rule.Load() != owner.limitRule.Load() {
		l.follow(&owner.limitRule)
	}
	return l
}

// follow sets the limits to the newest rule, and keeps what they have counted.
func (l *limits) follow(newest *atomic.Pointer[limitRule]) {
	l.mu.Lock()
	defer l.mu.Unlock()
	rule := newest.Load()
	switch bucket := l.bucket.Load(); {
	case rule.rate.PerSecond == 0:
		l.bucket.Store(nil)
	case bucket == nil:
		l.bucket.Store(rate.NewLimiter(rate.Limit(rule.rate.PerSecond), rule.rate.Burst))
	default:
		bucket.SetLimit(rate.Limit(rule.rate.PerSecond))
		bucket.SetBurst(rule.rate.Burst)
	}
	l.slots.Resize(rule.bulkhead.MaxInFlight, rule.bulkhead.MaxQueue)
	l.rule.Store(rule)
}

// worth ranks a host for keeping when there are too many.
func (h *host) worth() int {
	taken, _ := h.limits.slots.Use()
	switch {
	case taken > 0 || h.tripped.Load() || h.limits.pacer.HeldFor() > 0:
		return 2
	case !h.budget.Full():
		return 1
	}
	return 0
}
