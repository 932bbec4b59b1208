package operation

import (
	"context"
	"errors"
	"time"

	"github.com/saferetry/saferetry/internal/safety"
)

// runs is what the chain cannot see of a function that policy.Do runs, and what
// Do cannot see of the chain.
type runs struct {
	callsEnded  uint64 // reads and writes, those of nested operations too
	lastOutcome safety.Outcome

	running int32
	// doubts holds each use of Do whose function may have written by other means
	// than the chain. Several may share an operation, as when a function retries a
	// query of its own, so each can lift only the doubt that it raised.
	doubts  map[*Run]bool
	lastEnd time.Time

	succeeded   bool
	failed      bool    // the last use of Do returned an error
	nestedWrote bool    // a run that has ended made the write of a nested operation
	done        bool    // a function took the key and succeeded, by other means than the chain
	code        uintptr // identifies the function that made the write, or else the last to run
	fresh       bool    // it is a follower whose first use of Do has not returned
}

// Run is one use of Do.
type Run struct {
	scope     Scope
	owns      bool  // the operation began with this use of Do, and ends with it
	enclosing int32 // the uses of Do that this one is inside, in the same operation
	code      uintptr
	rises     uint32
	keyReads  uint32
}

// BeginRun begins a use of Do, and returns the context for its function. code
// identifies that function.
func BeginRun(ctx context.Context, code uintptr) (context.Context, *Run) {
	outer := ScopeOf(ctx)
	r := &Run{code: code, owns: outer.Op() == nil}
	if r.owns {
		outer = &declare(nil, "").decl.scope
	}
	op := outer.op.operationFor(code, outer)
	for s := outer; s != nil && s.op == op; s = s.outer {
		if s.run {
			r.enclosing++
		}
	}
	op.mu.Lock()
	if runs := &op.decl.runs; op.decl.follows == nil && r.enclosing == 0 && !op.used() {
		runs.code = code
	}
	op.mu.Unlock()
	r.scope = Scope{op: op, outer: outer, run: true}
	r.rises, r.keyReads = op.decl.nest.rises.Load(), op.decl.keyReads.Load()
	return context.WithValue(ctx, scopeKey{}, &r.scope), r
}

// Op returns the operation whose record speaks for the run.
func (r *Run) Op() *Op { return r.scope.op.speaker() }

// Owns reports whether nobody can use the operation once Do has returned.
func (r *Run) Owns() bool { return r.owns }

// TookKey reports whether the function has asked for its key.
func (r *Run) TookKey() bool { return r.scope.op.decl.keyReads.Load() != r.keyReads }

// Refuses returns why the function may not run, or nil. a says how a repeat of the
// function is protected, except for the key.
func (r *Run) Refuses(a safety.Attempt) error {
	op := r.Op()
	if why := op.mayRepeat(r.code); why != "" && r.enclosing == 0 {
		return errors.New(why)
	}
	if op.lendsKey() {
		if err := op.decl.follows.refusesRun(a, 0); err != nil {
			return err
		}
	}
	return op.refusesRun(a, r.enclosing)
}

// refusesRun asks the state machine about a function. Where and how the function
// sends its key cannot be seen, so its earlier runs are like an earlier process's.
func (op *Op) refusesRun(a safety.Attempt, enclosing int32) error {
	op.mu.Lock()
	defer op.mu.Unlock()
	runs := &op.decl.runs
	if runs.nestedWrote && op.NestedAtRisk() {
		return errors.New("an earlier run made the write of a nested operation, which may have been applied")
	}
	// The chain guards its own write, once that is known to be applied.
	guarded := op.state.Applied() && op.decl.write != nil && len(runs.doubts) == 0
	if guarded || !op.state.InDoubt() && !op.state.Applied() && len(runs.doubts) == 0 && runs.running <= enclosing {
		return nil
	}

	m := op.state.Memory(op.makeKey())
	a.Key = op.key
	if !m.Sent || m.Basis != safety.Nothing {
		m.Protection, m.Sent = safety.Protection{Key: m.Key}, false
	}
	switch why := safety.Resume(m, runs.lastEnd).Refuses(a); {
	case why == safety.Unprotected:
		return errors.New("the operation may have been applied, and the policy is not Keyed")
	case op.key == "" && op.decl.write == nil && !op.decl.repeats:
		return errors.New("the operation may have been applied, and its key is not known")
	case why != safety.Admitted:
		return errors.New(op.explain(why, a))
	}
	return nil
}

// CanLookUp reports whether the doubt is this function's, so that its lookup speaks of it.
func (r *Run) CanLookUp() bool {
	op := r.Op()
	if op.lendsKey() || op.mayRepeat(r.code) != "" || !op.CanLookUp() {
		return false
	}
	op.mu.Lock()
	defer op.mu.Unlock()
	for other := range op.decl.runs.doubts {
		if other.code != r.code && other.enclosing <= r.enclosing {
			return false
		}
	}
	return true
}

// Admit counts a run as begun, or refuses it. [Run.Ended] must follow.
func (r *Run) Admit(a safety.Attempt) error {
	// The check and the count are one step for other uses of Do on this operation.
	op := r.scope.op
	op.decl.admitting.Lock()
	defer op.decl.admitting.Unlock()
	if err := r.Refuses(a); err != nil {
		return err
	}
	op.mu.Lock()
	defer op.mu.Unlock()
	op.state, op.decl.found = op.state.Stamp(a.Now), safety.Undecided
	op.decl.runs.running++
	return nil
}

// Ended records a run, with the outcome that its error gives.
func (r *Run) Ended(outcome safety.Outcome) {
	op := r.scope.op
	op.mu.Lock()
	defer op.unlock()
	runs := &op.decl.runs
	runs.running--
	runs.nestedWrote = runs.nestedWrote || op.decl.nest.rises.Load() != r.rises && op.NestedAtRisk()
	switch {
	case op.decl.write != nil, op.decl.joined != nil: // the chain's record decides
	case outcome == safety.Unknown:
		if runs.doubts == nil {
			runs.doubts = map[*Run]bool{}
		}
		runs.doubts[r], runs.lastEnd = true, time.Now()
	case outcome == safety.Succeeded:
		runs.succeeded = true
		delete(runs.doubts, r)
	}
}

// Finish ends the use of Do. Its write may have succeeded although it failed.
func (r *Run) Finish(succeeded, failed bool) {
	speaker, own := r.Op(), r.scope.op
	speaker.mu.Lock()
	speaker.decl.runs.failed = failed
	if succeeded && r.enclosing == 0 && (r.TookKey() || speaker.decl.found == safety.Applied) && speaker.decl.write == nil {
		speaker.decl.runs.done, speaker.decl.runs.code = true, r.code
	}
	speaker.mu.Unlock()

	own.mu.Lock()
	defer own.mu.Unlock()
	own.decl.runs.fresh = false
}

// CallEnded notes that the chain has finished with a call on this operation's
// context. A nil operation ignores it.
func (op *Op) CallEnded(outcome safety.Outcome) {
	for ; op != nil; op = op.decl.parent {
		op.mu.Lock()
		op.decl.runs.callsEnded++
		op.decl.runs.lastOutcome = outcome
		op.mu.Unlock()
	}
}

// LastCall returns how many calls have ended on the run's context, and the outcome
// of the last.
func (r *Run) LastCall() (ended uint64, outcome safety.Outcome) {
	op := r.scope.op
	op.mu.Lock()
	defer op.mu.Unlock()
	return op.decl.runs.callsEnded, op.decl.runs.lastOutcome
}
