package transport

import (
	"context"
	"net/http"
	"net/url"

	"github.com/saferetry/saferetry/internal/route"
)

// subject is the write that a lookup or a poll asks about. It travels in their
// context, so that their reads go the way that the write went.
type subject struct {
	sender *exchange     // the lowest that is known to have handled the write
	write  *http.Request // as a lookup sees it, or as the caller addressed it for a poll

	hasJob     bool                     // the reads are polls
	redirected bool                     // a redirect led it to another origin, so it had no token
	endpoints  map[*endpointSet]*member // the only ones that a read may go to, for a job that one endpoint has
}

type subjectKey struct{}

func (s *subject) in(ctx context.Context) context.Context {
	return context.WithValue(ctx, subjectKey{}, s)
}

// subjectOf returns the subject of a lookup's or a poll's context, or nil.
func subjectOf(ctx context.Context) *subject {
	s, _ := ctx.Value(subjectKey{}).(*subject)
	return s
}

// subject returns what the exchange's read asks about, or nil.
func (x *exchange) subject() *subject {
	if !x.call.context.IsLookup() {
		return nil
	}
	return subjectOf(x.req.Context())
}

func sameOrigin(a, b *url.URL) bool { return a.Scheme == b.Scheme && route.Host(a) == route.Host(b) }

// isReadBy reports whether req is addressed to the host in the write's URL.
func (s *subject) isReadBy(req *http.Request) bool {
	return s != nil && sameOrigin(req.URL, s.write.URL)
}

// aim returns a read that was built from the write's URL, addressed as the write was
// when it entered the chain at top. That URL may name an endpoint, which has neither
// the downstream's route nor its token, and it cannot hold a Host header.
func (s *subject) aim(read *http.Request, top *segment) *http.Request {
	if !s.isReadBy(read) || s.write == s.sender.call.exchange.req { // a poll needs no aiming
		return read
	}
	like, aimed := s.write, *read
	if called := s.calledAt(top); called != nil {
		like, aimed.URL = called, new(*read.URL)
		aimed.URL.Scheme, aimed.URL.Host = called.URL.Scheme, called.URL.Host
	}
	if host := hostHeader(read); host == route.Host(read.URL) || host == hostHeader(s.write) {
		aimed.Host = like.Host
	}
	return &aimed
}

// calledAt returns the write as it entered the chain at top, if it then went to an endpoint.
func (s *subject) calledAt(top *segment) *http.Request {
	for chain := range s.sender.stack {
		switch {
		case chain.tour == nil:
		case top == chain.call.top:
			return chain.call.exchange.req
		case top.router == chain.to.router:
			return chain.tour.called
		}
	}
	return nil
}

// isMissedBy reports whether a read that was not aimed has gone to the write's
// address without the write's Host header, or without its token.
func (s *subject) isMissedBy(read *exchange) bool {
	if !s.isReadBy(read.req) {
		return false
	}
	lostToken := s.sender.tour != nil && !sameOrigin(read.req.URL, s.sender.tour.called.URL) &&
		s.sender.bound().tokens != nil && read.bound().tokens == nil
	return lostToken || hostHeader(read.req) != hostHeader(s.write)
}

// withholdsToken reports whether a read goes to the origin that the write was redirected to.
func (s *subject) withholdsToken(read *http.Request) bool {
	return s != nil && s.redirected && (s.isReadBy(read) || sameOrigin(read.URL, s.sender.call.exchange.req.URL))
}

// endpointsVisited returns the endpoint that each stacked chain last chose for a write.
func (x *exchange) endpointsVisited() map[*endpointSet]*member {
	visited := map[*endpointSet]*member{}
	for chain := range x.stack {
		if t := chain.tour; t != nil {
			t.set.mu.Lock()
			visited[t.set] = t.tried[len(t.tried)-1]
			t.set.mu.Unlock()
		}
	}
	return visited
}
