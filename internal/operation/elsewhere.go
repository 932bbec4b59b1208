package operation

import "context"

// WroteElsewhere notes that the work on ctx has made a write that the chain does not
// see, such as a message in an outbox. No operation or use of Do around it can end as
// "not applied" after that, but one that is keyed may run again.
func WroteElsewhere(ctx context.Context) {
	for s := ScopeOf(ctx); s.Op() != nil; s = s.outer {
		s.op.mu.Lock()
		s.op.decl.runs.wrote = true
		if s.run != nil {
			s.run.innerWrote = true
		}
		s.op.unlock()
	}
}

// WroteInside tells the work on ctx what a stored saga's step has written. The step's
// operation is detached from that work, and counts as it would if it were nested there.
func WroteInside(ctx context.Context, step *Op) {
	step.mu.Lock()
	runs := &step.decl.runs
	elsewhere, atRisk := runs.wrote, step.used() && step.busy() || len(runs.doubts) > 0 || runs.succeeded || step.NestedAtRisk()
	step.mu.Unlock()
	if elsewhere {
		WroteElsewhere(ctx)
	}
	if !atRisk {
		return
	}
	for op := From(ctx); op != nil; op = op.decl.parent {
		op.decl.nest.detached.Store(true)
		op.decl.nest.rises.Add(1)
	}
}
