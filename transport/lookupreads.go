package transport

import (
	"io"
	"maps"
	"net/http"
	"net/url"
	"strings"

	"github.com/saferetry/saferetry/internal/operation"
	"github.com/saferetry/saferetry/internal/safety"
	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport/internal/classify"
)

// A redirect, or a layer that changes hosts, can part a write from its lookup or from
// the polls of its job. Another key store knows nothing of the write, or has a job of
// its own with the same id.

// pastCaches returns a lookup's read with a header that keeps caches from answering it.
// The first question comes at once, and a cache would keep its "not found".
func pastCaches(read *http.Request) *http.Request {
	if read.Header.Get("Cache-Control") != "" {
		return read
	}
	fresh := *read
	fresh.Header = make(http.Header, len(read.Header)+1)
	maps.Copy(fresh.Header, read.Header)
	fresh.Header.Set("Cache-Control", "no-cache")
	return &fresh
}

// noteFailedRead follows each of a lookup's requests, which may come to nothing now or as its body is read.
func (x *exchange) noteFailedRead(r *result) {
	asker, isCall := x.call.context, x == &x.call.exchange
	if !asker.IsLookup() {
		return
	}
	if r.from != nil {
		x = r.from.x
	}
	read := x.asRead()
	if isCall && !x.call.body.Empty() {
		read.URI = "" // its query is in its body, so no other answer at that URI makes up for it
	}
	switch {
	case !x.call.read:
		asker.WriteRefused()
	case r.resp != nil && (r.status()/100 == 3 || !r.saysNothing()):
		if isCall && r.status()/100 == 2 && r.resp.Body != http.NoBody {
			r.resp.Body = &lookupBody{r.resp.Body, r.stream(), func() { asker.ReadLost(read) }}
		}
	case isCall:
		asker.ReadLost(read)
	default: // another attempt may get the answer
		asker.ReadFailed(read)
	}
}

// lookupBody tells when the answer to a lookup's read breaks off, or ends in an RPC's error.
type lookupBody struct {
	io.ReadCloser
	stream *rpcStream // nil unless an RPC's status is still to come
	lost   func()
}

func (b *lookupBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	if err != nil && err != io.EOF || b.stream.endedAsFailedRead() {
		b.lost()
	}
	return n, err
}

// noteAnsweredRead follows a read that has left for the base, and got a response.
func (x *exchange) noteAnsweredRead(r *result) {
	asker, about, status := x.call.context, x.subject(), r.status()
	if !asker.IsLookup() {
		return
	}
	if flaw := ledAstray(x.req, r); flaw != operation.NoFlaw {
		asker.ReadLedAstray(flaw)
	}
	reached, addressed := x.towardsWrite(asker, about)
	if about != nil && about.hasJob && addressed && !reached { // even its redirect would end the job
		asker.Misdirect()
	}
	leadsToErrorPage := status/100 == 3 && classify.OriginUnreached(r.resp.Header)
	if status/100 == 2 && r.missedOrigin() || leadsToErrorPage { // it would be taken for the write's record
		asker.Misdirect()
	}
	if !r.saysNothing() || status/100 == 3 {
		asker.ReadReached(x.asRead(), hostHeader(x.req))
	}
	if !r.saysNothing() || status/100 == 3 && about != nil && about.hasJob {
		asker.ReadAnswered(x.asRead(), x.hosts().Called, x.contract().Key.Store, reached, addressed)
	}
}

func (x *exchange) asRead() operation.Read {
	return operation.Read{Store: x.storeName(), Tenant: x.tenant(), URI: x.called().URL.RequestURI()}
}

// saysNothing reports whether a response is about the host or the caller, and not about what
// was read. An error format or a classifier may know that where the status does not tell.
// A cached response may be about an earlier time.
func (r *result) saysNothing() bool {
	age := r.resp.Header.Get("Age")
	return age != "" && age != "0" || r.Gaps || r.replaysSearch() || r.isFailedRead()
}

