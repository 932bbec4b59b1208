package operation

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"github.com/saferetry/saferetry/internal/safety"
)

// Function describes what policy.Do runs.
type Function struct {
	// Code is the address of its code. That is only a hint at what it does, since
	// one wrapper may run many writes, and two literals may make the same one.
	Code     uintptr
	Basis    safety.Basis // how its policy protects a repeat
	Harmless bool         // its policy says that it can be repeated without a key
}

// runs is what an operation knows of the functions that have run in it. A
// function may write by other means than the chain, and then only its error tells.
type runs struct {
	callsEnded  uint64 // reads and writes, those of nested operations too
	lastOutcome safety.Outcome

	doubts  []*Run    // the uses of Do whose function may have written by other means
	lastEnd time.Time // of the last run that raised a doubt, or made a write
	toldAt  time.Time // the end of the last run whose error said that it had succeeded
	doneBy  *Run      // the one whose write by other means was the operation's own
	foundBy *Run      // the one whose lookup has spoken for the operation
	namedBy *Run      // the last one to run under a Key.Store

	wrote       bool // a function has made a write by other means
	succeeded   bool // a function succeeded without the chain, be it only a query
	claimed     bool // a function has said that it succeeded, though its write through the chain has not
	declined    bool // a harmless function has failed, and the downstream may have that on record
	ownFailure  bool // the operation's finding is not a lookup's, but was set by [Run.failedSinceLookup]
	failedAfter bool // the last Do that made the chain's write returned an error
	laterFailed bool // a follower's write has failed, or was refused
	nestedWrote bool // a run that has ended made the write of a nested operation
	outgrown    bool // a follower has run a function that may write
	unkeyed     bool // a function that may write has run with no key to protect it, and nothing has been sent since
}

// Run is one use of Do.
type Run struct {
	Function
	scope Scope
	given *Op // the operation of the context that Do was given
	last  *Op // the operation in which the function last left something, or nil
	owns  bool

	rises, keyReads uint32 // the operation's counts as the use began
	found           bool   // its lookup has settled the write

	// wrote is the operation of the write that the function made through the chain.
	// If unsure is set, that write did not carry the function's own context.
	wrote  atomic.Pointer[Op]
	unsure atomic.Bool
	called atomic.Bool // its latest run has handed that write to the chain

	asked      atomic.Bool // the function has asked its own context for a key
	namesStore atomic.Bool // its policy has a Key.Store
	wroteAside atomic.Bool // see [Scope.WroteAside]

	// These are guarded by the operation's lock.
	turn, topsTurn int // its runs so far, and those of its top as it was last admitted
	finished       bool
	innerWrote     bool // a Do inside it has made a write by other means
	mayWrite       bool // its doubt is that of a write, and not of a query
	aside          bool // its doubt is that of a query, beside the chain's write
}

// BeginRun begins a use of Do, and returns the context for its function.
// [Run.Finish] must follow.
func BeginRun(ctx context.Context, fn Function) (context.Context, *Run) {
	outer := ScopeOf(ctx)
	r := &Run{Function: fn, owns: outer.Op() == nil}
	if r.owns {
		outer = &declare(nil, "").decl.scope
		outer.op.decl.doOwns = true
	}
	r.Harmless = r.Harmless || r.Basis != safety.Nothing && outer.op.IsLookup()
	r.given, r.scope = outer.op, Scope{outer: outer, run: r}
	r.place()
	r.inheritDoubt()
	r.rises, r.keyReads = r.scope.op.decl.nest.rises.Load(), r.scope.op.decl.keyReads.Load()
	return context.WithValue(ctx, scopeKey{}, &r.scope), r
}

// Op returns the operation of the function's write.
func (r *Run) Op() *Op {
	if op := r.wrote.Load(); op != nil {
		return op
	}
	return r.scope.op
}

// Owns reports whether nobody can use the operation once Do has returned.
func (r *Run) Owns() bool { return r.owns }

// Conclude ends an operation that only this use of Do has known, so that a goroutine which
// outlives the function cannot send the write once Do has called it not applied. It
// reports whether that is still true.
func (r *Run) Conclude() bool {
	op := r.Op()
	op.mu.Lock()
	defer op.mu.Unlock()
	if !r.owns || op.decl.write == nil {
		return true
	}
	op.decl.concluded = !op.busy()
	return op.decl.concluded
}

// TookKey reports whether the function has asked for its key.
func (r *Run) TookKey() bool { return r.scope.op.decl.keyReads.Load() != r.keyReads }

// within reports whether the scope is that of a matching use of Do, or lies inside
// one in the same operation.
func (s *Scope) within(match func(*Run) bool) bool {
	for op := s.Op(); s != nil && s.op == op; s = s.outer {
		if s.run != nil && match(s.run) {
			return true
		}
	}
	return false
}

