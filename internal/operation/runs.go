package operation

// runs is what the chain cannot see of a function that policy.Do runs, and what
// Do cannot see of the chain.
type runs struct {
	doubt     bool // a run that sent no write through the chain may have been applied
	succeeded bool

	callsEnded  uint64 // reads and writes, those of nested operations too
	lastOutcome Outcome
}

// Ran records a run that sent no write through the chain.
func (op *Op) Ran(outcome Outcome) {
	op.mu.Lock()
	defer op.unlock()
	switch outcome {
	case Succeeded:
		op.runs.succeeded, op.runs.doubt = true, false
	case Unknown:
		op.runs.doubt = true
	}
}

// InDoubt reports whether a call or a run has left the operation in doubt.
func (op *Op) InDoubt() bool {
	op.mu.Lock()
	defer op.mu.Unlock()
	if op.applied || op.runs.succeeded && op.write == nil && !op.runs.doubt {
		return false
	}
	return op.doubt || op.runs.doubt
}

// NestedAtRisk reports whether an operation inside this one may have been applied.
func (op *Op) NestedAtRisk() bool {
	return op.nested.Load() > 0
}

// CallEnded notes that the chain has finished with a call on this operation's
// context. A nil operation ignores it.
func (op *Op) CallEnded(outcome Outcome) {
	for ; op != nil; op = op.parent {
		op.mu.Lock()
		op.runs.callsEnded++
		op.runs.lastOutcome = outcome
		op.mu.Unlock()
	}
}

// LastCall returns how many calls have ended, and the outcome of the last.
func (op *Op) LastCall() (ended uint64, outcome Outcome) {
	op.mu.Lock()
	defer op.mu.Unlock()
	return op.runs.callsEnded, op.runs.lastOutcome
}

// Applied reports whether the write through the chain succeeded.
func (op *Op) Applied() bool {
	op.mu.Lock()
	defer op.mu.Unlock()
	return op.applied
}
