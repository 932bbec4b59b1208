package operation

// runs is what the chain cannot see of a function that policy.Do runs, and what
// Do cannot see of the chain.
type runs struct {
	callsEnded  uint64 // reads and writes, those of nested operations too
	doubts      int32  // uses of Do whose function may have been applied, unseen by the chain
	lastOutcome Outcome
	succeeded   bool
	nestedWrote bool // a run that has ended made the write of a nested operation
}

// Runs is one use of Do. Several may share an operation, as when a function
// retries a query of its own, so each can lift only the doubt that it raised.
type Runs struct {
	op          *Op
	doubt       bool
	risesBefore uint32
}

// Runs begins a use of Do.
func (op *Op) Runs() Runs { return Runs{op: op, risesBefore: op.nestedRises.Load()} }

// Ended records a run, with the outcome that its error gives.
func (r *Runs) Ended(outcome Outcome) {
	op := r.op
	op.mu.Lock()
	defer op.unlock()
	op.runs.nestedWrote = op.runs.nestedWrote || op.nestedRises.Load() != r.risesBefore && op.NestedAtRisk()
	switch {
	case op.write != nil: // the chain's record decides
	case outcome == Unknown && !r.doubt:
		r.doubt = true
		op.runs.doubts++
	case outcome == Succeeded:
		op.runs.succeeded = true
		if r.doubt {
			r.doubt = false
			op.runs.doubts--
		}
	}
}

// InDoubt reports whether a call or a run has left the operation in doubt.
func (op *Op) InDoubt() bool {
	op.mu.Lock()
	defer op.mu.Unlock()
	return !op.applied && (op.doubt || op.runs.doubts > 0)
}

// RanNestedWrite reports whether another run could repeat a nested operation's write.
func (op *Op) RanNestedWrite() bool {
	op.mu.Lock()
	defer op.mu.Unlock()
	return op.runs.nestedWrote && op.NestedAtRisk()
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
