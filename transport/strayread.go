package transport

import (
	"context"
	"slices"
	"strings"

	"github.com/saferetry/saferetry/internal/asking"
	"github.com/saferetry/saferetry/internal/operation"
)

// A lookup that drops its context, as client.Get does, makes a stray read: one that
// may get a fallback, or reach another key store than the write's. Its finding must
// then not be believed. A stray read is known for sure by its goroutine, which is
// running a lookup. On any other goroutine, a read is suspected if it has no context
// of its own and goes to the write's host.

// checkStray tells the open lookups of a read whose answer could mislead them.
func (x *exchange) checkStray(r *result) {
	if asking.Heed(x.req.Context()) || !x.call.read || x.call.context.IsLookup() || r.resp == nil {
		return
	}
	var misled []*asking.Question
	for _, q := range asking.Open() {
		about, moved := subjectOf(q.Context), false
		if r.from != nil && r.status()/100 != 3 {
			reached, addressed := r.from.x.towardsWrite(operation.From(q.Context), about)
			moved = addressed && !reached
		}
		if r.fellBack || moved || r.leftStore(storeInQuestion(q)) || about.isMissedBy(x) {
			misled = append(misled, q)
		}
	}
	surely := len(misled) > 0 && asking.InLookup()
	for _, q := range misled {
		if surely || x.lacksContext() && x.readsHostOf(q) {
			q.Mislead(surely)
		}
	}
}

func (x *exchange) lacksContext() bool {
	ctx := x.call.exchange.req.Context()
	return ctx == context.Background() || ctx == context.TODO()
}

// storeInQuestion returns the key store of a lookup's write, or "" if that is not known.
func storeInQuestion(q *asking.Question) string {
	store, _, _ := strings.Cut(operation.From(q.Context).AsksAt(), readdressed)
	return store
}

func (x *exchange) readsHostOf(q *asking.Question) bool {
	s := steering{store: storeInQuestion(q)}
	about := subjectOf(q.Context)
	return s.store == x.storeName() || s.namesEndpoints(x.req) || about.isReadBy(x.req) ||
		writesHosts(operation.From(q.Context), about).Called == hostHeader(x.req)
}

// leftStore reports whether a read went to an endpoint to which it would not have
// been sent with the context of a lookup about that key store.
func (r *result) leftStore(store string) bool {
	if r.from == nil {
		return false
	}
	for chain := range r.from.x.stack {
		if t := chain.tour; t != nil && t.left(steering{store: store}) {
			return true
		}
	}
	return false
}

func (t *tour) left(s steering) bool {
	t.set.mu.Lock()
	defer t.set.mu.Unlock()
	elsewhere := func(m *member) bool { return m.Value.storeFor(t.called) != s.store }
	return !t.mayAskAnywhere(s) && slices.ContainsFunc(t.tried, elsewhere)
}

// storeForStray returns the key store that an open lookup asks about, if the read
// could be that lookup's and the store has an endpoint that is up. A read may go
// anywhere, and there it spoils no finding.
func (t *tour) storeForStray(x *exchange, refused []*member) string {
	if !asking.AnyOpen() || len(t.tried) > 0 || !x.lacksContext() {
		return ""
	}
	for _, q := range asking.Open() {
		s := steering{store: storeInQuestion(q)}
		if s.namesEndpoints(t.called) && t.set.group.HasFresh(t.set.now(), t.standing(s, refused)) {
			return s.store
		}
	}
	return ""
}
