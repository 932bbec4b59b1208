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

// WroteInside notes that the work on ctx has run a stored saga, whose writes keep their
// own records. They count as those of a nested operation, so the work is not run again.
func WroteInside(ctx context.Context) {
	for op := From(ctx); op != nil; op = op.decl.parent {
		op.decl.nest.detached.Store(true)
		op.decl.nest.rises.Add(1)
	}
}
