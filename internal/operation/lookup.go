package operation

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"github.com/saferetry/saferetry/internal/safety"
)

// Lookup is a way to ask what became of a write.
type Lookup struct {
	// Ask puts one question. Its context lends the operation's key, and cannot write.
	Ask func(context.Context) safety.Finding
	// Pause waits before the next question, for at least the given time. It
	// returns false if no more may be asked. failures counts those that were
	// left Undecided.
	Pause func(atLeast time.Duration, failures int) bool
	// Flawed, which may be nil, hears why the last answer is taken for Undecided.
	Flawed func(Flaw)
	Settle time.Duration
	// For is the use of Do that the lookup was given to, or nil for the chain's.
	For *Run
	// Polls says that the questions are the polls of a job, and not the user's lookup.
	Polls bool
}

// LookUp asks until a finding is believed, and returns that, or else Undecided.
func (op *Op) LookUp(ctx context.Context, l Lookup) safety.Finding {
	ctx, asker := op.ForLookup(ctx)
	for failures, usesChain := 0, op.chainUse(l); ; {
		asked := time.Now() // the answer may be as old as the question
		f := l.Ask(ctx)
		reads := asker.endQuestion()
		if reads.expected = usesChain.Load(); reads.answered != nil {
			usesChain.Store(true)
		}
		absent, flaw := f == safety.NotFound || f == safety.Failed, reads.flaw(f)
		if absent && l.For != nil && op.claimed() {
			flaw = Contradicted
		}
		if flaw != NoFlaw {
			if f, absent = safety.Undecided, false; l.Flawed != nil {
				l.Flawed(flaw)
			}
			if flaw != ReadFailed {
				return f // asking again would not help
			}
		}

		op.mu.Lock()
		state, cleared := op.state, op.state
		if l.For != nil {
			state, cleared = l.For.asLookedUp(op.whole()), l.For.asLookedUp(op.unplaced())
		}
		believed := op.find(state, f, asked, l.Settle, ByLookup)
		if believed && f == safety.NotFound && op.decl != nil {
			op.noteCleared(cleared, reads.reached)
		}
		if believed && l.For != nil {
			op.bindTo(l.For, f)
		}
		op.unlock()
		switch {
		case believed:
			return f
		case !state.InDoubt(), absent && l.Settle == 0, f == safety.NotFound && state.Accepted():
			return safety.Undecided
		case absent && state.Unsettled(asked, l.Settle) > 0:
			if !l.Pause(state.Unsettled(time.Now(), l.Settle), 0) {
				return op.cutLookupShort()
			}
		default:
			if failures++; !l.Pause(0, failures) {
				return op.cutLookupShort()
			}
		}
	}
}

// claimed reports whether a function has said that it made the write by other means than
// its request. A lookup for that request need not see such a write.
func (op *Op) claimed() bool {
	op.mu.Lock()
	defer op.mu.Unlock()
	return op.decl.runs.claimed
}

// asLookedUp returns the state that the function's lookup speaks of. No key ties the runs
// of a harmless function together, nor does a key that is kept only on success, so a failure
// on record may be only one run's. That holds too if a Do inside this one has made the runs.
// A run that has succeeded may not show until Settle has passed. The lock must be held.
func (r *Run) asLookedUp(state safety.State) safety.State {
	d := r.Op().decl
	state = state.Prolong(d.runs.toldAt)
	inherited := d.resumed || d.repeats || d.runs.declined // there may have been runs before Do's

	inner := 0 // two functions may make one write, so their runs count together
	for _, run := range d.runs.doubts {
		if run != r && run.scope.inside(r) && (r.Basis != safety.Key || r.Harmless) {
			inner += run.untiedRuns()
		}
	}
	if runs := max(r.untiedRuns(), inner); runs > 1 || runs > 0 && inherited {
		return state.Untie()
	}
	return state
}

// untiedRuns counts the function's runs, if no key ties them together.
func (r *Run) untiedRuns() int {
	if r.Harmless || r.Basis == safety.KeyOnSuccess {
		return r.turn
	}
	return 0
}

// chainUse returns where it is noted that the lookup reads through the chain. The note
// outlasts the call if the operation does, since a cache's answer does too.
func (op *Op) chainUse(l Lookup) *atomic.Bool {
	switch {
	case l.For != nil:
		return &op.decl.doLooksByChain
	case op.decl != nil && !l.Polls:
		return &op.decl.looksByChain
	}
	return new(atomic.Bool)
}

// bindTo notes that a function's lookup has spoken for the operation, so that the
// finding is not taken to speak of any other write.
func (op *Op) bindTo(r *Run, f safety.Finding) {
	r.found, op.decl.runs.foundBy, op.decl.runs.ownFailure = true, r, false
	if runs := &op.decl.runs; f != safety.Applied {
		runs.doubts = slices.DeleteFunc(runs.doubts, func(other *Run) bool { return other.scope.inside(r) })
	}
}

// failedSinceLookup believes a run's failure, if the function's lookup has found no trace of
// an earlier process's runs. The lock must be held.
func (r *Run) failedSinceLookup(outcome safety.Outcome) {
	op := r.scope.op
	d := op.decl
	if !d.resumed || d.runs.foundBy != r || d.write != nil || op.whole().AtRisk() {
		return
	}
	if d.cleared != nil && d.cleared.asked != nil {
		return // only a request would show whether the host that was asked is the write's
	}
	r.found, d.runs.ownFailure = true, true
	if d.found = safety.NotFound; outcome == safety.Permanent {
		d.found = safety.Failed
	}
}

func (op *Op) cutLookupShort() safety.Finding {
	if op.decl != nil {
		op.decl.lookupCutShort.Store(true)
	}
	return safety.Undecided
}

// LookupCutShort reports whether a lookup has run out of time or attempts, so that
// asking again later may still settle the doubt.
func (op *Op) LookupCutShort() bool { return op.decl != nil && op.decl.lookupCutShort.Load() }

// CanLookUp reports whether the operation is in doubt, and a lookup by its key
// would speak of all that doubt. scope and store are the request's, and its Key.Store.
func (op *Op) CanLookUp(scope *Scope, store string) bool {
	op.mu.Lock()
	here := op.state.InDoubt() && !op.leftElsewhere(scope, store)
	op.mu.Unlock()
	return here && op.mayLookUp()
}

// KeyReused reports whether the downstream holds the key for another request. A lookup
// would find that one, whereas the job that a later attempt begins is this write's own.
func (op *Op) KeyReused() bool {
	op.mu.Lock()
	defer op.mu.Unlock()
	return op.keyReused
}

func (op *Op) mayLookUp() bool {
	op.mu.Lock()
	defer op.mu.Unlock()
	if d := op.decl; d != nil && (d.repeats && op.state.Memory("").Key != op.key || op.NestedAtRisk()) {
		return false
	}
	return !op.strayed && !op.blind
}

// ForLookup returns a context whose operation has this one's key and key store,
// and cannot write.
func (op *Op) ForLookup(ctx context.Context) (context.Context, *Op) {
	op.mu.Lock()
	defer op.mu.Unlock()
	asker := declare(nil, op.key)
	asker.decl.readOnly = true
	if under, seen := op.state.Under(); seen {
		asker.decl.asksAbout = under
	}
	if op.decl != nil {
		asker.decl.hosts, asker.decl.terms.Store = op.decl.hosts, op.decl.terms.Store
	}
	return asker.enterContext(ctx)
}

// AsksAt returns the key store that a lookup's requests must go to, or "".
func (op *Op) AsksAt() string {
	if op == nil || op.decl == nil {
		return ""
	}
	return op.decl.root.decl.asksAbout.Store
}
