package operation

import (
	"slices"
	"time"

	"github.com/saferetry/saferetry/internal/safety"
)

// A function that calls Begin and Do may itself be called in a loop. If it writes by
// other means than the chain, only its code and its key can show that it is a repeat.

// functionID finds a function by its code, and by the stem of its key.
type functionID struct {
	code uintptr
	stem string
}

// root returns the outermost operation's record, or nil if the function has no
// operation of its own inside that one.
func (r *Run) root() *nest {
	if d := r.scope.op.decl; d.parent != nil && d.follows == nil && !r.Harmless {
		return &d.root.decl.nest
	}
	return nil
}

func (r *Run) id() functionID { return functionID{r.Code, r.scope.op.stem()} }

func (op *Op) hasKeyOf(other *Op) bool {
	return op.decl.given != "" && op.decl.given == other.decl.given
}

// passOn tells the function's next use under the same root how this one has ended. A
// success or a new doubt replaces any doubt under the same key.
func (r *Run) passOn(inDoubt bool) {
	op, n := r.scope.op, r.root()
	if n == nil {
		return
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.functions == nil {
		if !inDoubt {
			return
		}
		n.functions = map[functionID][]*Op{}
	}
	id := r.id()
	doubts := slices.DeleteFunc(n.functions[id], func(earlier *Op) bool {
		return earlier == op && inDoubt || earlier != op && op.hasKeyOf(earlier) || !earlier.wholeInDoubt()
	})
	if inDoubt {
		doubts = append(doubts, op)
	}
	if n.functions[id] = doubts; len(doubts) == 0 {
		delete(n.functions, id)
	}
}

func (op *Op) wholeInDoubt() bool {
	op.mu.Lock()
	defer op.mu.Unlock()
	return op.whole().InDoubt()
}

// repeated returns the operation whose doubt this use may repeat, or nil. Both must be
// inside one that guards a loop.
func (r *Run) repeated() (found *Op) {
	op, n := r.scope.op, r.root()
	if n == nil {
		return nil
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	if len(n.functions) == 0 {
		return nil
	}
	for _, earlier := range n.functions[r.id()] {
		if earlier != op && (found == nil || op.hasKeyOf(earlier)) && earlier.wholeInDoubt() && op.wrappedWith(earlier) {
			found = earlier
		}
	}
	return found
}

// inheritDoubt resumes the operation from an earlier one, in which the same function
// has left doubt.
func (r *Run) inheritDoubt() {
	op, earlier := r.scope.op, r.repeated()
	if earlier == nil {
		return
	}
	earlier.mu.Lock()
	m := earlier.state.Memory("")
	m.Protection, m.Sent = safety.Protection{Key: noKey}, earlier.decl.runs.unprotected()
	earlier.mu.Unlock()
	if op.hasKeyOf(earlier) {
		m.Key = op.decl.given
	}

	op.mu.Lock()
	defer op.unlock()
	if !op.state.AtRisk() {
		op.state, op.decl.repeats = safety.Resume(m, time.Now()), true
	}
}
