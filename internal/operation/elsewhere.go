package operation

import (
	"context"
	"slices"
)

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

// WroteAside notes that a layer's own write may have been applied, during an attempt in the
// scope since. That write belongs to no operation, and would get a new key each time, so no
// use of Do that the layer has begun may run its function again.
func (s *Scope) WroteAside(since *Scope) {
	for ; s != since && s.Op() != nil && s.op == since.Op(); s = s.outer {
		if s.run != nil {
			s.run.wroteAside.Store(true)
		}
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

// MayHaveMade reports whether the work on ctx has tried w through the chain, and has perhaps
// applied it, or may run again and do so. Whoever sends it by other means would not know.
func MayHaveMade(ctx context.Context, w *Write) bool {
	op := From(ctx)
	if op == nil {
		return false
	}
	var makers []*Op
	n := &op.decl.root.decl.nest
	n.mu.Lock()
	for _, id := range idsOf(w, "") {
		makers = append(makers, n.writes[id])
	}
	n.mu.Unlock()
	for ; op != nil; op = op.decl.parent {
		makers = append(makers, op)
	}
	again := ForgetsKey(ctx, "")
	return slices.ContainsFunc(makers, func(maker *Op) bool { return maker != nil && maker.mayMake(w, again) })
}

func (op *Op) mayMake(w *Write, again bool) bool {
	op.mu.Lock()
	defer op.mu.Unlock()
	was := op.decl.write
	if was == nil { // a ticket knows an earlier run's write only by its method and path
		return w.hasSum(op.decl.target) && op.busy()
	}
	if !op.busy() && !again || was.Method != w.Method || was.Path != w.Path || was.Host != w.Host {
		return false
	}
	if w.Key != "" && w.Key == op.key {
		return true
	}
	// A write in doubt may be handed over under another key, but nobody falls back after a success.
	another := op.state.Applied() && op.userKeyOf(was).named && isDerived(w.Key)
	return !another && w.sameURL(was) && w.mayHaveBodyOf(was)
}
