package transport

import (
	"cmp"
	"net/http"

	"github.com/saferetry/saferetry/policy"
)

// A request may pass through several segments: those of one chain, with the user's
// layers between them, and those of whole chains that are stacked on one another.
// This file says where among them an exchange stands.

// role is a segment's part in its chain.
type role uint8

const (
	oneLayer    role = iota // a layer that is used alone, or the top of a Chain
	wholeChain              // the top of a Transport, which has every layer
	afterLayers             // the end of a run of the user's layers
)

// below is what a send hands its attempt to.
type below uint8

const (
	someRoundTripper below = iota // a base, or a layer of the user's that we were not told of
	netHTTP                       // an *http.Transport, with nothing around it
	ourSegment
	usersLayers // a run of them, which ends in another segment
)

func whatIs(next http.RoundTripper) below {
	switch next.(type) {
	case *http.Transport:
		return netHTTP
	case *segment, *Transport:
		return ourSegment
	}
	return someRoundTripper
}

// place is where an exchange stands among the segments of its call.
type place struct {
	above *attempt // the attempt of the whole chain that is stacked on this one, if any

	// chosenContract is the policy by which keys travel and answers are read. It
	// is nil until a segment with a policy of its own has chosen it.
	chosenContract *policy.Policy
	contractFinal  bool // no layer further down is expected to choose another

	manyStores  bool  // the downstream has other key stores than the target's, here or further up
	amongLayers bool  // a run of the user's layers has begun, and not yet ended
	guessed     bool  // a layer has changed the request so much that it may be another write
	rewritten   bool  // the user's layers have changed what a lookup may search by
	keysDenied  bool  // a layer has said by AsKeyed that keys are ignored, or has moved the write to such a route
	sendsBelow  int16 // the sends further down that the previous attempt passed through
}

// arrive sets the place of x as it enters a segment. from is the attempt that it
// continues, or nil at the start of a call.
func (x *exchange) arrive(s *segment, from *attempt) {
	if from == nil {
		x.hooks, x.contractFinal = s.router.hooks, s.role == wholeChain
		s.router.resolve(x)
	} else {
		x.descend(s, from)
	}
	if x.chosenContract == nil && !s.router.borrows {
		x.chosenContract = &x.to.policy
	}
}

func (x *exchange) descend(s *segment, from *attempt) {
	x.amongLayers = (x.amongLayers || from.below == usersLayers) && s.role != afterLayers
	x.sendsBelow--
	if d := declarationsOf(x.req.Context()); d.deniesKeys() && d.promise != declarationsOf(from).promise {
		x.keysDenied = true
	}
	if s.role == wholeChain && x.contractFinal {
		x.above = from
	}
	x.hooks = cmp.Or(s.router.hooks, x.hooks)

	before, moved := x.to, hostHeader(x.req) != hostHeader(from.x.req)
	if before.router != s.router || x.req.URL.Host != from.x.req.URL.Host {
		s.router.resolve(x)
	} else if x.req.URL.Path != from.x.req.URL.Path || x.req.Method != from.x.req.Method {
		x.keysDenied = x.keysDenied || s.router.routesToOtherKeys(x)
	}
	if moved || before.router == s.router && x.addressesOtherStore(from.x) {
		x.readdress()
		if before.router == s.router {
			x.chosenContract = x.contractAtNewHost()
		}
	}
}

// addressesOtherStore reports whether a layer has changed the address to one whose route names
// another key store. The Host header may be the old one, since http.NewRequest sets that.
func (x *exchange) addressesOtherStore(was *exchange) bool {
	named := x.to.policy.Key.Store
	return x.req.URL.Host != was.req.URL.Host && x.to.name != "" && named != "" && named != x.contract().Key.Store
}

// contractAtNewHost returns the contract of a request that a layer has moved to another host.
// A host with no route is taken to speak the same API, but only its own policy can say that
// it shares another host's keys.
func (x *exchange) contractAtNewHost() *policy.Policy {
	own, kept := &x.to.policy, x.contract()
	if x.to.name != "" {
		return own
	}
	if kept.Key.Store != own.Key.Store {
		kept = new(*kept)
		kept.Key.Store = own.Key.Store
	}
	return kept
}

// handsOn reports whether a send further down is expected to take an attempt over.
func (p *place) handsOn(to below) bool {
	return to == ourSegment || to == usersLayers || to == someRoundTripper && (p.amongLayers || p.sendsBelow > 0)
}

// mayGetKey reports whether a write may be keyed by the time that it leaves.
func (x *exchange) mayGetKey(to below) bool {
	return to == ourSegment || !x.contractFinal || x.keyed()
}

// stack yields x, and then the exchange of each whole chain that is stacked on it.
func (x *exchange) stack(yield func(*exchange) bool) {
	for yield(x) && x.above != nil {
		x = x.above.x
	}
}

// anyContract reports whether holds is true for the contract of one of the stacked chains.
func (x *exchange) anyContract(holds func(*policy.Policy) bool) bool {
	for chain := range x.stack {
		if holds(chain.contract()) {
			return true
		}
	}
	return false
}
