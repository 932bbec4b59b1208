package operation

// Summary is the state of an operation at one moment.
type Summary struct {
	Ending          // of the last call, with the outcome of the whole operation
	Key      string // "" if none has been made
	Attempts int
	Label    string // of the bound write
	Wrote    bool   // a write has passed through the chain
}

// Summary returns the operation's state. It is Unknown while a call is in flight.
func (op *Op) Summary() Summary {
	op.mu.Lock()
	defer op.mu.Unlock()
	return op.summary(op.lastEnding(), op.calls)
}

// SummaryAt returns the state as it would be if one call in flight ended now.
func (op *Op) SummaryAt(end Ending) Summary {
	op.mu.Lock()
	defer op.mu.Unlock()
	return op.summary(end, op.calls-1)
}

func (op *Op) summary(end Ending, calls int32) Summary {
	s := Summary{Ending: end, Key: op.key, Attempts: int(op.attempts)}
	if op.write != nil {
		s.Wrote, s.Label = true, op.write.Label
	}
	switch {
	case op.strayed:
		s.Outcome = Unknown
	case op.applied:
		s.Outcome = Succeeded
	case op.atRisk() || calls > 0 || op.runs.doubts > 0 || op.nested.Load() > 0:
		s.Outcome = Unknown
	}
	return s
}
