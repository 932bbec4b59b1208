package operation

import (
	"github.com/saferetry/saferetry/idempotencykey"
	"github.com/saferetry/saferetry/internal/safety"
)

// Do may be given a context whose operation already has its write. The function
// then either repeats that write, or does something else, and only running it
// shows which. So it runs as a follower: an operation of its own, which joins the
// one that it follows if the function makes that write again.

// nextFollower returns the operation in which Do runs a function on op's context.
func (op *Op) nextFollower(outer *Scope) *Op {
	for op.Used() {
		op.mu.Lock()
		next := op.decl.follower
		op.mu.Unlock()
		if next == nil || !next.worthKeeping() {
			next = op.newFollower(outer)
		}
		op = next
	}
	return op
}

// worthKeeping reports whether a follower knows something that the next Do needs.
func (op *Op) worthKeeping() bool {
	op.mu.Lock()
	defer op.mu.Unlock()
	return op.decl.joined == nil && (op.used() || len(op.decl.runs.doubts) > 0 || op.decl.runs.running > 0)
}

func (op *Op) newFollower(outer *Scope) *Op {
	next := declare(outer, "")
	d := next.decl
	op.mu.Lock()
	defer op.mu.Unlock()
	outcome := op.summary(op.decl.last, op.calls).Outcome
	unfinished := op.decl.write != nil && (outcome == safety.Unknown || outcome == safety.Transient || op.decl.runs.failed)
	d.follows, d.lends, d.resumed = op, unfinished, op.decl.resumed
	if op.key != "" {
		// After a restart, the same work must come by the same key.
		next.key, next.madeKey = idempotencykey.Derive("after", op.key), op.madeKey
	}
	op.decl.follower = next
	return next
}

// lendsKey reports whether a follower's function gets the key of the operation
// that it follows. It does if that one is unfinished, as this may be its repeat.
func (op *Op) lendsKey() bool {
	if !op.decl.lends {
		return false
	}
	op.mu.Lock()
	defer op.mu.Unlock()
	return op.decl.write == nil
}

// ownerOf returns the operation that a write on op's context belongs to.
func (op *Op) ownerOf(w *Write) *Op {
	if op.decl.follows == nil || op.Used() {
		return op
	}
	keyRead := op.decl.keyReads.Load() > 0
	for earlier := op.decl.follows; earlier != nil; earlier = earlier.decl.follows {
		earlier.mu.Lock()
		was, busy := earlier.decl.write, earlier.busy()
		earlier.mu.Unlock()
		lent := op.decl.lends && earlier == op.decl.follows
		// A repeat may differ in its query or body, as by a timestamp. It is then
		// refused, which is better than sending it under a new key.
		alike := was != nil && was.Method == w.Method && was.Path == w.Path
		if lent && keyRead || alike && (busy || lent) {
			op.mu.Lock()
			defer op.mu.Unlock()
			op.decl.joined = earlier
			return earlier
		}
	}
	return op
}

// speaker returns the operation whose record speaks for op.
func (op *Op) speaker() *Op {
	if op.decl == nil || op.decl.follows == nil {
		return op
	}
	op.mu.Lock()
	defer op.mu.Unlock()
	if op.decl.joined != nil {
		return op.decl.joined
	}
	return op
}

// followsDoubt reports whether op's function may be the repeat of a write at risk.
func (op *Op) followsDoubt() bool {
	if op.decl == nil {
		return false
	}
	for later := op; later.decl.follows != nil; later = later.decl.follows {
		if state := later.decl.follows.State(); state.InDoubt() || later.decl.lends && state.AtRisk() {
			return true
		}
	}
	return false
}
