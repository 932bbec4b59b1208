package operation

import (
	"slices"
	"strconv"
	"time"

	"github.com/saferetry/saferetry/internal/newkey"
	"github.com/saferetry/saferetry/internal/safety"
)

// Do may be given a context whose operation already has its write. The function
// then either repeats that write, or does something else, and only running it
// shows which. So it runs as a follower: an operation of its own, which joins the
// one that it follows if the function makes that write again.

// operationFor returns the operation in which Do runs a function on op's context.
// code identifies the function.
func (op *Op) operationFor(code uintptr, outer *Scope) *Op {
	if !op.Used() {
		return op
	}
	next := declare(outer, "")
	op.mu.Lock()
	defer op.mu.Unlock()
	d := op.decl
	if d.runs.code == code && d.write != nil && op.state.InDoubt() {
		return op
	}

	for run := range d.runs.doubts {
		if run.code == code {
			return op // this function has left doubt there, under that key
		}
	}

	free := len(d.followers)
	for i, f := range slices.Backward(d.followers) {
		switch use := f.use(); {
		case use.holdsKey && use.code == code, use.inDoubt && !use.open:
			return f // this may be its repeat
		case !use.holdsKey && !use.open:
			free = i
		}
	}
	next.follow(op, code, free)
	if free == len(d.followers) {
		d.followers = append(d.followers, nil)
	}
	d.followers[free] = next
	return next
}

// follow makes a new operation the follower of one that is locked. place counts
// the followers before it that have a key.
func (op *Op) follow(earlier *Op, code uintptr, place int) {
	d, was := op.decl, earlier.decl
	outcome := earlier.summary(was.last, earlier.calls).Outcome
	unfinished := outcome == safety.Unknown || outcome == safety.Transient || was.runs.failed
	d.follows, d.resumed, d.runs.code, d.runs.fresh = earlier, was.resumed, code, true
	d.lends = was.write != nil && (unfinished || was.runs.code == code)
	if earlier.key != "" {
		// After a restart, the same work must come by the same key.
		op.key, op.madeKey = newkey.Derive("after", earlier.key, strconv.Itoa(place)), earlier.madeKey
	}
	if d.resumed { // the earlier process may have run this function too
		op.state = safety.Resume(safety.Memory{Protection: safety.Protection{Key: op.key}}, time.Now())
	}
}

// use is what a follower has been used for.
type use struct {
	code     uintptr
	holdsKey bool // its function has taken its key, or made a write under it
	inDoubt  bool // its function may have written by other means than the chain
	open     bool // a use of Do has not returned yet
	done     bool // its function took the key and succeeded
}

func (op *Op) use() use {
	op.mu.Lock()
	defer op.mu.Unlock()
	d := op.decl
	own := d.joined == nil
	return use{
		code: d.runs.code, open: d.runs.fresh || d.runs.running > 0, done: d.runs.done, inDoubt: own && len(d.runs.doubts) > 0 && d.keyReads.Load() > 0,
		holdsKey: own && (d.write != nil || len(d.runs.doubts) > 0 || d.keyReads.Load() > 0 && (!d.lends || d.runs.done)),
	}
}

// mayRepeat returns why a follower's function may not run because of the other
// functions on its context, or "".
func (op *Op) mayRepeat(code uintptr) string {
	earlier := op.decl.follows
	if earlier == nil {
		return ""
	}
	earlier.mu.Lock()
	others := append([]*Op{earlier}, earlier.decl.followers...)
	earlier.mu.Unlock()
	for _, other := range others {
		switch use := other.use(); {
		case use.done && use.code == code:
			return "this function has already succeeded in the context's operation, and may be about to repeat " +
				"its write; give each write its own policy.Begin"
		case op.decl.resumed && other != op && other != earlier && use.holdsKey && !op.lendsKey():
			return "the context's resumed operation has been used for two writes already, and a third could not be " +
				"given the key that it had before the restart; give each write its own policy.Resume"
		}
	}
	return ""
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
