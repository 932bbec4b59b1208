package transport

import (
	"errors"
	"fmt"
	"net/http"

	"github.com/saferetry/saferetry/internal/asking"
	"github.com/saferetry/saferetry/internal/later"
	"github.com/saferetry/saferetry/internal/safety"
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
	role   role
}

func (s *segment) RoundTrip(req *http.Request) (*http.Response, error) {
	if req.URL == nil {
		return nil, reject(req, policy.Permanent, errors.New("the request has no URL"))
	}
	if req.Method == later.ProbeMethod {
		return nil, reject(req, policy.Permanent, later.AnswerProbe(req.Context()))
	}
	outer, _ := req.Context().Value(attemptKey{}).(*attempt)
	if outer == nil {
		return s.beginCall(nil, req)
	}
	if kin := outer.kinshipOf(req); kin != another {
		if x := outer.handOn(); x != nil {
			return s.continueCall(outer, x, req, kin)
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
	req = withoutStaleRedirect(req)
	c := newCall(req, around)
	if c.context.IsLookup() {
		req = pastCaches(subjectOf(req.Context()).aim(req, s))
	}
	c.body.Init(req, &c.clock)
	defer c.release()

	x := &c.exchange
	c.top, x.req, x.body, x.call = s, req, &c.body, c
	x.arrive(s, nil)

	var r *result
	if err := c.enter(x); err != nil {
		r = x.refuseEntry(err)
	} else {
		r = s.first.enter(x).roundTrip(x)
	}
	x.noteFailedRead(r)
	c.finish(x, r, &c.receipt, c.op.Leave)
	c.doubtOperationOfHop()
	c.context.CallEnded(safety.Outcome(c.receipt.outcome))
	if around != nil {
		around.noteCallAside(c, req)
	}
	if asking.AnyOpen() && around == nil {
		x.checkStray(r)
	}
	x.emitCall(&c.receipt)
	c.latest.Store(nil)
	if c.hidesDoubt(r) {
		return nil, c.receipt.withhold()
	}
	return c.receipt.deliver()
}

// continueCall goes on with the attempt of a segment further up.
func (s *segment) continueCall(outer *attempt, x *exchange, req *http.Request, kin kinship) (*http.Response, error) {
	x.req, x.key, x.closing = req, carriedKey{}, false
	x.entered, x.timesBody = x.call.clock.Now(), false
	source := outer.sourceOf(req.Body)
	x.body = replay.New(req, &x.call.clock, source)
	if source != nil && outer.handover.Load().bodyTaken.Swap(true) {
		x.body.Used() // a layer sends its request again
	}
	defer x.body.Release()
	x.arrive(s, outer)
	if op := x.call.op; outer.below != ourSegment && op != nil && op.Declared() {
		x.rewritten = x.rewritten || x.rewrites(outer)
	}

	var r *result
	if err := outer.vet(x, kin); err != nil {
		r = x.refuseEntry(err)
	} else {
		r = s.first.enter(x).roundTrip(x)
	}
	x.noteFailedRead(r)
	receipt := new(receipt)
	x.call.finish(x, r, receipt, x.call.op.SummaryAt)
	resp, err := receipt.deliver()
	outer.hear(x, *r, err)
	return resp, err
}
