package transport

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/saferetry/saferetry/internal/route"
	"github.com/saferetry/saferetry/internal/safety"
	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport/internal/classify"
	"github.com/saferetry/saferetry/transport/internal/job"
	"github.com/saferetry/saferetry/transport/internal/peek"
)

const (
	maxFailedPolls = 5 // in a row
	maxPollBytes   = 16 << 20

	// jobsOwnWord is the settling time for a poll, which speaks of this very job.
	jobsOwnWord = time.Nanosecond
)

var (
	pollBackoff = policy.Exponential(100*time.Millisecond, 5*time.Second)

	errOtherHost = errors.New("the job is at another host, which must not get the write's credentials")
	errLongPoll  = fmt.Errorf("the poll's answer is longer than %d MiB; follow such a job yourself", maxPollBytes>>20)
	errNoJob     = errors.New("the 202 names no job in Operation-Location or Location")
)

// jobFailed is the error of a write whose job has failed.
type jobFailed struct{ answer *http.Response }

func (*jobFailed) Error() string { return "its job failed" }

func answerOfFailedJob(err error) *http.Response {
	if failed, ok := errors.AsType[*jobFailed](err); ok {
		return failed.answer
	}
	return nil
}

// poller follows the job behind one 202.
type poller struct {
	x       *exchange
	monitor job.Monitor
	sent    *attempt
	at      jobPlace

	// onlyJob says that the failure of this job is the write's. No other attempt can have
	// begun a job of its own, and the answer has not said that a part is done already.
	onlyJob     bool
	failedAlone bool // the job has failed, and that does not settle the write
	ended       bool // the job is over, so further polls would tell no more
	failures    int  // polls in a row that got no answer about the job
}

// jobPlace is where a poll goes.
type jobPlace struct {
	*url.URL // with the caller's host

	// local says that only the endpoint which accepted the write may be asked. Another
	// may have a job of its own with the same id.
	local bool
}

// followJob polls until the job behind a 202 ends. If it is not seen to, the write
// stays in doubt and the caller gets the 202.
func (x *exchange) followJob(accepted *result) *result {
	accepted.Stop = policy.ReasonAccepted
	sent := accepted.from
	if accepted.resp == nil || sent == nil || !x.canLookUp(accepted) {
		return accepted
	}
	hasResource := accepted.status() != http.StatusAccepted // a 200 or 201, whose resource may outlive a failed job
	p := &poller{x: x, sent: sent, monitor: job.MonitorOf(accepted.resp.Header), onlyJob: !hasResource && sent.hasOnlyJob(accepted)}
	var err error
	if p.at, err = p.resolve(jobPlace{URL: x.call.exchange.req.URL, local: true}, p.monitor.Location); err != nil {
		x.emitLookup(policy.Undecided, err, 0)
		return accepted
	}
	if kept := x.keep(accepted); !p.wait(1, lookupReply{resp: accepted.resp}.retryAfter()-kept) {
		return accepted
	}

	switch finding, answer := x.inquire(accepted, inquiry{ask: p.poll, pause: p.pause, settle: jobsOwnWord, polls: true}); finding {
	case safety.Applied:
		if hasResource {
			answer, accepted.resp = accepted.resp, answer // the caller gets the resource, and the poll is closed
		}
		return x.applied(accepted, answer)
	case safety.Failed:
		body, _ := peek.Ahead(answer, time.Second).Start()
		_ = answer.Body.Close()
		answer.Body = io.NopCloser(bytes.NewReader(body))
		return accepted.overruled(verdictOf(policy.Permanent, policy.ReasonPermanent), &jobFailed{answer})
	}
	if p.failedAlone {
		accepted.addRemark("a job has failed, but its resource may remain, or another attempt may have had a job of its own")
	}
	return accepted
}

// hasOnlyJob reports whether no earlier attempt can have begun another job than the one in this 202.
func (a *attempt) hasOnlyJob(accepted *result) bool {
	forgotten := classify.OutlivesMemory(a.facts, accepted.resp.Header, (*details)(a)) // an earlier job's record may be lost
	freed := a.x.call.op.KeyReused()                                                   // the key was another request's, whose record is gone
	return a.sharesJob() && !forgotten && !freed || !a.facts.InDoubt && !a.wasRepeated()
}

// sharesJob reports whether the key gives the write's other attempts the same job as this
// one. A key that is kept only on success is free for another once that job has failed.
func (a *attempt) sharesJob() bool {
	state := a.x.call.op.State()
	under, _ := state.Under()
	kept := under.Basis == safety.Key || under.Basis == safety.Method && !a.x.forgetsFailures()
	return a.facts.Keyed && !state.KeyIsLate() && kept
}

// resolve returns the place of a location that the downstream has named. Polls pass
// the whole chain, so they are addressed as the caller addressed the write.
func (p *poller) resolve(base jobPlace, location string) (jobPlace, error) {
	named, err := url.Parse(location)
	if err != nil || location == "" {
		return jobPlace{}, errNoJob
	}
	called, sent := p.x.call.exchange.req, p.sent.x.req
	to := jobPlace{URL: base.ResolveReference(named), local: base.local}
	host := route.Host(to.URL)
	if host != route.Host(called.URL) && !(*details)(p.sent).OnSite(location) {
		return jobPlace{}, errOtherHost
	}
	if named.Host != "" { // the job is everybody's only if the endpoint has chosen a name that is not its own
		to.local = host == route.Host(sent.URL) || host == hostHeader(sent)
	}
	to.Scheme, to.Host, to.User = called.URL.Scheme, called.URL.Host, called.URL.User
	return to, nil
}

