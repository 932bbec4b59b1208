package transport

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"

	"github.com/saferetry/saferetry/internal/operation"
	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport/internal/replay"
)

// segment is a run of our steps between layers that are not ours. The first
// segment that a request meets begins its call. Those further down find the
// call in the request's context and continue it, so it has one key and one
// record however the layers are arranged.
type segment struct {
	router *router
	first  step
	below  http.RoundTripper // for CloseIdleConnections
	whole  bool              // it is the top of a Transport, which has every layer
	closes bool              // it ends a run of the user's layers
}

func (s *segment) RoundTrip(req *http.Request) (*http.Response, error) {
	if req.URL == nil {
		return nil, reject(req, policy.Permanent, errors.New("the request has no URL"))
	}
	outer, _ := req.Context().Value(attemptKey{}).(*attempt)
	if outer != nil && outer.isFor(req) {
		if x := outer.handOn(); x != nil {
			return s.continueCall(outer, x, req)
		}
		if !outer.x.call.read {
			return nil, reject(req, policy.Unknown, fmt.Errorf("%w: the attempt that this request repeats has already returned", ErrOperation))
		}
	}
	return s.beginCall(outer, req)
}

// reject refuses a request that cannot begin a call.
func reject(req *http.Request, outcome policy.Outcome, cause error) error {
	if req.Body != nil {
		_ = req.Body.Close()
	}
	return &policy.Error{Report: policy.Report{Outcome: outcome, Cause: cause}}
}

func (s *segment) CloseIdleConnections() { closeIdle(s.below) }

// beginCall runs a call of its own. around is the attempt, if any, during which
// a user's layer or base makes this call, to fetch a token, say.
func (s *segment) beginCall(around *attempt, req *http.Request) (*http.Response, error) {
	c := newCall(req, around)
	c.body.Init(req, &c.clock, nil)
	defer c.release()

	x := &c.exchange
	x.req, x.body, x.call, x.hooks, x.finalTerms = req, &c.body, c, s.router.hooks, s.whole
	s.router.resolve(x)
	if !s.router.borrows {
		x.terms = &x.to.policy
	}

	var r *result
	if err := c.enter(x); err != nil {
		r = x.refuseEntry(err)
	} else {
		r = s.first.roundTrip(x)
	}
	c.finish(x, r, &c.receipt, c.op.Leave)
	c.context.CallEnded(operation.Outcome(c.receipt.outcome))
	if around != nil && !c.read && c.receipt.outcome == policy.Unknown {
		around.witness.Doubt() // it may be the same write, changed beyond recognition
	}
	x.emitCall(&c.receipt)
	c.latest.Store(nil)
	return c.receipt.deliver()
}

func (s *segment) continueCall(outer *attempt, x *exchange, req *http.Request) (*http.Response, error) {
	x.req, x.key, x.body = req, carriedKey{}, new(replay.Source)
	x.entered, x.attempt, x.bodyIdle = x.call.clock.Now(), 0, 0
	x.amongLayers, x.sendsBelow = x.amongLayers && !s.closes, x.sendsBelow-1
	source := outer.sourceOf(req.Body)
	x.body.Init(req, &x.call.clock, source)
	if source != nil && outer.handover.bodyTaken.Swap(true) {
		x.body.Used() // a layer sends its request again
	}
	defer x.body.Release()

	if s.whole && x.finalTerms {
		x.above = outer
	}
	x.hooks = cmp.Or(s.router.hooks, x.hooks)
	if x.to.router != s.router || req.URL.Host != outer.x.req.URL.Host {
		s.router.resolve(x)
	}
	if x.terms == nil && !s.router.borrows {
		x.terms = &x.to.policy
	}

	r := s.first.roundTrip(x)
	receipt := new(receipt)
	x.call.finish(x, r, receipt, x.call.op.SummaryAt)
	resp, err := receipt.deliver()
	outer.handover.hear(*r, err)
	return resp, err
}
