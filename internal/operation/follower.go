package operation

import (
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/saferetry/saferetry/internal/newkey"
	"github.com/saferetry/saferetry/internal/safety"
)

// While an operation is unfinished, every Do on its context is taken for its
// repeat. Once the chain has finished its write, Do runs in a follower: an
// operation of its own, with a key of its own. A function that has left something
// in an operation goes back to it.

// uses is what an operation knows of the uses of Do on its context.
type uses struct {
	mu        sync.Mutex // taken before any operation's lock
	open      []*Run     // in the order in which they began
	visits    map[uintptr]visit
	latest    *Op // the newest follower
	followers int
	writes    map[target]*Op // the followers that have written through the chain
}

// visit is where a function last left something.
type visit struct {
	op      *Op
	returns bool // it must run there again; otherwise the chain would know its repeat
}

// target is where a write goes, but for any key in its path.
type target struct{ method, path string }

func targetOf(w *Write, key string) target {
	if key == "" {
		return target{w.Method, w.Path}
	}
	return target{w.Method, strings.ReplaceAll(w.Path, url.PathEscape(key), noKey)}
}

// place chooses the operation in which the function runs.
func (r *Run) place() {
	op := r.given
	u := &op.decl.uses
	u.mu.Lock()
	defer u.mu.Unlock()
	last := u.visits[r.Code]
	r.last = last.op
	switch {
	case last.returns:
		r.scope.op = last.op
	case !op.finished():
		r.scope.op = op
	default:
		r.scope.op = u.follower(r)
	}
	u.open = append(u.open, r)
}

// finished reports whether the chain has made the write, and no repeat is to be expected.
func (op *Op) finished() bool {
	op.mu.Lock()
	defer op.mu.Unlock()
	d := op.decl
	if d.write == nil || d.runs.doubted() {
		return false
	}
	if op.state.Applied() {
		return !d.runs.failedAfter
	}
	// A 401 is tried again with a new token.
	return !op.busy() && outcomeOf(d.found, d.last.Outcome) == safety.Permanent && d.last.Status != http.StatusUnauthorized
}

// follower returns the newest follower if it is in doubt or unused, or else a new one.
func (u *uses) follower(r *Run) *Op {
	for _, other := range u.open {
		if other.Function == r.Function && other.scope.op != r.given {
			return other.scope.op
		}
	}
	running := slices.ContainsFunc(u.open, func(other *Run) bool { return other.scope.op == u.latest })
	if u.latest != nil && !running && u.latest.takesAnother() {
		return u.latest
	}

	earlier, op := r.given, declare(r.scope.outer, "")
	earlier.mu.Lock()
	defer earlier.mu.Unlock()
	op.decl.follows, op.decl.resumed = earlier, earlier.decl.resumed
	if earlier.key != "" {
		op.key, op.madeKey = newkey.Derive("after", earlier.key, strconv.Itoa(u.followers)), earlier.madeKey
	}
	if op.decl.resumed { // the earlier process may have run this function too
		op.state = safety.Resume(safety.Memory{Protection: safety.Protection{Key: op.key}}, time.Now())
	}
	u.latest = op
	u.followers++
	return op
}

// outgrow notes that a follower may write, for the ticket of the operation that it follows.
// If that one was rejected, this may be its fallback, so store becomes the write's Key.Store.
func (op *Op) outgrow(store string) {
	if earlier := op.decl.follows; earlier != nil {
		earlier.mu.Lock()
		defer earlier.mu.Unlock()
		moved := earlier.decl.write != nil && earlier.fellBack() && earlier.decl.terms.Store != earlier.decl.write.Store
		if store != "" && !earlier.state.AtRisk() && !moved {
			earlier.decl.terms.Store = store
		}
		earlier.decl.runs.outgrown = true
	}
}

func (op *Op) takesAnother() bool {
	op.mu.Lock()
	defer op.mu.Unlock()
	d := op.decl
	if d.runs.doneBy != nil || op.state.Applied() {
		return false
	}
	unused := d.write == nil && len(d.runs.doubts) == 0 && d.runs.foundBy == nil && !op.NestedAtRisk()
	return unused || d.runs.doubted() || op.state.InDoubt()
}