// DeclaresNoWriteSince reports whether only queries lie between the scope and the given
// one: uses of Do whose function is harmless, and has not called [Scope.ReadKey].
func (s *Scope) DeclaresNoWriteSince(outer *Scope) bool {
	for ; s != outer; s = s.outer {
		if s == nil || s.run == nil || !s.run.Harmless || s.run.asked.Load() {
			return false
		}
		if s.run.owns {
			return outer.Op() == nil
		}
	}
	return true
}

// ReadKey is [Op.ReadKey] for a function that asks its context, as one does to make a write.
func (s *Scope) ReadKey() string {
	if s.run != nil {
		s.run.asked.Store(true)
	}
	return s.op.ReadKey()
}

// inside reports whether the scope is that of the given use of Do, or lies inside it.
func (s *Scope) inside(r *Run) bool {
	return s.within(func(around *Run) bool { return around == r })
}

// top returns the outermost use of Do around this one in its operation, or this one.
func (r *Run) top() (top *Run) {
	r.scope.within(func(around *Run) bool { top = around; return false })
	return top
}

// sent reports whether the function is known to have made op's write through the chain.
func (r *Run) sent(op *Op) bool { return r.wrote.Load() == op && !r.unsure.Load() }

// madeIn reports whether the operation's write is known to be that of the scope's function.
func (op *Op) madeIn(s *Scope) bool {
	return s.within(func(r *Run) bool { return r == op.decl.runs.foundBy || r.sent(op) })
}

// doubted reports whether a function that may not be harmless has left doubt.
func (runs *runs) doubted() bool {
	return slices.ContainsFunc(runs.doubts, func(r *Run) bool { return !r.Harmless || r.mayWrite })
}

// unprotected reports whether a function may have made a write that no key protects.
// A downstream that forgets a key when it fails may have done so, unseen by Do.
func (runs *runs) unprotected() bool {
	return slices.ContainsFunc(runs.doubts, func(r *Run) bool { return r.mayWrite && r.Basis != safety.Key })
}

// Admit lets the function run, or refuses it. [Run.Ended] must follow a run.
// settle is the Timeout.Settle of its policy.
func (r *Run) Admit(a safety.Attempt, settle time.Duration) error {
	if err := r.Refuses(a); err != nil {
		return err
	}
	op := r.scope.op
	if !r.Harmless {
		op.outgrow(a.Store)
	}
	op.mu.Lock()
	defer op.mu.Unlock()
	d := op.decl
	anyones := d.write == nil && d.runs.foundBy == nil && !r.Harmless
	retried := d.runs.ownFailure && (!r.Harmless || d.runs.foundBy.Harmless)
	if !op.state.Applied() && (anyones || retried || op.madeIn(&r.scope)) {
		d.found, d.runs.ownFailure = safety.Undecided, false // it spoke of the runs before this one
	}
	if !r.Harmless {
		op.takeTerms(safety.Terms{Settle: settle, Retention: a.Retention, Store: a.Store})
		if a.Store != "" {
			r.namesStore.Store(true)
			d.runs.namedBy = r
		}
		d.runs.unkeyed = r.Basis == safety.Nothing && !op.state.AtRisk()
	}
	op.state = op.state.Leave(a.Now)
	r.turn++
	r.called.Store(false)
	r.found, r.topsTurn = false, r.top().turn
	return nil
}

// Ended records a run, with the outcome that its error gives. marked says that the
// error itself tells of a write which may have been applied.
func (r *Run) Ended(outcome safety.Outcome, marked bool) {
	wrote := r.wrote.Load()
	var chain safety.State
	if wrote != nil {
		chain = wrote.State()
	}
	op := r.scope.op
	op.mu.Lock()
	defer op.unlock()
	runs := &op.decl.runs
	runs.nestedWrote = runs.nestedWrote || op.decl.nest.rises.Load() != r.rises && op.NestedAtRisk()

	// A write that did not carry the function's context may have been someone else's.
	contradicts := chain.Applied() != (outcome == safety.Succeeded) || outcome == safety.Unknown && !chain.InDoubt()
	// A run that succeeds without the chain may have written, whatever became of an earlier run's request.
	claimsWrite := marked || outcome == safety.Succeeded && !r.called.Load()
	switch {
	case wrote != nil && contradicts && (r.unsure.Load() || claimsWrite && !chain.AtRisk()):
		r.raiseDoubt(!r.Harmless)
		runs.claimed = runs.claimed || outcome == safety.Succeeded && !r.unsure.Load()
	case chain.Applied():
		r.liftDoubt()
	case r.innerWrote && outcome != safety.Succeeded:
		r.raiseDoubt(true)
	case wrote != nil: // the chain's record decides
	case outcome == safety.Succeeded:
		r.succeeded(marked)
	case outcome == safety.Unknown:
		r.raiseDoubt(r.seemsToWrite())
	case r.Basis != safety.Key && !r.Harmless:
		op.state = op.state.Untie()
	case r.Harmless:
		runs.declined = true
	}
	if wrote == nil && outcome.NotApplied() {
		r.failedSinceLookup(outcome)
	}
}

