package transport

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"net/http"
	"reflect"
	"sync"
	"sync/atomic"

	"github.com/saferetry/saferetry/internal/operation"
	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport/internal/classify"
	"github.com/saferetry/saferetry/transport/internal/replay"
)

// handover is what an attempt knows of the segments further down that have
// continued it. A user's layer may start several, on any goroutine.
type handover struct {
	bodyTaken atomic.Bool

	mu       sync.Mutex
	running  int32
	returned bool
	heard    *heard    // nil until one has returned
	risky    *exchange // the latest that is running, or may have been applied
	applied  *exchange // the latest whose success was taken for the write's

	first     address // of the first write that was passed down
	scattered bool    // another has had a different address
	guessed   bool    // one of them may not have been the attempt's
	copies    int32   // how many have returned
	inDoubt   bool    // one has had an attempt end Unknown, and not at a dial
	unapplied bool    // one has returned an answer or an error that reads as "not applied"
}

// address is where a write goes.
type address struct{ method, host, path, query string }

func (x *exchange) address() address {
	return address{x.method(), hostHeader(x.req), x.req.URL.Path, x.req.URL.RawQuery}
}

// neverHandedOn is the handover of every attempt that returned without being continued.
var neverHandedOn = &handover{returned: true}

// heard is the result from further down.
type heard struct {
	result
	delivered error // its error, as the layers above it got it
	guessed   bool  // its request may not have been the attempt's
	elsewhere bool  // its request had another address than the attempt's

	// These are set as the attempt returns.
	besideDoubt bool // the layer has sent several copies, and one is in flight or in doubt
	alike       bool // every copy is known to be the same request
	unapplied   bool // a copy has returned an answer or an error that reads as "not applied"
}

// copyMark marks an attempt's request, in a field that clients ignore and that
// every copy keeps, so that it is known again however a layer has rewritten it.
const copyMark = "saferetry"

// kinship says whether a request that a layer passes down is the attempt's own.
type kinship uint8

const (
	another   kinship = iota // the layer makes it on the side, as for a token
	lookalike                // it has the same URL, and nothing else to know it by
	builtAnew                // it follows the write to the same URL with the same bytes, and has lost the key
	itsCopy
)

func (a *attempt) kinshipOf(req *http.Request) kinship {
	c, ctx := a.x.call, req.Context()
	if method := cmp.Or(req.Method, http.MethodGet); method != c.method && (classify.IsRead(method) || classify.IsRead(c.method)) {
		return another
	}
	scope, declared, isCopy := operation.ScopeOf(ctx), declarationsOf(ctx), req.Pattern == copyMark
	declaredRead := declared.reads(req, scope, a.x.contract().Key.Header) && declared.promise != declarationsOf(a).promise
	if scope.Op() != operation.From(a) || declaredRead && (!c.read || !isCopy) {
		return another
	}
	header := a.x.contract().Key.Header
	key := a.req.Header.Get(header)
	switch {
	case isCopy, a.sourceOf(req.Body) != nil, key != "" && key == req.Header.Get(header):
		return itsCopy
	case key != "" && req.Header.Get(header) == "" && req.Body != nil && req.Body != http.NoBody:
		if a.isBuiltAnew(req) {
			return builtAnew
		}
		return another // where an API has one URL, only its body and key tell requests apart
	case a.hasURLOf(req):
		return lookalike
	}
	return another
}

func (a *attempt) hasURLOf(req *http.Request) bool {
	return req.URL.Host == a.x.req.URL.Host && req.URL.Path == a.x.req.URL.Path
}

// sourceOf returns the attempt's source if body is the reader that it gave out.
func (a *attempt) sourceOf(body io.ReadCloser) *replay.Source {
	if body != nil && body != http.NoBody && reflect.ValueOf(body).Comparable() && body == a.sent {
		return a.x.body
	}
	return nil
}

// handOn leaves the admission and the verdict to a segment further down, and
// returns its exchange, or nil if the attempt has returned in the meantime.
func (a *attempt) handOn() *exchange {
	a.handover.CompareAndSwap(nil, new(handover))
	h := a.handover.Load()
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.returned {
		return nil
	}
	a.withdraw()
	a.witness().Dismiss()
	h.running++
	x := *a.x
	x.deadline, x.attempt = a.timeToHandOn()
	return &x
}

