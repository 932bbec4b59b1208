package transport

import (
	"cmp"
	"net/http"

	"github.com/saferetry/saferetry/internal/operation"
	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport/internal/classify"
)

// enterRedirect continues the hop before. http.Client builds each hop afresh
// from the caller's headers, so the key and the doubt would otherwise be lost.
func (c *call) enterRedirect(req *http.Request) {
	c.before = receiptOf(req.Response)
	if c.before != nil && c.before.result.from != nil {
		c.body.Follow(&c.before.result.from.x.call.body)
	}
	switch {
	case c.read && c.before == nil:
		c.followLostHops(req)
		return
	case c.read, c.before != nil && !c.before.ofWrite: // a POST that a route declared a read stays one
		c.read = true
		return
	case c.before != nil && c.before.call.op != nil:
		c.op = c.before.call.op
	case c.context != nil && c.context.Used():
		c.op = c.context // the hop before left no report, but the operation has the record
	default:
		c.op = operation.Lost(c.leavesKeyStore(req))
	}
	c.op.Enter()
}

// doubtOperationOfHop follows a hop for which a wrapper has begun a new operation. That one
// has seen no write, so it would report a success whatever became of the first hop's.
func (c *call) doubtOperationOfHop() {
	if c.before == nil || c.context == nil || !c.receipt.ofWrite || c.receipt.outcome == policy.Succeeded {
		return
	}
	if c.context != c.before.call.context && c.context != c.op && !c.context.Used() {
		c.context.LoseTrack()
	}
}

// withoutStaleRedirect detaches a write from the redirect of a read with another method.
// No redirect turns a read into a write, so the caller has cloned that read's request.
func withoutStaleRedirect(req *http.Request) *http.Request {
	before := receiptOf(req.Response)
	if before == nil || !before.call.read || before.call.method == req.Method || classify.IsRead(cmp.Or(req.Method, http.MethodGet)) {
		return req
	}
	req = req.WithContext(req.Context())
	req.Response = nil
	return req
}

// leavesKeyStore reports whether a redirect leads to a host with other keys.
func (c *call) leavesKeyStore(req *http.Request) bool {
	from := req.Response.Request
	return c.exchange.contract().Key.Store == "" && from != nil && from.URL != nil && hostHeader(from) != hostHeader(req)
}

// followLostHops puts a GET in doubt if a write may be among the hops before it.
func (c *call) followLostHops(req *http.Request) {
	for hop := req.Response; hop != nil && !c.declared.reads(req, operation.ScopeOf(req.Context()), ""); hop = hop.Request.Response {
		if hop.Request == nil || hop.Request.Method != "" && !classify.IsRead(hop.Request.Method) {
			c.before = &receipt{standing: standing{outcome: policy.Unknown, ofWrite: true}, call: &call{}, result: &result{}}
			break
		}
	}
}

// answerToWrite returns the response that speaks of the write. That is resp,
// unless the base has followed a redirect by itself, and turned it into a GET.
func answerToWrite(resp *http.Response, write *http.Request) *http.Response {
	for resp.Request != nil && classify.IsRead(resp.Request.Method) && resp.Request.Response != nil && resp.Request.Response != write.Response {
		resp = resp.Request.Response
	}
	return resp
}

// followsWrite reports whether this is the GET after a write's 301, 302 or 303,
// which does not change that write's outcome.
func (c *call) followsWrite() bool {
	return c.read && c.before != nil && c.before.ofWrite
}

// earlierAttempts counts those of the hops before this one.
func (c *call) earlierAttempts() (n int) {
	for hop := c.before; hop != nil; hop = hop.call.before {
		n += int(hop.call.sends.Load())
	}
	return n
}
