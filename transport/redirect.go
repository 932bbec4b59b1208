package transport

import (
	"net/http"

	"github.com/saferetry/saferetry/internal/operation"
	"github.com/saferetry/saferetry/internal/route"
	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport/internal/classify"
)

// enterRedirect continues the hop before. http.Client builds each hop afresh
// from the caller's headers, so the key and the doubt would otherwise be lost.
func (c *call) enterRedirect(req *http.Request) error {
	c.before = receiptOf(req.Response)
	if c.before == nil {
		return c.enterLostRedirect(req)
	}
	if c.read {
		return nil
	}
	if c.op = c.before.op; c.op == nil {
		return c.enterLostRedirect(req)
	}
	return c.op.Follow(route.Host(c.before.request.URL), route.Host(req.URL))
}

// enterLostRedirect continues a hop that left no report, so a write is in doubt.
func (c *call) enterLostRedirect(req *http.Request) error {
	if from := req.Response.Request; !c.read && c.context != nil && c.context.Summary().Wrote && from != nil && from.URL != nil {
		c.op = c.context // it has the record
		return c.op.Follow(route.Host(from.URL), route.Host(req.URL))
	}
	if !c.read {
		c.op = operation.Lost()
		return c.op.Enter(nil)
	}
	for hop := req.Response; hop != nil && !c.declared.read; hop = hop.Request.Response {
		if hop.Request == nil || hop.Request.Method != "" && !classify.IsRead(hop.Request.Method) {
			c.before = &receipt{outcome: policy.Unknown, ofWrite: true, result: &result{}}
			break
		}
	}
	return nil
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

func (c *call) earlierAttempts() int {
	if c.before == nil {
		return 0
	}
	return int(c.before.sends)
}
