package inbox

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/saferetry/saferetry/idempotencykey"
	"github.com/saferetry/saferetry/idempotencykey/inbox/driver"
	"github.com/saferetry/saferetry/idempotencykey/inbox/internal/work"
	"github.com/saferetry/saferetry/internal/keyrecord"
)

// Inbox is middleware that runs a write once for each key. It is safe for
// concurrent use, and may wrap any number of handlers.
type Inbox struct {
	keeper keeper
	scope  func(*http.Request) string

	warnedOfBody atomic.Bool
}

// New returns an inbox that keeps its records in store.
//
// scope returns a lasting name for the authenticated caller, such as an account's
// id (not a token, which may change between retries). Callers never share records,
// so that nobody can fetch another's answer by guessing a key. A request whose
// scope is empty is refused with 401.
func New(store Store, scope func(*http.Request) string, options ...Option) (*Inbox, error) {
	if scope == nil {
		return nil, errors.New("inbox: the scope is nil, want a function that names the authenticated caller")
	}
	k, err := newKeeper(store, options)
	if err != nil {
		return nil, err
	}
	return &Inbox{keeper: k, scope: scope}, nil
}

// Wrap returns a handler that runs next for the first request with a key, and gives
// its answer to every repeat, marked "Idempotent-Replayed: true".
//
// A POST or PATCH must have a key. Reads, PUT, DELETE and CONNECT pass through. Any
// other method, such as MERGE, is guarded if it has a key. See also [WithMethods].
//
// The status that next writes says what happened:
//
//   - 307, 308, 401, 403, 407, 421, 425, 429, or 409 with Retry-After: nothing, and
//     a repeat may run.
//   - 408, 499, 5xx or a panic: unknown. A shared transaction is rolled back, and a
//     repeat runs. Without one, a repeat gets a 5xx and does not run, and 499 is
//     sent as 500. Clients take 501 and 505 to mean that nothing ran.
//   - Any other 4xx: nothing. The answer is recorded, and a shared transaction is
//     rolled back unless next has called [Commit].
//   - Anything else: it took effect. The answer is recorded, and is held back until
//     a shared transaction has committed.
//
// For gRPC, gRPC-Web and Connect, the RPC's own status decides.
//
// The request's context does not end when the client leaves, so that the work can
// finish and the client's retry find its answer. next cannot hijack the connection.
//
// A request with the header Idempotent-Close never reaches next. It asks what became
// of its key, and if the key has not run, the inbox makes sure that it never will.
func (b *Inbox) Wrap(next http.Handler) http.Handler {
	serve := func(w http.ResponseWriter, r *http.Request) error {
		next.ServeHTTP(w, r)
		return nil
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_ = b.Serve(w, r, serve) // it returns only serve's error
	})
}

// Serve is [Inbox.Wrap] for a framework whose handlers return an error. An error
// from next means that the work failed, as a 5xx does. The inbox then drops the status
// and body that it was holding back, and returns the error for the caller to answer.
// The caller must answer even if next has written an answer, or the client gets 200.
// Serve returns nil whenever it has answered the request itself, as it does for an
// error after [Commit].
func (b *Inbox) Serve(w http.ResponseWriter, r *http.Request, next func(http.ResponseWriter, *http.Request) error) error {
	x := exchange{inbox: b, w: w, r: r, next: next}
	if r.Header[keyrecord.CloseHeader] != nil {
		x.closeArrived = time.Now()
	}
	guard := b.keeper.guardOf(r.Method)
	if guard == guardNever {
		return x.pass()
	}
	answered := false
	defer func() {
		if !answered && !isFramedRPC(r.Header) {
			// Middleware in front is left to answer the panic or the error. If it lets the
			// default status through, this tells our client that the 200 is no success.
			if sent, err := idempotencykey.FromHeader(r.Header); err == nil {
				x.key = sent // the client knows this key, and perhaps not the one that WithKey has chosen
			}
			x.mark(keyrecord.Unknown, http.StatusOK)
		}
	}()
	err := x.serveWrite(guard)
	answered = err == nil
	return err
}

