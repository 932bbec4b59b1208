package operation

import (
	"errors"

	"github.com/saferetry/saferetry/internal/safety"
)

// Refuses returns why the function may not run, or nil. a says how a repeat of the
// function is protected, except for the key.
func (r *Run) Refuses(a safety.Attempt) error {
	op := r.scope.op
	rival := r.rival()
	op.mu.Lock()
	defer op.mu.Unlock()
	d := op.decl
	own := op.madeIn(&r.scope)
	switch {
	case d.runs.nestedWrote && op.NestedAtRisk():
		return errors.New("an earlier run made the write of a nested operation, which may have been applied")
	case r.Harmless:
		return nil
	case d.runs.doneBy == r.Code, d.runs.doneBy != 0 && !own, op.state.Applied() && d.write == nil:
		return errors.New("the context's operation has had its write, and this function may be about to repeat it" + eachItsOwn("Begin"))
	case rival != nil && rival.Code != r.Code:
		return errors.New("another function is running in the context's operation" + eachItsOwn("Begin"))
	case d.resumedForTwo():
		return errors.New("the context's resumed operation is used for two writes, and only one can have " +
			"a key that survives a restart" + eachItsOwn("Resume"))
	}

	// What has lifted a resumed operation's doubt may have spoken of another write.
	inherited := d.resumed && !own && op.settledBy != ByCaller
	if rival == nil && !inherited && !op.state.InDoubt() && !d.runs.doubted() {
		return nil // the chain guards its own write, if that is in flight or applied
	}
	return op.refusesRepeat(a)
}

// resumedForTwo reports whether a function could get another key than it had before
// a restart, as it would if the work skipped a write that it knows to be done.
func (d *declaration) resumedForTwo() bool { return d.resumed && (d.follows != nil || d.runs.outgrown) }

func eachItsOwn(start string) string {
	return "; give each write its own policy." + start + ", and run a query under policy.Idempotent"
}

// refusesRepeat asks the state machine about a function. Where and how the function
// sends its key cannot be seen, so its earlier runs are like an earlier process's.
func (op *Op) refusesRepeat(a safety.Attempt) error {
	m := op.state.Memory(op.makeKey())
	a.Key = op.key
	if !m.Sent || m.Basis != safety.Nothing {
		m.Protection, m.Sent = safety.Protection{Key: m.Key}, false
	}
	switch why := safety.Resume(m, op.decl.runs.lastEnd).Refuses(a); {
	case why == safety.Unprotected:
		return errors.New("the operation may have been applied, and the policy is not Keyed")
	case op.key == "" && op.decl.write == nil && !op.decl.repeats:
		return errors.New("the operation may have been applied, and its key is not known")
	case why != safety.Admitted:
		return errors.New(op.explain(why, a))
	}
	return nil
}

// CanLookUp reports whether there is doubt, and all of it is this function's, so
// that its lookup speaks of it.
func (r *Run) CanLookUp() bool {
	op := r.Op()
	if r.rival() != nil || !op.mayLookUp() {
		return false
	}
	op.mu.Lock()
	defer op.mu.Unlock()
	d := op.decl
	for _, other := range d.runs.doubts {
		if !other.Harmless && !other.scope.within(func(around *Run) bool { return around.Code == r.Code }) {
			return false
		}
	}
	switch own := op.madeIn(&r.scope); {
	case r.wrote.Load() != nil:
	case d.runs.doneBy != 0, d.resumedForTwo(), len(d.runs.makers) > 0 && !own:
		return false
	case d.write != nil && (r.began || !own):
		return false
	}
	return op.whole().InDoubt()
}