// isRunning reports whether a segment further down is at work on the attempt.
func (a *attempt) isRunning() bool {
	h := a.handover.Load()
	if h == nil {
		return false
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.running > 0
}

var errSecondWrite = fmt.Errorf("%w: a layer has already sent another request in place of this write; "+
	"mark a layer's own request that changes nothing with transport.AsRead", ErrOperation)

// vet notes whether x is only guessed to be the attempt's write. It refuses x if
// the layer has already sent something else as that write.
func (a *attempt) vet(x *exchange, kin kinship) error {
	if x.call.read {
		return nil
	}
	same, known := x.body.Compare(a.x.body)
	x.guessed = kin == builtAnew || !same && (known || kin == lookalike)
	if kin == builtAnew {
		x.call.op.ForbidLookups() // one would search for a key that the downstream has not seen
	}

	h := a.handover.Load()
	h.mu.Lock()
	defer h.mu.Unlock()
	at := x.address()
	h.first = cmp.Or(h.first, at)
	h.scattered, h.guessed = h.scattered || at != h.first, h.guessed || x.guessed
	if earlier := h.risky; earlier != nil {
		same, known := x.body.Compare(earlier.body)
		otherBody := !same && (known || x.guessed != earlier.guessed)
		if otherBody || x.req.URL.Path != earlier.req.URL.Path && x.req.URL.Host == earlier.req.URL.Host {
			x.call.op.Stray()
			return errSecondWrite
		}
	}
	h.risky = x
	return nil
}

// hear takes the result of a segment further down. If a layer repeats a write, a
// later failure does not hide a success, nor a refusal what was sent.
func (a *attempt) hear(x *exchange, r result, delivered error) {
	h := a.handover.Load()
	h.mu.Lock()
	defer h.mu.Unlock()
	h.running--
	h.copies++
	h.inDoubt = h.inDoubt || r.followsDoubt || r.Outcome == policy.Unknown && !r.failedToDial()
	h.unapplied = h.unapplied || r.status()/100 != 3 && r.looksUnapplied() && !errors.Is(r.err, ErrOperation)
	if h.risky == x && !x.call.op.State().AtRisk() {
		h.risky = nil
	}
	latest := &heard{result: r, delivered: delivered, guessed: x.guessed, elsewhere: !x.call.read && x.address() != a.x.address()}
	if earlier := h.heard; earlier != nil && !earlier.local && (r.local || earlier.Outcome == policy.Succeeded && !x.call.read) {
		latest.result, latest.guessed = earlier.result, earlier.guessed
		latest.err, latest.Stop = r.err, r.Stop
		latest.elsewhere = earlier.elsewhere && r.Outcome != policy.Succeeded
	}
	// Of copies that go to several addresses, one may be for a queue of failures, or a dry run.
	latest.guessed = latest.guessed || latest.elsewhere && h.scattered
	h.heard = latest
}

// mayBeAnother reports whether x, which continues the attempt, is its write only if the
// layer returns the answer. The handover's lock must be held.
func (a *attempt) mayBeAnother(x *exchange) bool {
	return x.guessed || a.handover.Load().scattered && x.address() != a.x.address()
}

// claimSuccess reports whether a success of x can still be taken for the write's. It cannot
// if x may be another request, and a layer has already returned without its answer.
func (x *exchange) claimSuccess() bool {
	outer, _ := x.req.Context().Value(attemptKey{}).(*attempt)
	if outer == nil || outer.x.call != x.call {
		return true
	}
	h := outer.handover.Load()
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.returned && outer.mayBeAnother(x) || !outer.x.claimSuccess() {
		return false
	}
	h.applied = x
	return true
}

// takeBack marks the attempt as returned. It gives what was heard from below,
// and whether a segment is still at work there.
func (a *attempt) takeBack() (below *heard, running bool) {
	if a.handover.CompareAndSwap(nil, neverHandedOn) {
		return nil, false
	}
	h := a.handover.Load()
	h.mu.Lock()
	defer h.mu.Unlock()
	h.returned = true
	if h.running > 0 && h.applied != nil && (h.heard == nil || h.heard.Outcome != policy.Succeeded) && a.mayBeAnother(h.applied) {
		a.x.call.op.LoseTrack() // that success is on record, and has not reached the layer
	}
	if h.heard == nil && h.running > 0 {
		return &heard{}, true
	}
	if h.heard != nil {
		h.heard.besideDoubt, h.heard.alike = h.running > 0 || h.copies > 1 && h.inDoubt, !h.scattered && !h.guessed
		h.heard.unapplied = h.unapplied
	}
	return h.heard, h.running > 0
}
