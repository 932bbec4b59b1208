package transport

import (
	"context"
	"errors"
	"net/http"
	"net/url"

	"github.com/saferetry/saferetry/internal/operation"
	"github.com/saferetry/saferetry/internal/redact"
	"github.com/saferetry/saferetry/policy"
)

// ReportOf returns the report of a call, given what [http.Client.Do] or
// RoundTrip returned. For a write under a [policy.Operation] it is the
// operation's report as the call ended.
//
// A report can be lost on the way, as when [http.Client.Timeout] replaces our
// error. The outcome is then Unknown, unless the call got a 2xx without a
// redirect. An operation's own report is never lost.
func ReportOf(resp *http.Response, err error) policy.Report {
	if failed, ok := errors.AsType[*policy.Error](err); ok && resp == nil && speaksFor(failed, err) {
		return failed.Report
	}
	if r := receiptOf(resp); r != nil {
		rep := r.labelled()
		rep.Cause = err // from CheckRedirect, the only error that comes with a response
		return rep
	}

	rep := policy.Report{Cause: err}
	if resp != nil {
		rep.Status = resp.StatusCode
		redirected := resp.Request != nil && resp.Request.Response != nil
		if err == nil && resp.StatusCode/100 == 2 && !redirected {
			rep.Outcome = policy.Succeeded
		}
	}
	return rep
}

// speaksFor reports whether failed is the error of the call that returned err.
// Behind a second client it may be that of another request, such as for a token.
func speaksFor(failed *policy.Error, err error) bool {
	clients := 0
	for inner := err; inner != nil && inner != error(failed); inner = errors.Unwrap(inner) { //nolint:errorlint // walks the chain itself
		if _, ok := inner.(*url.Error); ok { //nolint:errorlint // as above
			clients++
		}
	}
	return clients <= 1 && policy.OutcomeOf(err) == failed.Report.Outcome
}

// receipt carries a report to the caller, as the context of the response's
// Request: that is the one place that http.Client passes on untouched.
type receipt struct {
	context.Context
	request  http.Request
	report   policy.Report
	response *http.Response

	// For the next hop of a redirect.
	op      *operation.Op
	ofWrite bool
	sends   int
	method  string
	url     *url.URL
}

type receiptKey struct{}

func (r *receipt) Value(key any) any {
	if key == (receiptKey{}) {
		return r
	}
	return r.Context.Value(key)
}

func receiptOf(resp *http.Response) *receipt {
	if resp == nil || resp.Request == nil {
		return nil
	}
	r, _ := resp.Request.Context().Value(receiptKey{}).(*receipt)
	if r == nil || r.response != resp && resp.Request != &r.request {
		return nil // the context of one call has been used for another
	}
	return r
}

func (r *receipt) write(x *exchange, res *result, rep policy.Report) {
	c := x.call
	r.Context, r.report, r.response = x.req.Context(), rep, res.resp
	r.op, r.ofWrite, r.sends = c.op, !c.read, c.earlierAttempts()+int(c.sends.Load())
	r.method, r.url = c.method, x.req.URL
	if c.followsWrite() {
		r.ofWrite = true
		if c.before.url != nil {
			r.method, r.url = c.before.method, c.before.url
		}
	}
	r.request = *x.req.WithContext(r)
	if res.resp != nil && res.resp.Request != nil && res.resp.Request.Header != nil {
		r.request.Header = res.resp.Request.Header // as sent, with the key
	}
}

// labelled fills in the one field that a call which nobody asks about can save.
func (r *receipt) labelled() policy.Report {
	rep := r.report
	rep.Request = redact.Label(r.method, r.url)
	return rep
}

func (r *receipt) deliver(res *result) (*http.Response, error) {
	if res.resp == nil {
		return nil, &policy.Error{Report: r.labelled()}
	}
	res.resp.Request = &r.request
	return res.resp, nil
}
