package transport

import (
	"errors"
	"net/http"
	"net/url"
	"strings"

	"github.com/saferetry/saferetry/internal/operation"
	"github.com/saferetry/saferetry/internal/safety"
	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport/internal/classify"
)

// A user's layer may make a call of its own during an attempt, as for a token. That
// call may also be the attempt's write, built anew without the headers that hold its key.

// isBuiltAnew reports whether a layer that has passed the write on is sending it once more.
// Before it has passed the write on, the same request could be a dry run. A PUT or a DELETE
// needs no key, so it may go on as a call of its own.
func (a *attempt) isBuiltAnew(req *http.Request) bool {
	if h := a.handover.Load(); h == nil || h == neverHandedOn || classify.IsIdempotent(req.Method) {
		return false
	}
	return req.Method == a.x.req.Method && a.hasURLOf(req) && a.x.body.HasBytesOf(req)
}

// noteCallAside takes in how a call ended that a layer made during the attempt.
func (a *attempt) noteCallAside(c *call, req *http.Request) {
	if !c.read && c.receipt.outcome == policy.Unknown {
		a.witness().Doubt()
	}
	switch {
	case c.context != nil:
		a.marks.add(declaredAside)
	case !c.read && !safety.Outcome(c.receipt.outcome).NotApplied():
		a.marks.add(wroteAside)
		operation.ScopeOf(req.Context()).WroteAside(operation.ScopeOf(a))
		if a.hasURLOf(req) {
			a.marks.add(sentWithoutKey)
		}
	}
}

// noteReturned takes in what a layer has returned, if that is the result of a separate call
// that may have applied a write. Only by returning it does the layer say that it was the
// attempt's. If it has dropped the request's context, nothing else tells of that call.
func (a *attempt) noteReturned(resp *http.Response, err error, below *heard) {
	var other standing
	if r := receiptOf(resp); r != nil && r.call != a.x.call {
		other = r.standing
	} else if failed := errorOfACall(err); failed != nil && (below == nil || failed != errorOfACall(below.delivered)) {
		rep := &failed.Report
		other = standing{outcome: rep.Outcome, key: rep.Key, ofWrite: strings.HasPrefix(rep.Request, a.x.call.method+" ")}
	} else {
		return
	}
	mayBeApplied := other.ofWrite && !safety.Outcome(other.outcome).NotApplied()
	if below != nil && !mayBeApplied {
		return
	}
	if below != nil {
		a.witness().Doubt() // the layer has followed the write with another, as after a 401
	}
	if a.marks.has(wroteAside) || mayBeApplied && other.key != a.facts.Key && !a.marks.has(declaredAside) {
		a.marks.add(sentWithoutKey)
	}
}

// asSent returns what is left of the attempt's protection, once a layer may have sent its
// write without the key.
func (a *attempt) asSent(p safety.Protection) safety.Protection {
	if !a.marks.has(sentWithoutKey) {
		return p
	}
	if p.Header != "" {
		a.x.call.op.ForbidLookups() // one would search for a key that the downstream has not seen
	}
	if p.Basis != safety.Method {
		p.Basis = safety.Nothing
	}
	return p
}

// behindAnswer returns what a separate call knows of a write, if resp is that call's last
// answer. The trace shows none of its attempts if a layer has dropped the request's context.
// earlier says that another attempt may have applied the write, in that call or before it.
func (a *attempt) behindAnswer(resp *http.Response) (earlier, inDoubt bool) {
	r := receiptOf(resp)
	if r == nil || !r.ofWrite || safety.Outcome(r.outcome).NotApplied() {
		return false, false
	}
	// An operation that a layer has begun on the attempt's context takes its doubt from this very attempt.
	earlier = r.attempts > 1 || r.result.from != nil && r.result.from.facts.InDoubt && !a.marks.has(declaredAside)
	return earlier, earlier && r.outcome == policy.Unknown
}

// errorOfACall returns the chain's error in err, unless it came through an http.Client.
// A layer uses one of those for a request on the side, and RoundTrip to pass a request on.
func errorOfACall(err error) *policy.Error {
	for ; err != nil; err = errors.Unwrap(err) {
		switch err := err.(type) { //nolint:errorlint // walks the chain itself
		case *url.Error:
			return nil
		case *policy.Error:
			return err
		}
	}
	return nil
}
