package transport

import (
	"cmp"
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
		rep := r.report()
		rep.Cause = cmp.Or(err, rep.Cause) // err is from CheckRedirect, the only error that comes with a response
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
	request http.Request
	call    *call
	result  *result

	standing
}

// followed returns the receipt of the write that this GET follows, or else r.
func (r *receipt) followed() *receipt {
	for r.call.followsWrite() {
		r = r.call.before
	}
	return r
}

// standing is how the operation stood as the call ended.
type standing struct {
	outcome   policy.Outcome
	ofWrite   bool // the call is a write, or the GET that follows one
	replayed  bool
	settledBy operation.Settlement
	attempts  int32
	key       string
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
	if r == nil || r.result.resp != resp && resp.Request != &r.request {
		return nil // the context of one call has been used for another
	}
	return r
}

func (r *receipt) write(x *exchange, res *result) {
	r.Context, r.call, r.result = x.req.Context(), x.call, res
	r.request = *x.req.WithContext(r)
	if res.resp != nil && res.resp.Request != nil && res.resp.Request.Header != nil {
		r.request.Header = res.resp.Request.Header // as sent, with the key
	}
}

// brief returns the report without its one costly field.
func (r *receipt) brief() policy.Report {
	res := r.result
	rep := policy.Report{
		Outcome: r.outcome, Key: r.key, Attempts: int(r.attempts), Replayed: r.replayed,
		Status: res.status(), Cause: res.explained(res.err), RetryAfter: res.RetryAfter, Reason: res.Stop, Fallback: res.fellBack,
	}
	res.stream().amend(&rep)
	if rep.Outcome != policy.Unknown {
		rep.SettledBy = policy.Settlement(r.settledBy.String())
	}
	if rep.Outcome == policy.Succeeded && res.err == nil {
		rep.Reason = ""
	}
	return rep
}

func (r *receipt) report() policy.Report {
	rep, of := r.brief(), &r.request
	if write := r.followed(); write != r {
		rep.Reason = write.brief().Reason
		if write.request.URL != nil {
			of = &write.request
		}
	}
	rep.Request = redact.Label(cmp.Or(of.Method, http.MethodGet), of.URL)
	return rep
}

func (r *receipt) deliver() (*http.Response, error) {
	resp := r.result.resp
	if resp == nil {
		return nil, &policy.Error{Report: r.report(), Response: answerOfFailedJob(r.result.err)}
	}
	resp.Request = &r.request
	return resp, nil
}