func (x *exchange) serveWrite(guard guard) error {
	b := x.inbox
	if b.keeper.keyOf != nil && !x.readBody() {
		return nil
	}
	key, err := x.findKey()
	switch {
	case err == nil:
		x.key = key
		return x.serveKeyed()
	case !errors.Is(err, idempotencykey.ErrMissing):
		x.turnAway(keyInvalid(err))
	case x.closes(), guard == guardAlways && !b.keeper.optionalKey:
		x.turnAway(b.keeper.keyMissing())
	case guard == guardAlways:
		return x.serveUnkeyed()
	default:
		return x.pass()
	}
	return nil
}

// Commit keeps what the handler has written in the shared transaction although its
// answer is a 4xx that is recorded, such as a 402 that names a declined charge. ctx
// is the request's. The commit itself still happens when the handler returns.
//
// A 5xx, a 429 that lets a repeat run, and a message that fails are still rolled back, and
// the inbox logs that. So is a handler that returns an error to [Inbox.Serve]. The inbox
// then answers 500 itself, so that no later answer names what was rolled back.
func Commit(ctx context.Context) {
	if w := work.From(ctx); w != nil {
		w.Keep.Store(true)
	}
}

func (x *exchange) findKey() (string, error) {
	keyOf := x.inbox.keeper.keyOf
	if keyOf == nil {
		return idempotencykey.FromHeader(x.r.Header)
	}
	key := keyOf(shown(x.r, x.body), x.body)
	if key == "" {
		return "", idempotencykey.ErrMissing
	}
	return key, idempotencykey.Check(key)
}

func (x *exchange) serveKeyed() error {
	k := &x.inbox.keeper
	scope := x.inbox.scope(x.unread())
	if scope == "" {
		x.turnAway(callerUnknown)
		return nil
	}
	id := recordID(scope, x.key)
	if outer, ok := x.r.Context().Value(holding{x.inbox}).(*heldKey); ok && outer.id == id && !x.closes() {
		// A route is wrapped as well as its mux, and must not meet its own claim.
		if x.refusedInFront() {
			return nil
		}
		return x.next(x.w, x.unread())
	}
	if !x.readBody() {
		return nil
	}
	if k.compared == nil && bodyIsGone(x.r, x.body) && !x.inbox.warnedOfBody.Swap(true) {
		k.log(x.r.Context(), slog.LevelWarn, "inbox: middleware has read the request's body, so a key that is reused for another "+
			"body gets the first one's answer; put the body back, or read it behind the inbox", x.key, nil)
	}
	sum, err := k.fingerprint(x.key, x.r, x.body)
	if err != nil {
		x.turnAway(requestUnreadable)
		return nil
	}
	terms := k.terms(id, sum)
	if x.closes() {
		x.close(terms)
		return nil
	}
	var kept note
	if k.keepUnknown {
		kept = note{scope: scope, key: x.key, method: x.r.Method, path: pathOf(x.r)}
	}
	return x.serve(terms, kept)
}

// serveUnkeyed claims a key that nobody can repeat, for the sake of the
// transaction that the handler expects.
func (x *exchange) serveUnkeyed() error {
	if !x.inbox.keeper.records.Transactional() || x.r.Context().Value(holding{x.inbox}) != nil {
		if x.refusedInFront() {
			return nil
		}
		return x.pass()
	}
	if !x.readBody() {
		return nil
	}
	terms := x.inbox.keeper.terms(recordID("", idempotencykey.New()), driver.Digest{})
	terms.Retention = 0 // the lease stays, so that a purge spares a claim that the handler has committed
	return x.serve(terms, note{})
}

// refusedInFront reports, and logs, that the client has already been answered with a failure,
// a 307 or a 308. gin goes on with its chain after such an answer, as does middleware that lacks a return.
func (x *exchange) refusedInFront() bool {
	if !hasRefused(x.w) {
		return false
	}
	x.inbox.keeper.log(x.r.Context(), slog.LevelWarn, "inbox: middleware in front has already answered with an error or a redirect, "+
		"so the request did not run; return after such an answer, and under gin call c.Abort", x.key, nil)
	return true
}

func (x *exchange) serve(terms driver.Terms, kept note) error {
	if x.refusedInFront() {
		x.observe(EventNotApplied, nil)
		return nil
	}
	run, record, err := x.inbox.keeper.begin(x.r.Context(), x.key, terms, kept)
	switch {
	case err != nil:
		x.storeFailed("inbox: the key could not be claimed", err)
	case run == nil:
		x.repeat(terms, record)
	default:
		return (&first{exchange: *x, held: heldKey{inbox: x.inbox, id: terms.ID}}).serve(run)
	}
	return nil
}
