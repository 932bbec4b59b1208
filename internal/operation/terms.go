package operation

import (
	"cmp"
	"time"

	"github.com/saferetry/saferetry/internal/safety"
)

// A write keeps the terms under which it was tried, so that a later policy cannot undo them.
// The name in Key.Store is all that tells where a function has written without the chain.

// Terms returns what the policies of the write's attempts have said.
func (op *Op) Terms() safety.Terms {
	op.mu.Lock()
	defer op.mu.Unlock()
	return op.decl.terms
}

// takeTerms adds the terms of a new attempt, or of a write whose doubt the operation takes
// over. The lock must be held.
func (op *Op) takeTerms(more safety.Terms) {
	t := &op.decl.terms
	t.Settle, t.Retention, t.Store = max(t.Settle, more.Settle), t.Within(more.Retention), cmp.Or(more.Store, t.Store)
}

// LongestSettle returns the given Timeout.Settle, or that of an attempt if it is longer.
// Zero stays zero, since it says that a lookup's NotFound is never to be believed.
func (op *Op) LongestSettle(settle time.Duration) time.Duration {
	if settle == 0 || op.decl == nil {
		return settle
	}
	return max(settle, op.Terms().Settle)
}

// KeepToStore notes the Key.Store of a request that is about to leave from the scope, or
// refuses it if a function may have made the write under another. The state machine
// cannot, as it has not seen where that went.
func (op *Op) KeepToStore(scope *Scope, named string) error {
	op.mu.Lock()
	defer op.mu.Unlock()
	if op.leftElsewhere(scope, named) {
		op.blind = true // a lookup here could not find it either
		return op.refusal(otherNamedStore)
	}
	if op.goesByName(scope, named) {
		op.decl.terms.Store = named
	}
	return nil
}

// goesByName reports whether only its Key.Store tells if a request from the scope keeps to the
// write's key store. A Do that names one has asked already, unless another has named one
// since. The lock must be held.
func (op *Op) goesByName(scope *Scope, named string) bool {
	if _, seen := op.state.Under(); seen || op.decl == nil {
		return false
	}
	if named != "" {
		return !scope.within(func(r *Run) bool { return r == op.decl.runs.namedBy })
	}
	return !scope.within(func(r *Run) bool { return r.namesStore.Load() })
}

// leftElsewhere reports whether a function may have made the write under another
// Key.Store than that of a request from the scope. The lock must be held.
func (op *Op) leftElsewhere(scope *Scope, named string) bool {
	d := op.decl
	if !op.goesByName(scope, named) { // the fallback may have run after the Do had asked
		return d != nil && op.fellBack() && d.isOtherStore(named)
	}
	return d.terms.Store != "" && d.terms.Store != named && (op.state.InDoubt() || d.runs.doubted() || op.fellBack())
}

// fellBack reports whether a function may have written where the request did not. After a
// rejection it does so in a follower. The lock must be held.
func (op *Op) fellBack() bool {
	d := op.decl
	failed := !op.state.AtRisk() && (d.last.Outcome.NotApplied() || op.settledBy != NotSettled)
	return failed && (d.runs.wrote || d.runs.doubted() || d.runs.outgrown && op.NestedAtRisk())
}

// isOtherStore reports whether a function's Key.Store is not the one that the write was made under.
func (d *declaration) isOtherStore(store string) bool {
	return store != "" && d.terms.Store != "" && store != d.terms.Store
}
