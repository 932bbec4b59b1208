package transport

import (
	"cmp"
	"context"
	"io"
	"net/http"
	"reflect"

	"github.com/saferetry/saferetry/internal/replay"
)

// liveAttempt returns the attempt whose RoundTrip ctx is being used within, or nil.
func liveAttempt(ctx context.Context) *attempt {
	a, _ := ctx.Value(attemptKey{}).(*attempt)
	if a == nil {
		return nil
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.returned {
		return nil
	}
	return a
}

// isFor reports whether req is this attempt's request, perhaps rewritten by a
// layer, and not another that the layer makes on the side.
func (a *attempt) isFor(req *http.Request) bool {
	method := cmp.Or(req.Method, http.MethodGet)
	if method != a.x.call.method {
		return false
	}
	header := a.x.contract().Key.Header
	key := a.req.Header.Get(header)
	return method == http.MethodGet || method == http.MethodHead ||
		req.URL.Path == a.x.req.URL.Path ||
		a.sourceOf(req.Body) != nil ||
		key != "" && key == req.Header.Get(header)
}

// sourceOf returns the attempt's source if body is the reader that it gave out.
func (a *attempt) sourceOf(body io.ReadCloser) *replay.Source {
	if body != nil && body != http.NoBody && reflect.ValueOf(body).Comparable() && body == a.sent {
		return a.x.body
	}
	return nil
}

// handOn leaves the admission and the verdict to a segment further down, unless
// the attempt has returned in the meantime.
func (a *attempt) handOn() bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.returned {
		return false
	}
	a.withdraw()
	a.witness.Dismiss()
	a.below = &heard{} // Unknown, until the segment says more
	return true
}

func (a *attempt) heard(r result, delivered error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.below = &heard{result: r, delivered: delivered}
}

// takeBack marks the attempt as returned, and gives what was heard from below.
func (a *attempt) takeBack() *heard {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.returned = true
	return a.below
}
