package transport

import (
	"sync"
	"sync/atomic"

	"github.com/saferetry/saferetry/internal/hostmap"
)

// A gate is one limit on the attempts to a downstream. It owns its state, which
// outlives updates of the policy. P is what an attempt holds while it is inside.
//
// A new limit is a file with a gate and a function that returns its [gated] step.
type gate[P any] interface {
	gateState

	// acquire lets an attempt in, perhaps after a wait, or refuses it with x.refuse.
	acquire(x *exchange) (pass P, refusal *result)
	// done follows each attempt that was let in. r is nil after a panic.
	done(x *exchange, pass P, r *result)
}

// gateState is the part of a gate that involves no attempt.
type gateState interface {
	// update takes a new rule, and keeps what the gate has counted.
	update(rule *limitRule)
	// snapshot fills in the gate's fields of s.
	snapshot(s *HostState)
	// worth says how much would be lost if the gate were forgotten.
	worth() hostmap.Worth
}

// gated is the step that takes each attempt through a gate of type G.
type gated[G gate[P], P any] struct {
	on     func(x *exchange) bool
	find   func(x *exchange) *gateSet
	create func() G
	next   step
}

func (s *gated[G, P]) enter(x *exchange) handler {
	if !s.on(x) {
		return s.next.enter(x)
	}
	return s
}

func (s *gated[G, P]) roundTrip(x *exchange) (r *result) {
	set := s.find(x)
	set.inside.Add(1)
	defer set.inside.Add(-1)
	g := s.gateIn(set)
	pass, refusal := g.acquire(x)
	if refusal != nil {
		return refusal
	}
	defer func() { g.done(x, pass, r) }()
	r = s.next.enter(x).roundTrip(x)
	x.timeAnswer(r)
	return r
}

// gateIn returns the set's gate of this type, and makes it at its first use.
func (s *gated[G, P]) gateIn(set *gateSet) G {
	if g, ok := findGate[G](set); ok {
		return g
	}
	set.mu.Lock()
	defer set.mu.Unlock()
	g, ok := findGate[G](set)
	if !ok {
		g = s.create()
		g.update(set.rule.Load())
		gates := append([]gateState{g}, set.all()...)
		set.gates.Store(&gates)
	}
	return g
}

func findGate[G gateState](set *gateSet) (G, bool) {
	for _, g := range set.all() {
		if found, ok := g.(G); ok {
			return found, true
		}
	}
	var none G
	return none, false
}

// gateSet holds the gates of a downstream, of one of its hosts or of a tenant.
type gateSet struct {
	mu     sync.Mutex
	rule   atomic.Pointer[limitRule] // the one that its gates are set to
	gates  atomic.Pointer[[]gateState]
	inside atomic.Int32 // attempts that wait at one of its gates, or have passed it
}

func (s *gateSet) all() []gateState {
	if gates := s.gates.Load(); gates != nil {
		return *gates
	}
	return nil
}

// follow sets the gates to the newest rule, and returns s.
func (s *gateSet) follow(newest *atomic.Pointer[limitRule]) *gateSet {
	if s.rule.Load() == newest.Load() {
		return s
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	rule := newest.Load()
	for _, g := range s.all() {
		g.update(rule)
	}
	s.rule.Store(rule)
	return s
}

func (s *gateSet) worth() (most hostmap.Worth) {
	if s.inside.Load() > 0 {
		return hostmap.Pinned
	}
	for _, g := range s.all() {
		most = max(most, g.worth())
	}
	return most
}