// hasRival reports whether a use of Do that began before this one is still running
// in the same operation, and is neither harmless nor around this one.
func (r *Run) hasRival() bool {
	u := &r.given.decl.uses
	u.mu.Lock()
	defer u.mu.Unlock()
	return slices.ContainsFunc(u.open[:slices.Index(u.open, r)], func(other *Run) bool {
		return other.scope.op == r.scope.op && !other.Harmless && !r.scope.inside(other)
	})
}

// leave remembers what the function has left, for its next use.
func (r *Run) leave(failed bool) {
	u := &r.given.decl.uses
	u.mu.Lock()
	defer u.mu.Unlock()
	u.open = slices.DeleteFunc(u.open, func(other *Run) bool { return other == r })
	if r.owns {
		return
	}

	op := r.scope.op
	op.mu.Lock()
	runs := &op.decl.runs
	doubt := slices.ContainsFunc(runs.doubts, func(other *Run) bool { return other.Code == r.Code })
	left := doubt || runs.doneBy != nil && runs.doneBy.scope.inside(r) || r.found || runs.nestedWrote && r.turn > 0
	op.mu.Unlock()
	next := visit{op: op, returns: true}
	if wrote := r.wrote.Load(); wrote != nil && !left {
		next = visit{op: wrote, returns: failed || r.TookKey()}
	} else if !left {
		return
	}
	if u.visits == nil {
		u.visits = map[uintptr]visit{}
	}
	u.visits[r.Code] = next
}

// ownerOf returns the operation that a write on op's context belongs to. That of
// a follower may turn out to repeat an earlier one.
func (op *Op) ownerOf(w *Write) *Op {
	if op.decl.follows == nil || op.Used() {
		return op
	}
	key := "" // the follower's, if the user's code has it
	if op.decl.keyReads.Load() > 0 {
		key = op.Key()
	}
	at := targetOf(w, key)
	for earlier := op.decl.follows; earlier != nil; earlier = earlier.decl.follows {
		u := &earlier.decl.uses
		u.mu.Lock()
		sibling := u.writes[at]
		u.mu.Unlock()
		for _, other := range [...]*Op{earlier, sibling} {
			if other != nil && other.isRepeatedBy(w, key) {
				return other
			}
		}
	}
	u := &op.decl.follows.decl.uses
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.writes == nil {
		u.writes = map[target]*Op{}
	}
	u.writes[at] = op
	return op
}

// isRepeatedBy reports whether w may be the operation's write again. A repeat may
// differ in its query or body, as by a timestamp. While the write is at risk, or its
// key is one that a later delivery would use, it is then refused and gets no new key.
func (op *Op) isRepeatedBy(w *Write, key string) bool {
	op.mu.Lock()
	defer op.mu.Unlock()
	was := op.decl.write
	if was == nil || targetOf(was, op.key) != targetOf(w, key) && (was.Method != w.Method || was.Path != w.Path) {
		return false
	}
	return op.busy() || op.fixedKey() != "" || key == "" && w.sameURL(was) && w.comparable(was) && w.Digest == was.Digest
}

// credit tells the functions that have made a write on op's context that it is
// the given owner's. If its context is no function's, any that is running may have
// made it, having kept the context from outside.
func (op *Op) credit(scope *Scope, owner *Op) {
	var runs []*Run
	for s := scope; s != nil && (s.op == op || s.op == owner); s = s.outer {
		if s.run != nil {
			runs = append(runs, s.run)
		}
	}
	unsure := len(runs) == 0
	if unsure {
		u := &op.decl.uses
		u.mu.Lock()
		runs = slices.Clone(u.open)
		u.mu.Unlock()
	}
	for _, r := range runs {
		r.called.Store(true)
		if r.wrote.CompareAndSwap(nil, owner) {
			r.unsure.Store(unsure)
		} else if !unsure {
			r.wrote.Store(owner)
			r.unsure.Store(false)
		}
	}
}

// running reports whether a function is running in the operation.
func (op *Op) running() bool {
	u := &op.decl.uses
	u.mu.Lock()
	defer u.mu.Unlock()
	return slices.ContainsFunc(u.open, func(r *Run) bool { return r.scope.op == op })
}