// poll asks the monitor once. An error is the poll's, and says nothing of the job.
func (p *poller) poll(ctx context.Context) lookupReply {
	monitor := p.monitor
	resp, err := p.get(ctx, p.at)
	if err == nil && resp.StatusCode == http.StatusSeeOther {
		// The job has ended, and this leads to its result.
		_ = resp.Body.Close()
		monitor.IsResult = true
		var result jobPlace
		if result, err = p.resolve(p.at, resp.Header.Get("Location")); err == nil {
			resp, err = p.get(ctx, result)
		}
	}
	if err != nil {
		return lookupReply{err: err}
	}
	if resp.StatusCode/100 != 2 {
		return lookupReply{resp: resp, err: fmt.Errorf("the poll got status %d", resp.StatusCode)}
	}

	body, whole, err := p.read(resp, peek.Limit)
	if err == nil && !whole && monitor.NeedsAll(body) {
		if body, whole, err = p.read(resp, maxPollBytes); err == nil && !whole {
			p.ended, err = true, errLongPoll
		}
	}
	if err != nil {
		return lookupReply{resp: resp, err: err}
	}
	write := p.x.call.exchange.req.URL
	finding, ended := monitor.Read(job.Answer{
		Status: resp.StatusCode, Body: body, Whole: whole,
		ContentType: resp.Header.Get("Content-Type"), AsyncResult: resp.Header.Get("Asyncresult"),
		Path: p.at.Path, WriteMethod: p.x.call.method, WritePath: write.Path, WriteQuery: write.RawQuery,
		IsError: isError(resp), OutOfTime: func() bool { return len(body) > peek.Limit && (ctx.Err() != nil || p.x.timeLeft() <= 0) },
	})
	if finding == policy.Failed && (!p.onlyJob || !p.sent.sharesJob() && p.x.call.op.Repeated()) {
		finding, p.failedAlone = policy.Undecided, true
	}
	p.ended = ended
	if moved := resp.Header.Get("Location"); resp.StatusCode == http.StatusAccepted && !monitor.HasStatus && moved != "" {
		if to, err := p.resolve(p.at, moved); err == nil {
			p.at = to
		}
	}
	return lookupReply{finding: finding, resp: resp}
}

// isError reports whether a classifier or an error format has found an error in a poll's 2xx.
func isError(poll *http.Response) bool {
	r := receiptOf(poll)
	return r != nil && (safety.Outcome(r.outcome).NotApplied() || r.result.isDoubtfulError())
}

// read returns the start of a poll's answer, and whether that is all of it.
func (p *poller) read(resp *http.Response, limit int) (body []byte, whole bool, err error) {
	body, whole = peek.UpTo(resp, p.x.timeLeft(), limit).Start()
	if !whole && len(body) < limit {
		return nil, false, errors.New("the poll's answer broke off")
	}
	body, whole = decoded(resp.Header, body, whole, limit)
	return body, whole, nil
}

// get sends a GET with those of the write's headers that are not about the write.
func (p *poller) get(ctx context.Context, to jobPlace) (*http.Response, error) {
	called, keyHeader := p.x.call.exchange.req, p.x.contract().Key.Header
	req := &http.Request{Method: http.MethodGet, URL: to.URL, Host: called.Host, Header: http.Header{}}
	for name, values := range called.Header.Clone() {
		switch canonical := http.CanonicalHeaderKey(name); {
		case strings.HasPrefix(canonical, "Content-"), strings.HasPrefix(canonical, "If-"):
		case canonical == keyHeader, canonical == "Expect", canonical == "Accept-Encoding":
		case canonical == "X-Http-Method-Override", canonical == "X-Http-Method", canonical == "X-Method-Override": // the poll would be a write
		default:
			req.Header[name] = values
		}
	}
	about := &subject{sender: p.sent.x, write: called, hasJob: true, redirected: p.x.redirectedAway()}
	if to.local {
		about.endpoints = p.sent.x.endpointsVisited()
	}
	return p.x.call.top.RoundTrip(req.WithContext(about.in(ctx)))
}

func (p *poller) pause(_ time.Duration, polls int, last lookupReply) bool {
	if p.failures++; last.err == nil {
		p.failures = 0
	}
	return !p.ended && p.failures < maxFailedPolls && p.wait(polls+1, last.retryAfter())
}

// wait waits before a poll, and reports whether there is time for one.
func (p *poller) wait(poll int, asked time.Duration) bool {
	x := p.x
	wait, short := policy.Retries{Backoff: pollBackoff, MaxRetryAfter: x.to.policy.Retry.MaxRetryAfter}.Wait(poll, asked)
	return short && wait < x.timeLeft() && x.sleep(wait) == nil
}
