package operation

import (
	"github.com/saferetry/saferetry/internal/safety"
)

// Do counts the chain's calls, so that it does not retry a failure which the chain has retried.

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
