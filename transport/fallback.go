package transport

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"

	"github.com/saferetry/saferetry/internal/redact"
	"github.com/saferetry/saferetry/policy"
)

// WithFallback gives the named downstream's reads an answer of your own, such as one
// from a cache, when all else has failed. The name of the default policy is "".
//
// The function gets a copy of the read, and its report. If it returns no response,
// or an error, the caller gets the policy's Fallback, or else the failure. The
// call's report keeps the failure's outcome, and has Fallback set.
//
// A write never gets a fallback. Nor does a read that may decide what became of a
// write: a lookup's, one under an operation in doubt, or a write's redirect.
func WithFallback(downstream string, fallback func(ctx context.Context, read *http.Request, failure policy.Report) (*http.Response, error)) Option {
	return func(c *config) {
		if fallback == nil {
			c.invalid = errors.New("WithFallback: the fallback is nil")
		}
		c.hooks.bind("WithFallback", downstream).fallback = fallback
	}
}

// fallback stands above the total timeout, so that it can follow a call whose time is up.
type fallback struct{ next step }

// inFallback is the context key that marks a fallback's own calls. They get no
// fallback, which might never end.
type inFallback struct{}

func (f *fallback) enter(x *exchange) handler {
	if rule := &x.to.policy.Fallback; !x.call.read || rule.Disabled || rule.Status == 0 && rule.Body == "" && x.bound().fallback == nil {
		return f.next.enter(x)
	}
	return f
}

func (f *fallback) roundTrip(x *exchange) *result {
	r := f.next.enter(x).roundTrip(x)
	if r.Outcome == policy.Succeeded || r.fellBack || !x.mayFallBack(r) {
		return r
	}
	return x.fallBack(r)
}

func (x *exchange) mayFallBack(r *result) bool {
	c := x.call
	// An answer such as 404 is the downstream's own, and a mistake of the caller's should show.
	unanswered := r.Outcome == policy.Transient || r.misconfiguredHost()
	judgesWrite := c.followsWrite() || c.context.IsLookup() || c.context.AnyInDoubt()
	return unanswered && !judgesWrite && interruption(x.req) == nil && !x.nested() && x.req.Context().Value(inFallback{}) == nil
}

func (x *exchange) fallBack(failed *result) *result {
	resp, err := x.askFallback(failed)
	if resp == nil {
		resp = fixedAnswer(&x.to.policy.Fallback, x.call.method)
	}
	if resp == nil {
		x.emit(Event{Kind: EventFallback, Reason: failed.Stop, Err: err})
		return failed
	}
	failed.discard()
	x.call.latest.Store(resp)
	x.emit(Event{Kind: EventFallback, Reason: failed.Stop, Err: err, Status: resp.StatusCode})
	return &result{resp: resp, Verdict: failed.Verdict, err: failed.err, sendsBelow: failed.sendsBelow, health: failed.health, fellBack: true}
}

func (x *exchange) askFallback(failed *result) (*http.Response, error) {
	ask := x.bound().fallback
	if ask == nil {
		return nil, nil
	}
	x.keep(failed) // the fallback may need its connection or its slot
	ctx := context.WithValue(x.req.Context(), inFallback{}, true)
	read := x.req.Clone(ctx)
	read.Body, read.Pattern = http.NoBody, ""
	if read.GetBody != nil {
		if body, err := read.GetBody(); err == nil && body != nil {
			read.Body = body
			defer body.Close()
		}
	}

	var sofar receipt
	x.call.finish(x, failed, &sofar, nil) // a read has no operation to tell
	resp, err := ask(ctx, read, sofar.report())
	if resp != nil && resp.Body == nil {
		resp.Body = http.NoBody
	}
	if err == nil && resp != nil && (resp.StatusCode < 200 || resp.StatusCode > 599) {
		err = fmt.Errorf("the fallback's status is %d, want 200 to 599", resp.StatusCode)
	}
	switch {
	case err != nil:
		(&result{resp: resp}).discard()
		return nil, redact.Error(err, x.req.URL)
	case resp == nil:
		return nil, nil
	}
	own := *resp // the chain sets its Request
	if own.Header == nil {
		own.Header = http.Header{}
	}
	own.Request = nil
	return &own, nil
}

// fixedAnswer returns the policy's own fallback, or nil if it has none.
func fixedAnswer(rule *policy.Fallback, method string) *http.Response {
	if rule.Status == 0 && rule.Body == "" {
		return nil
	}
	status := cmp.Or(rule.Status, http.StatusOK)
	resp := &http.Response{
		StatusCode: status, Status: strconv.Itoa(status) + " " + http.StatusText(status),
		Proto: "HTTP/1.1", ProtoMajor: 1, ProtoMinor: 1,
		Header:        http.Header{"Cache-Control": {"no-store"}}, // a cache above must not outlast the outage
		ContentLength: int64(len(rule.Body)), Body: http.NoBody,
	}
	if rule.ContentType != "" {
		resp.Header.Set("Content-Type", rule.ContentType)
	}
	if rule.Body != "" && method != http.MethodHead {
		resp.Body = io.NopCloser(strings.NewReader(rule.Body))
	}
	return resp
}
