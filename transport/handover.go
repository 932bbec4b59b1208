package transport

import (
	"cmp"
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
	below    *heard // nil if none has
}

// heard is the result from further down, and its error as delivered.
type heard struct {
	result
	delivered error
}

// copyMark marks an attempt's request, in a field that clients ignore and that
// every copy keeps, so that it is known again however a layer has rewritten it.
const copyMark = "saferetry"

// isFor reports whether req is this attempt's request, perhaps rewritten by a
// layer, and not another that the layer makes on the side.
func (a *attempt) isFor(req *http.Request) bool {
	c, ctx := a.x.call, req.Context()
	if method := cmp.Or(req.Method, http.MethodGet); method != c.method && (classify.IsRead(method) || classify.IsRead(c.method)) {
		return false
	}
	declared, isCopy := declarationsOf(ctx), req.Pattern == copyMark
	if operation.From(ctx) != operation.From(a) || declared.read && declared != declarationsOf(a) && (!c.read || !isCopy) {
		return false
	}
	header := a.x.contract().Key.Header
	key := a.req.Header.Get(header)
	if isCopy || a.sourceOf(req.Body) != nil || key != "" && key == req.Header.Get(header) {
		return true
	}
	// Where an API has one URL, a request that lacks both body and key is another.
	another := key != "" && req.Header.Get(header) == "" && req.Body != nil && req.Body != http.NoBody
	return req.URL.Host == a.x.req.URL.Host && req.URL.Path == a.x.req.URL.Path && !another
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
	h := &a.handover
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.returned {
		return nil
	}
	a.withdraw()
	a.witness.Dismiss()
	h.running++
	x := *a.x
	x.deadline, x.amongLayers = a.deadline, a.amongLayers
	return &x
}

// hear takes the result of a segment further down. If a layer repeats the
// request, a later failure does not hide a success, nor a refusal what was sent.
func (h *handover) hear(r result, delivered error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.running--
	if earlier := h.below; earlier != nil && !earlier.local && (r.local || earlier.Outcome == policy.Succeeded) {
		kept := earlier.result
		kept.err, kept.Stop = r.err, r.Stop
		r = kept
	}
	h.below = &heard{result: r, delivered: delivered}
}

// takeBack marks the attempt as returned. It gives what was heard from below,
// and whether a segment is still at work there.
func (h *handover) takeBack() (below *heard, running bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.returned = true
	if h.below == nil && h.running > 0 {
		return &heard{}, true
	}
	return h.below, h.running > 0
}
