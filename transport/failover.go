package transport

import (
	"cmp"
	"net/http"
	"net/url"
	"slices"

	"github.com/saferetry/saferetry/circuit"
	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport/internal/balance"
	"github.com/saferetry/saferetry/transport/internal/keyplace"
)

// Two steps take a call to a host's endpoints. findEndpoints stands above the
// retries and hedges, so that these share one tour, and keep the caller's host for
// their budget. chooseEndpoint stands below them, and sets each attempt's target.

// tour is one call's way among the endpoints of a set.
type tour struct {
	set    *endpointSet
	called *http.Request // as the caller addressed it
	origin string        // its host

	// The set's lock guards these, as a hedge runs beside its twin.
	tried     []*member
	triedRoom [2]*member
	unable    []*member // once for each attempt that it could not take; kept only among several key stores
	first     leg
}

// leg is an attempt's own exchange, addressed to its endpoint. The attempt's result
// refers to it, so the next attempt does not reuse it.
type leg struct {
	x     exchange
	req   http.Request
	url   url.URL
	pass  balance.Pass[endpoint]
	names *endpointNames
	key   keyplace.ID // 0 unless the attempt has a key of the caller's to be remembered
}

type findEndpoints struct{ next step }

func (f *findEndpoints) enter(x *exchange) handler {
	steered := x.tour != nil // by a chain that is stacked on this one
	x.tour = nil
	if set := x.host.endpointsIn(&x.to.router.endpoints, x.req.URL); set != nil {
		x.tour = &tour{set: set, called: x.req, origin: x.host.name}
		x.tour.tried = x.tour.triedRoom[:0]
	} else if !steered && x.call.context.IsLookup() {
		if s := x.steering(); s.namesEndpoints(x.req) {
			return refused{x.refuseLookup(s)} // the host has lost its endpoints since the write
		}
	}
	return f.next.enter(x)
}

// calledHost returns the host that the caller named. The downstream's limits go by it.
func (x *exchange) calledHost() string {
	if x.tour != nil {
		return x.tour.origin
	}
	return x.host.name
}

type chooseEndpoint struct{ next step }

func (c *chooseEndpoint) enter(x *exchange) handler {
	if x.tour == nil {
		return c.next.enter(x)
	}
	return c
}

// roundTrip goes on to the next endpoint for as long as one refuses the attempt.
func (c *chooseEndpoint) roundTrip(x *exchange) (r *result) {
	wasInDoubt := !x.call.read && x.call.op.State().InDoubt()
	defer func() {
		if wasInDoubt && !x.call.op.State().InDoubt() {
			x.noteSettled()
		}
		if r != nil && r.Outcome != policy.Succeeded && !x.call.read {
			x.tour.shareDoubt(x, r)
		}
	}()
	if x.allForcedOpen() {
		return x.refuse(policy.Transient, policy.ReasonBreaker, circuit.ErrOpen)
	}
	var refused []*member
	for {
		s := x.steering()
		l := x.tour.choose(x, s, refused, true)
		switch {
		case l != nil:
		case r != nil:
			return r
		case s.asks:
			return x.refuseLookup(s)
		default:
			return x.refuseWrite(x.tour.steeredTo(x, s))
		}
		if r = c.visit(l); !r.local || r.Stop != policy.ReasonBreaker && !r.hostIsFull {
			return r
		}
		refused = append(refused, l.pass.Member)
	}
}

func (c *chooseEndpoint) visit(l *leg) (r *result) {
	x, uploaded := &l.x, l.x.uploadTime()
	x.host = x.to.state.hosts.Get(l.names.hostName)
	x.host.noteEndpoint()
	defer func() { l.end(r, x.call.isStream() || x.uploadTime() > uploaded+slowUpload) }() // after a panic too
	return c.next.enter(x).roundTrip(x)
}