// isFailedRead reports whether a response holds nothing of what was read. One that is
// cached or has gaps may still show that something is there.
func (r *result) isFailedRead() bool {
	if r.Gaps && r.Outcome != policy.Succeeded || r.missedOrigin() {
		return true
	}
	status := r.statusMeant()
	switch status {
	case http.StatusNotModified, http.StatusNotFound, http.StatusGone: // even if a classifier has it retried
		return r.anyContract(func(p *policy.Policy) bool { return classify.Distrusts(&p.Answers, status) })
	case http.StatusRequestTimeout, http.StatusMisdirectedRequest, http.StatusTooEarly, http.StatusTooManyRequests:
		return true
	}
	retried := r.Outcome == policy.Transient || r.isDoubtfulError() && !r.answersPoll() // a poll's may be its job's failure
	return retried && r.stream() == nil || status/100 != 2 && !mayBeRecorded(status)
}

func (r *result) answersPoll() bool {
	if r.from == nil {
		return false
	}
	about := r.from.x.subject()
	return about != nil && about.hasJob
}

// replaysSearch reports whether a search by POST has got the stored answer to an earlier
// search with its key. A GET has no record of its own, so a marker there is the write's.
func (r *result) replaysSearch() bool {
	replayed := func(p *policy.Policy) bool {
		return strings.EqualFold(r.resp.Header.Get(p.Answers.ReplayHeader), "true")
	}
	return r.anyContract(replayed) && !classify.IsRead(r.from.x.call.method)
}

// missedOrigin reports whether a proxy has answered in the origin's place: any proxy that has
// met an error, or one that a stacked chain trusts.
func (r *result) missedOrigin() bool {
	return classify.OriginUnreached(r.resp.Header) || r.anyContract(func(p *policy.Policy) bool { return classify.FromProxy(&p.Proxy, r.resp.Header) })
}

// anyContract reports whether holds is true for one of the stacked chains that the result's
// attempt went through. It is false if there was no attempt.
func (r *result) anyContract(holds func(*policy.Policy) bool) bool {
	return r.from != nil && r.from.x.anyContract(holds)
}

// towardsWrite reports whether a read has reached the key store of a lookup's write, and
// whether it was addressed to that write's host. about may be nil.
func (x *exchange) towardsWrite(asker *operation.Op, about *subject) (reached, addressed bool) {
	store, write, read := asker.AsksAt(), writesHosts(asker, about), x.hosts()
	if of, listed := x.storeOfEndpoint(write.Called, read.Called); listed && store != "" {
		store, _, _ = strings.Cut(store, readdressed)
		return of == store, true
	}
	// A read's route may lack the Key.Store that the write's has.
	reached = x.storeName() == store || read.Sent == write.Sent
	if store == "" { // an earlier process may have used any of the hosts that the caller tries
		tried := asker.Hosts().Tried
		if read.Called == tried {
			return true, true
		}
		reached = x.contract().Key.Store != "" || tried == "" || !strings.Contains(tried, " ") && read.Called == write.Sent
	}
	return reached, read.Called == store || read.Called == write.Called || read.Called == write.Sent
}

// storeOfEndpoint returns the key store of a host that is one of the called host's endpoints.
func (x *exchange) storeOfEndpoint(calledHost, host string) (store string, listed bool) {
	all := x.to.router.endpoints.byAddress.Load()
	if all == nil || host == calledHost {
		return "", false
	}
	called := &http.Request{URL: &url.URL{Scheme: x.req.URL.Scheme, Host: calledHost}}
	set := all.find(called.URL)
	if set == nil {
		return "", false
	}
	set.mu.Lock()
	defer set.mu.Unlock()
	for _, m := range set.group.Members {
		if m.Value.nameIn(called.URL) == host {
			return m.Value.storeFor(called), true
		}
	}
	return "", false
}

func writesHosts(asker *operation.Op, about *subject) safety.Hosts {
	if about != nil {
		return about.sender.hosts()
	}
	return asker.Hosts()
}

// hosts returns the host that the caller gave to the outermost chain before any redirect,
// and the one that the request names here.
func (x *exchange) hosts() safety.Hosts {
	return safety.Hosts{Called: hostHeader(x.called()), Sent: hostHeader(x.req), Rewritten: x.rewritten}
}

// called returns the request that the caller gave to the outermost chain, before any redirect.
func (x *exchange) called() (called *http.Request) {
	for chain := range x.stack {
		called = chain.call.exchange.req
	}
	return firstHop(called)
}

// firstHop returns the request whose redirects have led to req.
func firstHop(req *http.Request) *http.Request {
	for req.Response != nil && req.Response.Request != nil {
		req = req.Response.Request
	}
	return req
}
