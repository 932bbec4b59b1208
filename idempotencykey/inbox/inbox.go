package inbox

import (
	"bytes"
	"context"
	"errors"
	"log/slog"
	"net/http"
	"time"

	"github.com/saferetry/saferetry/idempotencykey"
	"github.com/saferetry/saferetry/internal/inboxstore"
)

// Inbox is middleware that runs a POST or PATCH once for each key. It is safe for
// concurrent use, and may wrap any number of handlers.
type Inbox struct {
	keeper keeper
	scope  func(*http.Request) string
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

// Wrap returns a handler that runs next for the first POST or PATCH with a key,
// and gives its answer to every repeat, marked "Idempotent-Replayed: true". Other
// methods pass through. The status that next writes says what happened:
//
//   - 307, 308, 401, 403, 407, 421, 425, 429, or 409 with Retry-After: nothing, and
//     a repeat may run.
//   - 408, 499, 5xx or a panic: unknown. A shared transaction is rolled back, and a
//     repeat runs. Without one, a repeat gets a 5xx and does not run, and 499 is
//     sent as 500. Clients take 501 and 505 to mean that nothing ran.
//   - Any other 4xx: nothing. A shared transaction is rolled back, and the answer
//     is recorded.
//   - Anything else: it took effect. The answer is recorded, and is held back until
//     a shared transaction has committed.
//
// The request's context does not end when the client leaves, so that the work can
// finish and the client's retry find its answer. next cannot hijack the connection.
func (b *Inbox) Wrap(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method != http.MethodPost && r.Method != http.MethodPatch {
			next.ServeHTTP(w, r)
			return
		}
		key, err := idempotencykey.FromHeader(r.Header)
		switch {
		case err == nil:
			b.serveKeyed(w, r, next, key)
		case !errors.Is(err, idempotencykey.ErrMissing):
			keyInvalid(err).write(w)
		case b.keeper.optionalKey:
			b.serveUnkeyed(w, r, next)
		default:
			keyMissing.write(w)
		}
	})
}

// exchange is one request on its way through the inbox. It is passed by value, so
// that only a first request moves it to the heap, all in one piece.
type exchange struct {
	w     http.ResponseWriter
	r     *http.Request
	next  http.Handler
	key   string // empty if the request has none
	body  []byte
	terms inboxstore.Terms

	// These are the handler's.
	reader   bodyReader
	response recorder
}

type bodyReader struct{ bytes.Reader }

func (*bodyReader) Close() error { return nil }

// holding is the context key for the exchange whose key an inbox has claimed.
type holding struct{ inbox *Inbox }

func (b *Inbox) serveKeyed(w http.ResponseWriter, r *http.Request, next http.Handler, key string) {
	scope := b.scope(r)
	if scope == "" {
		callerUnknown.write(w)
		return
	}
	id := recordID(scope, key)
	if outer, ok := r.Context().Value(holding{b}).(*exchange); ok && outer.terms.ID == id {
		// A route is wrapped as well as its mux, and must not meet its own claim.
		next.ServeHTTP(w, r)
		return
	}
	body, ok := readBody(w, r, b.keeper.maxRequest)
	if !ok {
		return
	}
	sum, err := fingerprint(key, r, body, b.keeper.canonicalJSON)
	if err != nil {
		requestUnreadable.write(w)
		return
	}
	b.serve(exchange{w: w, r: r, next: next, key: key, body: body, terms: b.keeper.terms(id, sum)})
}

// serveUnkeyed claims a key that nobody can repeat, for the sake of the
// transaction that the handler expects.
func (b *Inbox) serveUnkeyed(w http.ResponseWriter, r *http.Request, next http.Handler) {
	if !b.keeper.records.Transactional() || r.Context().Value(holding{b}) != nil {
		next.ServeHTTP(w, r)
		return
	}
	if body, ok := readBody(w, r, b.keeper.maxRequest); ok {
		terms := inboxstore.Terms{ID: recordID("", idempotencykey.New())}
		b.serve(exchange{w: w, r: r, next: next, body: body, terms: terms})
	}
}