// seemsToWrite reports whether the function is to be taken for a write. One that is
// said to be keyed is a query only if the user's code cannot have the key.
func (r *Run) seemsToWrite() bool {
	op := r.scope.op
	return !r.Harmless && (r.Basis != safety.Key || op.decl.keyReads.Load() > 0 || op.BodyKey() != "")
}

// succeeded records a success that the chain has not seen.
func (r *Run) succeeded(thenFailed bool) {
	op := r.scope.op
	d := op.decl
	r.liftDoubt()
	d.runs.succeeded = true
	if thenFailed {
		d.runs.toldAt = time.Now() // only a write is marked Succeeded, even under Idempotent
	}
	owns := thenFailed || r.TookKey() || d.write == nil && op.madeIn(&r.scope)
	if r.seemsToWrite() || owns && !r.Harmless {
		d.runs.wrote, d.runs.lastEnd = true, time.Now()
		r.scope.within(func(around *Run) bool { around.innerWrote = around.innerWrote || around != r; return false })
	}
	// A query may read the key of the context's operation, to ask about its write.
	if owns && (!r.Harmless || d.follows != nil) {
		d.runs.doneBy = r
	}
}

func (r *Run) raiseDoubt(mayWrite bool) {
	d := r.scope.op.decl
	if !slices.Contains(d.runs.doubts, r) {
		d.runs.doubts, r.aside = append(d.runs.doubts, r), r.Harmless && d.write != nil
	}
	r.mayWrite, d.runs.lastEnd = r.mayWrite || mayWrite, time.Now()
	if r.mayWrite && r.Basis == safety.KeyOnSuccess {
		r.scope.op.spendOuters()
	}
}

// liftDoubt lifts only the doubt of this use of Do. Any other may be another write's.
func (r *Run) liftDoubt() {
	runs := &r.scope.op.decl.runs
	runs.doubts = slices.DeleteFunc(runs.doubts, func(other *Run) bool { return other == r })
}

// Finish ends the use of Do, which failed if it returns an error or panics.
func (r *Run) Finish(failed bool) {
	if wrote := r.wrote.Load(); wrote != nil {
		wrote.mu.Lock()
		wrote.decl.runs.failedAfter = failed
		wrote.mu.Unlock()
	}
	op := r.scope.op
	op.mu.Lock()
	runs := &op.decl.runs
	r.finished = true
	leavesDoubt := r.mayWrite && slices.Contains(runs.doubts, r)
	succeeded := !failed || runs.doneBy == r // an error may follow a write that was applied
	writeFailed := failed && (op.decl.write != nil || !r.Harmless)
	// A loop of Do leaves one doubt, however long it runs.
	if at := slices.IndexFunc(runs.doubts, func(other *Run) bool {
		return other != r && other.finished && other.Function == r.Function && other.aside == r.aside && other.mayWrite == r.mayWrite
	}); at >= 0 {
		runs.doubts[at].turn += r.turn // that doubt now stands for these runs too
		r.liftDoubt()
	}
	op.mu.Unlock()
	if earlier := op.decl.follows; earlier != nil && writeFailed {
		earlier.mu.Lock()
		earlier.decl.runs.laterFailed = true
		earlier.mu.Unlock()
	}
	if leavesDoubt || succeeded {
		r.passOn(leavesDoubt)
	}
	r.leave(failed)
}

// Summary returns what is known of the function's write. The operation's record
// speaks for it only if the function made that write, or its lookup found it.
func (r *Run) Summary() Summary {
	op := r.Op()
	s := op.Summary()
	repeats := r.last != nil && r.last != op && r.last.State().AtRisk()

	host := r.scope.op
	host.mu.Lock()
	defer host.mu.Unlock()
	if r.wrote.Load() != nil || r.found {
		if slices.Contains(host.decl.runs.doubts, r) && r.unsure.Load() && !s.Found {
			s.Outcome = safety.Unknown
		}
		return s
	}
	own := Summary{Key: s.Key, Resumed: s.Resumed, NoWrite: s.NoWrite, InDoubt: s.InDoubt || repeats || len(host.decl.runs.doubts) > 0}
	if r.last == op {
		own.Ending, own.Attempts, own.Label = s.Ending, s.Attempts, s.Label
	}
	return own
}
