package operation

import (
	"errors"
	"slices"

	"github.com/saferetry/saferetry/internal/safety"
)

const (
	resumedForTwo = "the context's resumed operation is used for two writes, and only one can have " +
		"a key that survives a restart; give each write its own policy.Resume"
	orAQuery = "; run a query under policy.Idempotent"

	otherNamedStore = "the operation may have been applied under another Key.Store, and this one cannot know its key"
)

// Refuses returns why the function may not run, or nil. a says how a repeat of the
// function is protected, except for the key.
func (r *Run) Refuses(a safety.Attempt) error {
	op := r.scope.op
	rival := r.hasRival()
	op.mu.Lock()
	defer op.mu.Unlock()
	d := op.decl
	own := op.madeIn(&r.scope)
	switch {
	case d.runs.nestedWrote && op.NestedAtRisk():
		return errors.New("an earlier run made the write of a nested operation, which may have been applied")
	case r.Harmless:
		return nil
	case r.wroteAside.Load():
		return errors.New("an earlier run made a write during an attempt of another, and it may have been applied; " +
			"give a layer's write its own policy.Begin")
	case d.runs.doneBy != nil && !r.reruns(d.runs.doneBy), op.state.Applied() && d.write == nil:
		return errors.New("the context's operation has had its write, and this function may be about to repeat it; " + d.eachItsOwn() + orAQuery)
	case rival:
		return errors.New("another function is running in the context's operation; " + d.eachItsOwn() + orAQuery)
	case d.resumedForTwo():
		return errors.New(resumedForTwo + orAQuery)
	case op.fellBack() && d.isOtherStore(a.Store):
		return errors.New(otherNamedStore)
	}

	// What has lifted a resumed operation's doubt may have spoken of another write.
	inherited := d.resumed && !own && op.settledBy != ByCaller
	if !inherited && !op.state.InDoubt() && !d.runs.doubted() {
		return nil // the chain guards its own write, if that is in flight or applied
	}
	return op.refusesRepeat(a)
}

// reruns reports whether the function is one around a finished write, or is that
// write's own function in a later run of the Do around both.
func (r *Run) reruns(done *Run) bool {
	top := r.top()
	return done.scope.inside(r) && done != r || done.Code == r.Code && done.top() == top && done.topsTurn != top.turn
}

// resumedForTwo reports whether a function could get another key than it had before
// a restart, as it would if the work skipped a write that it knows to be done.
func (d *declaration) resumedForTwo() bool { return d.resumed && (d.follows != nil || d.runs.outgrown) }

// refusesRepeat asks the state machine about a function. Where and how the function
// sends its key cannot be seen, so its earlier runs are like an earlier process's.
func (op *Op) refusesRepeat(a safety.Attempt) error {
	m := op.state.Memory(op.makeKey())
	a.Key, a.Retention = op.key, op.decl.terms.Within(a.Retention)
	if !m.Sent || m.Basis != safety.Nothing {
		m.Protection, m.Sent = safety.Protection{Key: m.Key}, op.decl.runs.unprotected()
	}
	switch why := safety.Resume(m, op.decl.runs.lastEnd).Refuses(a); {
	case why == safety.Unprotected:
		return errors.New("the operation may have been applied, and the policy is not Keyed" + op.ifAnotherWrite())
	case op.key == "" && op.decl.write == nil && !op.decl.repeats:
		return errors.New("the operation may have been applied, and its key is not known")
	case why != safety.Admitted:
		return errors.New(op.explain(why, a) + op.ifAnotherWrite())
	case op.decl.isOtherStore(a.Store):
		return errors.New(otherNamedStore)
	}
	return nil
}

// refusesAfterDo asks the state machine about an attempt of the chain's, which may
// repeat what an earlier use of Do has left in doubt.
func (op *Op) refusesAfterDo(a safety.Attempt) safety.Refusal {
	if op.decl == nil || a.Tentative {
		return safety.Admitted
	}
	runs := &op.decl.runs
	if !slices.ContainsFunc(runs.doubts, func(r *Run) bool { return r.finished && r.mayWrite }) {
		return safety.Admitted
	}
	m := op.state.Memory(op.key)
	m.Protection, m.Sent = safety.Protection{Key: op.key}, runs.unprotected()
	return safety.Resume(m, runs.lastEnd).Refuses(a)
}

// ifAnotherWrite advises a caller whose write may have nothing to do with the doubt.
func (op *Op) ifAnotherWrite() string {
	if !slices.ContainsFunc(op.decl.runs.doubts, func(r *Run) bool { return r.finished }) {
		return ""
	}
	return "; an earlier policy.Do on this context has left that doubt, so if this is another write, " + op.decl.eachItsOwn()
}

// CanLookUp reports whether there is doubt, and all of it was raised by this use of
// Do or by an earlier process, so that its lookup speaks of it. store is its Key.Store.
func (r *Run) CanLookUp(store string) bool {
	op := r.Op()
	if r.unsure.Load() || r.hasRival() || !op.mayLookUp() || op.KeyReused() {
		return false
	}
	host := r.scope.op
	host.mu.Lock()
	partial := r.innerWrote
	host.mu.Unlock()

	op.mu.Lock()
	defer op.mu.Unlock()
	d := op.decl
	others := slices.ContainsFunc(d.runs.doubts, func(other *Run) bool {
		return (!other.Harmless || other.mayWrite) && !other.scope.inside(r)
	})
	own := r.sent(op) || d.write == nil && d.runs.doneBy == nil && !d.resumedForTwo()
	return own && !others && !partial && !d.isOtherStore(store) && op.whole().InDoubt()
}