// choose begins an attempt at the best endpoint. It returns nil if there is none.
// sends is false if the endpoint is only to be named.
func (t *tour) choose(x *exchange, s steering, refused []*member, sends bool) *leg {
	set := t.set
	set.mu.Lock()
	defer set.mu.Unlock()
	s, ok := t.resolve(x, s, refused)
	if !ok {
		return nil
	}
	pass, ok := set.group.Pick(set.now(), sends && len(t.tried) == 0, t.standing(s, refused))
	if !ok {
		return nil
	}
	l := &t.first
	if len(t.tried) > 0 {
		l = new(leg)
	}
	t.tried = append(t.tried, pass.Member)

	e := &pass.Member.Value
	l.pass, l.names = pass, e.namesFor(x.req)
	l.x = *x
	l.req = *x.req
	e.addressTo(&l.req, &l.url, l.names.urlHost)
	l.x.req, l.x.manyStores = &l.req, x.manyStores || set.manyStores
	if !x.call.read || x.call.context.IsLookup() {
		l.x.keyStore = &l.names.store
	}
	if sends && set.manyStores && !x.call.read {
		if key := x.callersKey(); key != "" {
			l.key = x.idOf(key)
			set.keys.Enter(l.key, l.names.store)
		}
	}
	return l
}

// steeredTo is [tour.resolve] for an error's text.
func (t *tour) steeredTo(x *exchange, s steering) steering {
	t.set.mu.Lock()
	defer t.set.mu.Unlock()
	s, _ = t.resolve(x, s, nil)
	return s
}

// resolve steers a write with the caller's own key to that key's store, and frees a
// read from a key store that is none of the set's. The result is false if the read
// is a lookup's, and might then be answered by the wrong one.
func (t *tour) resolve(x *exchange, s steering, refused []*member) (_ steering, ok bool) {
	if !x.call.read && s.store == "" && t.set.manyStores {
		if key := x.callersKey(); key != "" {
			s.store = t.storeOfKey(x, key, refused)
		}
	} else if x.call.read && s.store == "" && !s.asks && t.set.manyStores {
		s.store = t.storeForStray(x, refused)
	}
	inStore := func(m *member) bool { return m.Value.storeFor(t.called) == s.store }
	if !x.call.read || s.store != "" && slices.ContainsFunc(t.set.group.Members, inStore) {
		return s, true
	}
	return steering{}, !s.asks || t.mayAskAnywhere(s)
}

// mayAskAnywhere reports whether any endpoint may answer a lookup about a write
// whose key store is none of the set's.
func (t *tour) mayAskAnywhere(s steering) bool {
	return !t.set.manyStores && !s.namesEndpoints(t.called) && s.store != hostHeader(t.called)
}

func (t *tour) standing(s steering, refused []*member) func(*member) balance.Standing {
	return func(m *member) balance.Standing {
		switch {
		case s.store != "" && m.Value.storeFor(t.called) != s.store, s.only != nil && m != s.only, slices.Contains(refused, m):
			return balance.Excluded
		case slices.Contains(t.tried, m):
			return balance.Tried
		}
		return balance.Untried
	}
}

// addressTo sends req, a copy of the caller's request, to e at host. room holds its new URL.
func (e *endpoint) addressTo(req *http.Request, room *url.URL, host string) {
	called := req.URL
	*room = *called
	room.Host = host
	if e.KeepHost || req.Host != "" && req.Host != called.Host {
		req.Host = cmp.Or(req.Host, called.Host)
	} else {
		req.Host = room.Host
	}
	req.URL = room
}

// lookupTarget returns a copy of x that is addressed to the best endpoint of the
// write's key store, or nil if the host has no endpoints. The result is false if
// that key store is not known, or has no endpoint left.
func (x *exchange) lookupTarget() (_ *exchange, ok bool) {
	t := x.tour
	if t == nil {
		return nil, true
	}
	s := x.steering()
	l := t.choose(x, s, nil, false)
	if l == nil {
		return nil, false
	}
	l.end(nil, false)
	return &l.x, s.store != "" || !l.x.manyStores
}