func (b *Inbox) serve(x exchange) {
	ctx := x.r.Context()
	run, record, err := b.keeper.claim(ctx, x.key, x.terms)
	switch {
	case err != nil:
		if ctx.Err() == nil {
			b.keeper.log(ctx, slog.LevelError, "inbox: the key could not be claimed", x.key, err)
		}
		storeUnavailable.write(x.w)
	case run != nil:
		b.first(x, run)
	case record.Fingerprint != x.terms.Fingerprint:
		keyReused.write(x.w)
	case record.State == inboxstore.Claimed:
		inProgress.write(x.w)
	default:
		b.replay(&x, record)
	}
}

func (b *Inbox) first(x exchange, run *run) {
	ctx, cancel := b.detach(x.r.Context())
	defer cancel()
	response := &x.response
	response.start(x.w, b.keeper.maxResponse, !b.keeper.records.Transactional() && !run.rerun)

	err := run.do(context.WithValue(ctx, holding{b}, &x), cancel, func(ctx context.Context) (ending, []byte) {
		x.callHandler(ctx, response)
		end := response.end
		if x.key == "" || end == refused || end == failed && response.status < 500 {
			// A replayed 4xx would tell the client that nothing happened.
			return end, nil
		}
		return end, response.answer(b.keeper.unstored).encode()
	})
	// A client would take a 499 for a rejection, though nothing has undone the work.
	misleads := response.status == statusClientClosed && !b.keeper.records.Transactional()
	switch {
	case err == nil && !misleads || response.sent:
		response.finish()
	case err == nil || errors.Is(err, ErrUnknown):
		outcomeUnknown.write(x.w)
	default:
		notRecorded.write(x.w)
	}
}

func (x *exchange) callHandler(ctx context.Context, response *recorder) {
	r := x.r.WithContext(ctx)
	x.reader.Reset(x.body)
	r.Body = &x.reader
	defer func() {
		// The server only removes the files of a form on its own copy of the request.
		if r.MultipartForm != nil && x.r.MultipartForm == nil {
			_ = r.MultipartForm.RemoveAll()
		}
	}()
	x.next.ServeHTTP(response, r)
	if response.status == 0 && ctx.Err() != nil {
		// A handler that gives up in silence has not succeeded.
		outcomeUnknown.write(response)
	}
	response.WriteHeader(http.StatusOK)
}

// detach keeps the values and the deadline of ctx, but not its cancellation.
func (b *Inbox) detach(ctx context.Context) (context.Context, context.CancelFunc) {
	timeout := b.keeper.timeout
	if deadline, ok := ctx.Deadline(); ok {
		timeout = min(timeout, time.Until(deadline))
	}
	return context.WithTimeout(context.WithoutCancel(ctx), timeout)
}

// replay marks an unknown outcome as a replay too: it comes from the record, and
// tells the client that more retries will not change it.
func (b *Inbox) replay(x *exchange, record inboxstore.Record) {
	x.w.Header().Set(replayedHeader, "true")
	if len(record.Answer) == 0 {
		outcomeUnknown.write(x.w)
		return
	}
	stored, err := decodeAnswer(record.Answer)
	if err != nil {
		b.keeper.log(x.r.Context(), slog.LevelError, "inbox: the stored answer is unreadable", x.key, err)
		outcomeUnknown.write(x.w)
		return
	}
	stored.write(x.w)
}

// statusClientClosed is what gateways answer for work that was cancelled.
const statusClientClosed = 499

func endingOf(status int, header http.Header) ending {
	switch status {
	case http.StatusTemporaryRedirect, http.StatusPermanentRedirect: // the next hop brings the same key
		return refused
	case http.StatusUnauthorized, http.StatusForbidden, http.StatusProxyAuthRequired,
		http.StatusMisdirectedRequest, http.StatusTooEarly, http.StatusTooManyRequests:
		return refused
	case http.StatusConflict:
		// An inbox behind this one says "in progress" so. Replayed, it would read as
		// a rejection of work that has since been applied.
		if header.Get("Retry-After") != "" {
			return refused
		}
	case http.StatusRequestTimeout, statusClientClosed:
		return failed
	}
	switch {
	case status >= 500:
		return failed
	case status >= 400:
		return rejected
	}
	return applied
}
