// Package asking knows which lookups are running in the process. A read that is made
// with a lookup's context is guarded by that context. This package is for the lookup
// that has dropped it, whose reads look like anybody's.
package asking

import (
	"context"
	"errors"
	"maps"
	"reflect"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
)

// ErrMisled stands in for a finding that may rest on an answer which proves nothing.
var ErrMisled = errors.New("a read without the lookup's context was answered by a fallback, or by a host that need not know the write, " +
	"so the finding is not believed; pass the lookup's context to http.NewRequestWithContext")

// Question is one run of a user's lookup.
type Question struct {
	Context context.Context // the lookup's

	heeded, misled, suspected atomic.Bool
}

var open struct {
	count atomic.Int32
	mu    sync.Mutex
	all   map[*Question]bool
}

type questionKey struct{}

// Put runs a lookup. It returns the lookup's error, or else [ErrMisled] if the
// finding must not be believed.
func Put(ctx context.Context, lookup func(context.Context) error) error {
	q := &Question{Context: ctx}
	open.mu.Lock()
	if open.all == nil {
		open.all = map[*Question]bool{}
	}
	open.all[q] = true
	open.count.Add(1)
	open.mu.Unlock()
	defer func() {
		open.mu.Lock()
		defer open.mu.Unlock()
		delete(open.all, q)
		open.count.Add(-1)
	}()

	err := run(context.WithValue(ctx, questionKey{}, q), lookup)
	if err == nil && (q.misled.Load() || q.suspected.Load() && !q.heeded.Load()) {
		return ErrMisled
	}
	return err
}

// run is the frame that [InLookup] looks for.
func run(ctx context.Context, lookup func(context.Context) error) error { return lookup(ctx) }

var runName = runtime.FuncForPC(reflect.ValueOf(run).Pointer()).Name()

// InLookup reports whether this goroutine is running a lookup. It walks the stack.
func InLookup() bool {
	callers := make([]uintptr, 64)
	n := runtime.Callers(0, callers)
	for ; n == len(callers); n = runtime.Callers(0, callers) {
		callers = make([]uintptr, 4*n)
	}
	for frames := runtime.CallersFrames(callers[:n]); ; {
		if frame, more := frames.Next(); frame.Function == runName || !more {
			return frame.Function == runName
		}
	}
}

// AnyOpen reports whether a lookup is running. It costs one atomic load.
func AnyOpen() bool { return open.count.Load() > 0 }

// Open returns the lookups that are running.
func Open() []*Question {
	open.mu.Lock()
	defer open.mu.Unlock()
	return slices.Collect(maps.Keys(open.all))
}

// Heed reports whether ctx is a lookup's, and notes that the lookup passes it on.
func Heed(ctx context.Context) bool {
	q, ok := ctx.Value(questionKey{}).(*Question)
	if ok {
		q.heeded.Store(true)
	}
	return ok
}

// Mislead notes an answer that proves nothing, to a read without the lookup's context.
// Unless the read was surely some lookup's, it is not held against one that passes
// its context on.
func (q *Question) Mislead(surely bool) {
	if surely {
		q.misled.Store(true)
	}
	q.suspected.Store(true)
}
