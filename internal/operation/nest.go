package operation

import (
	"cmp"
	"crypto/sha256"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/saferetry/saferetry/internal/safety"
)

// Doubt travels both ways between nested operations. It goes up, because work is
// not "not applied" if a part of it may have been. It goes down, because a
// function that calls Begin may be repeated by its caller, or by a restart.

// nest is what an operation knows of those inside it.
type nest struct {
	atRisk  atomic.Int32  // how many of them may have been applied
	rises   atomic.Uint32 // how often that count has gone up
	spent   atomic.Bool   // an answer has spent the key of one of them
	job     atomic.Bool   // the downstream has taken one of them, which has no ticket, as a job
	sent    atomic.Bool   // one of them has been about to write, with no ticket of its own
	keyless atomic.Bool   // and with no stored key either

	detached atomic.Bool // see WroteInside

	// Only the outermost operation uses these. It keeps, for each write, the
	// operation that a repeat must be checked against.
	mu     sync.Mutex
	writes map[writeID]*Op
	// keys holds, for each write that has been in doubt under a key, the last operation to
	// speak for it. One key may go to several subscribers.
	keys map[string]map[writeID]*Op
	// functions does the same for each function that may have written by other means.
	functions map[uintptr]doubtsByStem
}

// writeID finds a write by its key, or else by its body.
type writeID struct {
	store, method, path, query, key string
	digest                          [sha256.Size]byte
}

// The ways to find a write, in the order in which they are tried. The last two find it
// after the same request has also gone to another key store.
const (
	itsKey = iota
	itsBody
	itsKeyWithAnyQuery // a query may be signed anew
	itsKeyAtItsStore
	itsBodyAtItsStore
	waysToFind
)

// idsOf returns the ids of a write. One that has no key is found by its body in its place.
func idsOf(w *Write, key string) [waysToFind]writeID {
	key = cmp.Or(key, w.Key)
	byKey := writeID{method: w.Method, path: w.Path, query: w.Query, key: key}
	byBody := writeID{method: w.Method, path: w.Path, query: w.Query, digest: w.Content}
	anyQuery := writeID{method: w.Method, path: w.Path, key: key}
	if key == "" {
		byKey, anyQuery = byBody, byBody
	}
	ids := [...]writeID{itsKey: byKey, itsBody: byBody, itsKeyWithAnyQuery: anyQuery, itsKeyAtItsStore: anyQuery, itsBodyAtItsStore: byBody}
	ids[itsKeyAtItsStore].store, ids[itsBodyAtItsStore].store = w.Store, w.Store
	return ids
}

// NestedAtRisk reports whether an operation inside this one may have been applied.
func (op *Op) NestedAtRisk() bool {
	d := op.decl
	return d.nest.atRisk.Load() > 0 || d.nest.detached.Load() || d.hadNested
}

// AnyInDoubt reports whether the operation, which may be nil, or one around it, is in doubt.
func (op *Op) AnyInDoubt() bool {
	for ; op != nil && op.decl != nil; op = op.decl.parent {
		op.mu.Lock()
		inDoubt := op.whole().InDoubt()
		op.mu.Unlock()
		if inDoubt {
			return true
		}
	}
	return false
}

// announce tells the operations around this one whether it may have been applied.
func (op *Op) announce() {
	d := op.decl
	if d == nil || d.parent == nil {
		return
	}
	// A follower's function is mostly a query, so only what seems to be a write counts.
	now := op.busy() || len(d.runs.doubts) > 0 || d.runs.succeeded
	if d.follows != nil {
		now = op.busy() && d.write != nil || d.runs.wrote || slices.ContainsFunc(d.runs.doubts, func(r *Run) bool { return r.mayWrite })
	}
	if now == d.announced {
		return
	}
	d.announced = now
	for outer := d.parent; outer != nil; outer = outer.decl.parent {
		if now {
			outer.decl.nest.atRisk.Add(1)
			outer.decl.nest.rises.Add(1)
		} else {
			outer.decl.nest.atRisk.Add(-1)
		}
	}
}

// withOuters completes the memory of an operation that has no ticket of its own from
// the tickets around it. Those were saved as the writes inside them left.
func (op *Op) withOuters(m safety.Memory) safety.Memory {
	if !op.decl.underResume || m.Sent || !m.FirstSent.IsZero() {
		return m
	}
	m.MayBeOlder = true
	for outer := op.decl.parent; outer != nil; outer = outer.decl.parent {
		state := outer.State()
		if m.FirstSent.IsZero() && (!outer.decl.ageless || outer.decl.given == m.Key) {
			m.FirstSent, _ = state.FirstSent()
		}
		m.Accepted = m.Accepted || state.Accepted() && !outer.Used()
		if under, seen := state.Under(); seen && under.Basis == safety.Nothing && !outer.Used() {
			m.Sent = true
		}
	}
	return m
}

// StandIn gives an operation what outer knows of a write, before it makes that write in
// the place of outer. It changes nothing if the operation knows more, or a repeat is harmless.
func (op *Op) StandIn(outer *Op) {
	state, hosts, terms, target := outer.State(), outer.Hosts(), outer.Terms(), outer.Target()
	under, _ := state.Under()
	reused := outer.KeyReused()
	op.mu.Lock()
	defer op.unlock()
	op.decl.terms = cmp.Or(op.decl.terms, terms)
	switch _, seen := op.state.Under(); {
	case seen, op.used():
	case state.InDoubt() && under.Basis != safety.Method:
		op.state, op.decl.repeats, op.decl.hosts, op.decl.target = state, true, hosts, target
		op.blind = op.blind || under.Basis == safety.Nothing // no key says what to look for
		op.keyReused = op.keyReused || reused
	case !state.AtRisk() && !op.state.AtRisk():
		op.state = state // for the age of the key, and any rejection
	}
}

// spendOuters tells the tickets around an operation that its key has been spent.
// One that saves its own ticket keeps that to itself. The lock must be held.
func (op *Op) spendOuters() {
	if op.decl != nil && op.decl.hooks != nil {
		return
	}
	for ; op.decl != nil && op.decl.parent != nil; op = op.decl.parent {
		op.decl.parent.decl.nest.spent.Store(true)
	}
}
