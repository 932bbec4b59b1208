package transport

import (
	"context"
	"io"
	"maps"
	"net/http"

	"github.com/saferetry/saferetry/internal/redact"
	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport/internal/deadline"
	"github.com/saferetry/saferetry/transport/internal/replay"
	"github.com/saferetry/saferetry/transport/internal/resume"
)

// resuming stands above the retry step. It lets the body of a read go on after
// a cut, with the attempts that the call has left.
type resuming struct{ next step }

func (s *resuming) enter(x *exchange) handler {
	if !x.call.read || x.call.method == http.MethodHead {
		return s.next.enter(x)
	}
	return s
}

func (s *resuming) roundTrip(x *exchange) *result {
	r := s.next.enter(x).roundTrip(x)
	if r.resp != nil && r.Outcome == policy.Succeeded && x.body.CanCopy() &&
		int(x.call.sends.Load()) < x.to.policy.Retry.MaxAttempts && resume.Applies(r.resp) {
		d := &download{x: x, next: s.next, sendsBelow: r.sendsBelow, earned: true}
		d.body.Replace(r.resp, d, x.call.method == http.MethodGet)
	}
	return r
}

// download is a read whose call has returned, and whose body is still arriving.
type download struct {
	x          *exchange
	next       step
	sendsBelow int16
	earned     bool // the response being read has added to the budget
	body       resume.Body
}

func (d *download) Context() context.Context { return d.x.req.Context() }

// Again retries as if the last attempt had failed before its headers. The time
// spent reading is the caller's, so each try has a total timeout of its own.
func (d *download) Again(ctx context.Context, header http.Header, cause error) *http.Response {
	x := *d.x
	if x.req, x.kept, x.sendsBelow = x.req.WithContext(ctx), nil, d.sendsBelow; header != nil {
		x.req.Header = make(http.Header)
		maps.Copy(x.req.Header, d.x.req.Header)
		maps.Copy(x.req.Header, header)
	}
	x.req.Body = d.x.body.Copy()
	x.req.GetBody = func() (io.ReadCloser, error) { return d.x.body.Copy(), nil }
	x.body = replay.New(x.req, &x.call.clock, nil)
	defer x.body.Release()
	x.entered, x.resumed = x.call.clock.Now(), true
	x.deadline = deadline.After(x.entered, x.timeouts().Total)

	cut := &result{err: redact.Error(cause, x.req.URL), Verdict: verdictOf(policy.Transient, "")}
	x.earn(cut, false)
	if d.earned {
		x.unearn() // its headers were taken for a success
	}
	wait, again := x.plan(cut, int(x.call.sends.Load()))
	if !again {
		return nil
	}
	x.emit(Event{Kind: EventRetry, Outcome: cut.Outcome, Err: cut.err, Duration: wait})
	if x.sleep(wait) != nil || !x.spend() {
		return nil
	}
	r := d.next.enter(&x).roundTrip(&x)
	x.call.latest.Store(nil)
	if d.earned = r.Outcome == policy.Succeeded; r.local {
		x.earn(r, true)
	}
	if r.Outcome != policy.Succeeded && r.Outcome != policy.Permanent { // which may be about Range alone
		r.discard()
		return nil
	}
	return r.resp
}

// Completed gives back the token of the try that reached the end.
func (d *download) Completed() { d.x.earn(&result{local: true}, true) }

// unearn takes back what a success has added to the host's budget.
func (x *exchange) unearn() {
	if rule := &x.to.policy.Retry.Budget; !rule.Disabled {
		x.host.budget.Add(-rule.PerSuccess)
	}
}

// cut reports that the body of the attempt's response has failed.
func (a *attempt) cut(err error) {
	if a.link.send == nil || interruption(a.x.req) != nil {
		return
	}
	a.x.emit(Event{Kind: EventCut, Attempt: int(a.number), Err: redact.Error(err, a.req.URL)})
	if use, host := a.use(), &a.x.host.pool; isTimeout(err) {
		use.Began, use.Stuck = host.Mark(), false
		host.Dead(use)
	}
}
