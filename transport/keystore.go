package transport

import (
	"fmt"
	"net/http"
	"strings"

	"github.com/saferetry/saferetry/policy"
)

// The state machine says whether a write may go to a key store. This file names the
// key stores of endpoints, and says which one a request should be steered to.
//
// The names are stored in tickets, so they must not change:
//
//	pay.test#eu              the endpoints of pay.test whose KeyStore is eu
//	pay.test@eu1.pay.test    an endpoint of pay.test that has no KeyStore
//
// If a layer then changes the Host header, a newline and the new host are added.
const (
	namedStore  = "#"
	ownStore    = "@"
	readdressed = "\n"
)

// endpointNames are what an endpoint is called when a request is addressed in one way.
type endpointNames struct {
	scheme, calledHost, calledHeader string // that way

	urlHost, hostName, store string
}

// namesFor returns the names of e for the caller's req. It keeps the latest, which
// nearly always serve the next request too. The set's lock guards them.
func (e *endpoint) namesFor(req *http.Request) *endpointNames {
	called := req.URL
	if n := e.names; n != nil && n.scheme == called.Scheme && n.calledHost == called.Host && n.calledHeader == req.Host {
		return n
	}
	n := &endpointNames{ // each may be a slice of a long URL
		scheme: strings.Clone(called.Scheme), calledHost: strings.Clone(called.Host), calledHeader: strings.Clone(req.Host),
		urlHost: e.hostIn(called), hostName: e.nameIn(called),
	}
	if e.KeyStore != "" {
		n.store = hostHeader(req) + namedStore + e.KeyStore
	} else {
		n.store = hostHeader(req) + ownStore + n.hostName
	}
	e.names = n
	return n
}

// storeFor returns the name of the key store that the caller's req reaches at e.
func (e *endpoint) storeFor(req *http.Request) string { return e.namesFor(req).store }

// readdress notes that a layer has changed the Host header of an attempt at an
// endpoint. The new host may keep other keys, and the endpoints still differ.
func (x *exchange) readdress() {
	if x.keyStore != nil {
		x.keyStore = new(*x.keyStore + readdressed + hostHeader(x.req))
	}
}

// steering says which endpoints a request should go to.
type steering struct {
	store string  // "" for any
	only  *member // nil for any in that store

	// asks says that the request is a lookup's. Its answer is worthless from any
	// other key store than the write's.
	asks bool
}

func (x *exchange) steering() (s steering) {
	c := x.call
	op := c.op
	switch {
	case c.context.IsLookup():
		s.store, s.asks = c.context.AsksAt(), true
		if about := x.subject(); about != nil && x.tour != nil {
			s.only = about.endpoints[x.tour.set]
		}
	case c.followsWrite():
		op = c.before.call.op // the page that a write redirects to may exist only where it ran
	}
	if op != nil && !s.asks {
		if under, seen := op.State().Under(); seen {
			s.store = under.Store
		}
	}
	s.store, _, _ = strings.Cut(s.store, readdressed)
	return s
}

// namesEndpoints reports whether the store is among the endpoints of req's host.
func (s steering) namesEndpoints(req *http.Request) bool {
	rest, ok := strings.CutPrefix(s.store, hostHeader(req))
	return ok && (strings.HasPrefix(rest, namedStore) || strings.HasPrefix(rest, ownStore))
}

// refuseLookup ends a lookup's read that cannot be sent to the write's key store.
func (x *exchange) refuseLookup(s steering) *result {
	x.call.context.Misdirect()
	why := fmt.Sprintf("the lookup asks about a write at the key store %q, and no endpoint of %s is known to belong to that", s.store, x.host.name)
	if s.store == "" {
		why = "the lookup asks about a write whose key store is not known, and " + x.host.name + " has several; save its ticket with Operation.OnTicket"
	}
	return x.refuse(policy.Permanent, policy.ReasonUnsafe, fmt.Errorf("%w: %s", ErrOperation, why))
}

// refuseWrite ends an attempt of a write whose key store has no endpoint.
func (x *exchange) refuseWrite(s steering) *result {
	why := fmt.Sprintf("the write may have been applied at the key store %q, and no endpoint of %s belongs to that; "+
		"list one that does, or look the write up", s.store, x.host.name)
	return x.refuse(policy.Permanent, policy.ReasonUnsafe, x.call.op.Refusal(why))
}
