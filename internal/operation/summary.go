package operation

import (
	"slices"

	"github.com/saferetry/saferetry/internal/safety"
)

// Summary is the state of an operation at one moment.
type Summary struct {
	Ending          // of the last call, with the outcome of the whole operation
	Key      string // "" if none has been made
	Attempts int
	Label    string // names the write that it is bound to

	// Recorded says that Outcome rests on a write through the chain, or on a
	// finding. Otherwise only the error that the work ended with can tell.
	Recorded bool
	Found    bool // a finding has settled it
	// InDoubt says that an error which claims "not applied" cannot be believed.
	InDoubt bool
	Resumed bool
	Doubted bool // the work may have had another write than the one on record, which has not succeeded
	Done    bool // a function has made a write by other means than the chain
	Redone  bool // it has done so after its lookup found no trace of the earlier tries
	Job     bool // its success rests on a 202
	NoWrite bool // no write has reached the chain on its context, even in a nested operation

	// Undecided says that the caller has looked the write up in vain, so that a nil
	// error is that of the search, and not of the work.
	Undecided bool

	Replayed  bool // the last answer came from the key's record
	NotNew    bool // the key was said to be new, and the downstream had a record of it
	SettledBy Settlement
}

// Summary returns the operation's state. It is Unknown while a call is in flight.
func (op *Op) Summary() Summary {
	keyInDoubt := op.keyInDoubt()
	op.mu.Lock()
	defer op.mu.Unlock()
	var last Ending
	if op.decl != nil {
		last = op.decl.last
	}
	s := op.summary(last, op.calls)
	s.InDoubt = s.InDoubt || keyInDoubt && !s.Recorded // only a request takes that doubt over
	return s
}

// SummaryAt returns the state as it would be if one call in flight ended now.
func (op *Op) SummaryAt(end Ending) Summary {
	op.mu.Lock()
	defer op.mu.Unlock()
	return op.summary(end, op.calls-1)
}

func (op *Op) summary(end Ending, calls int32) Summary {
	s := Summary{
		Ending: end, Key: op.key, Attempts: int(op.attempts), InDoubt: op.state.AtRisk() || calls > 0,
		Replayed: op.replayed, NotNew: op.notNew, SettledBy: op.settledBy,
	}
	if d := op.decl; d != nil {
		s.InDoubt = s.InDoubt || op.NestedAtRisk() || slices.ContainsFunc(d.runs.doubts, func(r *Run) bool { return !r.aside || d.runs.claimed })
		s.Resumed, s.Doubted, s.Done = d.resumed, d.runs.doubted() || d.runs.laterFailed || d.fannedOut, d.runs.wrote
		s.Found, s.Job = d.found != safety.Undecided, op.onlyAccepted()
		s.Undecided = d.resumed && d.undecided && !d.runs.succeeded && !op.NestedAtRisk()
		s.Redone = d.runs.doneBy != nil && d.runs.doneBy == d.runs.foundBy
		s.Recorded = d.write != nil || s.Found || op.strayed
		s.NoWrite = d.write == nil && d.nest.rises.Load() == 0
		if d.write != nil {
			s.Label = d.write.Label
		}
		if !end.Outcome.NotApplied() || d.found == safety.Failed {
			s.Outcome = outcomeOf(d.found, end.Outcome)
		}
	}
	s.Outcome = op.state.Outcome(s.Outcome)
	if op.strayed || (s.InDoubt || s.Done) && s.Outcome.NotApplied() {
		s.Outcome = safety.Unknown
	}
	return s
}

// outcomeOf returns what a finding that was believed makes of the last outcome.
func outcomeOf(found safety.Finding, last safety.Outcome) safety.Outcome {
	switch found {
	case safety.Failed:
		return safety.Permanent
	case safety.NotFound:
		return safety.Transient
	}
	return last
}
