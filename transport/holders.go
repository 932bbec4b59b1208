package transport

import (
	"context"
	"sync"
	"sync/atomic"
)

// holders records which attempts hold something scarce, such as a slot or a
// breaker's probe, until they are answered. A request that a layer makes for
// such an attempt, to fetch a token for example, shares what the attempt holds.
// If it competed, each would wait for the other.
type holders[T any] struct {
	some atomic.Bool // false spares a request the search
	mu   sync.Mutex
	held map[*exchange]T
}

func (h *holders[T]) add(x *exchange, what T) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.held == nil {
		h.held = map[*exchange]T{}
	}
	h.held[x] = what
	h.some.Store(true)
}

func (h *holders[T]) remove(x *exchange) {
	h.mu.Lock()
	defer h.mu.Unlock()
	delete(h.held, x)
	h.some.Store(len(h.held) > 0)
}

// around returns what is held by an attempt for which x is made.
func (h *holders[T]) around(x *exchange) (what T, ok bool) {
	if !h.some.Load() {
		return what, false
	}
	for a := enclosing(x.req.Context()); a != nil && !ok; a = enclosing(a.Context) {
		h.mu.Lock()
		what, ok = h.held[a.x]
		h.mu.Unlock()
	}
	return what, ok
}

// nested reports whether a layer makes x for an attempt of another call, whose
// attempt timeout is running.
func (x *exchange) nested() bool {
	for a := enclosing(x.req.Context()); a != nil; a = enclosing(a.Context) {
		if a.x.call != x.call {
			return a.ctx.Err() == nil
		}
	}
	return false
}

func enclosing(ctx context.Context) *attempt {
	a, _ := ctx.Value(attemptKey{}).(*attempt)
	return a
}
