package inbox

import (
	"bytes"
	"io"
	"log/slog"
	"net/http"
	"time"

	"github.com/saferetry/saferetry/idempotencykey/inbox/driver"
	"github.com/saferetry/saferetry/internal/keyrecord"
)

// exchange is one request on its way through the inbox. It stays on the stack, and
// only a first request copies it to the heap.
type exchange struct {
	inbox *Inbox
	w     http.ResponseWriter
	r     *http.Request
	next  func(http.ResponseWriter, *http.Request) error

	key          string // empty if the request has none
	body         []byte
	bodyRead     bool
	closeArrived time.Time // zero unless the request is a close
}

func (x *exchange) closes() bool { return !x.closeArrived.IsZero() }

// readBody reads the whole body, or answers the request and reports false. It comes
// before the claim, so that a slow or cut upload holds no key and no lock.
func (x *exchange) readBody() bool {
	if !x.bodyRead {
		var refusal *problem
		if x.body, refusal = readBody(x.w, x.r, x.inbox.keeper.maxRequest); refusal != nil {
			x.turnAway(*refusal)
			return false
		}
		x.bodyRead = true
	}
	return true
}

// unread returns the request with its body as it arrived.
func (x *exchange) unread() *http.Request {
	if !x.bodyRead {
		return x.r
	}
	r := x.r.WithContext(x.r.Context())
	r.Body = io.NopCloser(bytes.NewReader(x.body))
	return r
}

// repeat answers a request whose key has a record.
func (x *exchange) repeat(terms driver.Terms, record driver.Record) {
	switch {
	case record.Fingerprint != terms.Fingerprint:
		x.turnAway(keyReused)
	case record.State == driver.Claimed:
		x.turnAway(inProgress)
	case record.State == driver.Settled:
		x.replay(record, keyrecord.Stored)
	default:
		x.replay(record, keyrecord.Unknown)
	}
}

// replay marks an unknown outcome as a replay too: it comes from the record, and
// tells the client that more retries will not change it.
func (x *exchange) replay(record driver.Record, state keyrecord.State) {
	header := x.w.Header()
	values := &[2]string{"true"} // of two headers, in one allocation
	header[replayedHeader] = values[:1:1]
	if len(record.Answer) == 0 || state == keyrecord.Unknown && x.closes() {
		x.turnAway(recordUnknown)
		return
	}
	stored, err := decodeAnswer(record.Answer)
	if err != nil {
		x.inbox.keeper.log(x.r.Context(), slog.LevelError, "inbox: the stored answer is unreadable", x.key, err)
		x.turnAway(recordUnknown)
		return
	}
	kind := EventReplayed
	if since, closed := stored.since(noteClosedSince); closed {
		state, kind = keyrecord.Closed, EventClosed
		values[1] = keyrecord.FormatMemory(time.Since(since))
	} else if state == keyrecord.Unknown {
		kind = EventUnknown
	} else if since, noted := stored.since(noteMemorySince); noted {
		values[1] = keyrecord.FormatMemory(time.Since(since))
	} else if x.closes() || stored.status < 300 && len(stored.body) > 0 {
		// An earlier release or a person has stored it, or its body may hold a rejection, as GraphQL's does.
		values[1] = keyrecord.FormatMemory(time.Since(x.inbox.keeper.memoryStart(x.r.Context())))
	}
	if values[1] != "" {
		header[keyrecord.MemoryHeader] = values[1:]
	}
	x.mark(state, stored.status)
	stored.withoutNotes().writeFor(x.w, x.r)
	x.observe(kind, nil)
}

func (x *exchange) mark(state keyrecord.State, status int) {
	if x.key != "" {
		x.w.Header()[keyrecord.Header] = []string{keyrecord.Format(state, status, x.key)}
	}
}

// turnAway gives one of the inbox's own answers to a request that has not run.
func (x *exchange) turnAway(p problem) {
	if p.state != "" {
		x.mark(p.state, p.Status)
	}
	p.write(x.w)
	x.observe(p.kind, nil)
}

func (x *exchange) storeFailed(message string, err error) {
	if ctx := x.r.Context(); ctx.Err() == nil {
		x.inbox.keeper.log(ctx, slog.LevelError, message, x.key, err)
	}
	storeUnavailable.write(x.w)
	x.observe(EventStoreFailed, err)
}

func (x *exchange) observe(kind EventKind, err error) {
	x.inbox.keeper.observe(x.r.Context(), Event{Kind: kind, Key: x.key, Err: err})
}
