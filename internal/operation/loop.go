package operation

import (
	"maps"
	"slices"
	"time"

	"github.com/saferetry/saferetry/internal/safety"
)

// A function that calls Begin and Do may itself be called in a loop. If it writes by
// other means than the chain, only its code and its key can show that it is a repeat.

// doubtsByStem holds the operations in which one function has left doubt, or has written
// under a key that names its write. It finds them by the stems of their keys.
type doubtsByStem map[string][]*Op

// rivalsOf returns the operations whose keys do not tell them from op.
func (d doubtsByStem) rivalsOf(op *Op) []*Op {
	if op.decl.given != "" {
		return slices.Concat(d[op.stem()], d[""])
	}
	return slices.Concat(slices.Collect(maps.Values(d))...)
}

// root returns the outermost operation's record, or nil if no other operation could
// repeat the function's write.
func (r *Run) root() *nest {
	if d := r.scope.op.decl; !r.owns && d.follows == nil && !r.Harmless {
		return &d.root.decl.nest
	}
	return nil
}

func (op *Op) hasKeyOf(other *Op) bool {
	other.mu.Lock()
	defer other.mu.Unlock()
	return op.decl.given != "" && op.decl.given == other.key
}

// passOn tells the function's next use under the same root how this one has ended. A
// success or a new doubt replaces any doubt under the same key.
func (r *Run) passOn(inDoubt bool) {
	op, n := r.scope.op, r.root()
	if n == nil {
		return
	}
	keep := inDoubt || op.doneByName()
	n.mu.Lock()
	defer n.mu.Unlock()
	doubts := n.functions[r.Code]
	if len(doubts) == 0 && !keep {
		return
	}
	stem := op.stem()
	for _, at := range [...]string{stem, ""} {
		left := slices.DeleteFunc(doubts[at], func(earlier *Op) bool {
			return earlier == op && keep || earlier != op && op.hasKeyOf(earlier) || !earlier.wholeInDoubt() && !earlier.doneByName()
		})
		if len(left) == 0 {
			delete(doubts, at)
		} else {
			doubts[at] = left
		}
	}
	if !keep {
		return
	}
	if n.functions == nil {
		n.functions = map[uintptr]doubtsByStem{}
	}
	if doubts == nil {
		doubts = doubtsByStem{}
		n.functions[r.Code] = doubts
	}
	doubts[stem] = append(doubts[stem], op)
}

// inside reports whether the operation began on the other's context, as in a loop that assigns to ctx.
func (op *Op) inside(other *Op) bool {
	for op != nil && op != other {
		op = op.decl.parent
	}
	return op != nil
}

func (op *Op) wholeInDoubt() bool {
	op.mu.Lock()
	defer op.mu.Unlock()
	return op.whole().InDoubt()
}

// doneByName reports whether a function has made its write under a key that names it.
// It may have said so itself, or the write may have been found applied.
func (op *Op) doneByName() bool {
	op.mu.Lock()
	wrote := op.decl.runs.wrote || op.decl.write == nil && op.state.Applied()
	op.mu.Unlock()
	return wrote && op.named()
}

// mayRepeat reports whether the same function in op may repeat its write in earlier.
// A key that names the write decides, then a ticket, and only then the nesting.
func (op *Op) mayRepeat(earlier *Op) bool {
	switch {
	case op.hasKeyOf(earlier) && op.named():
		return earlier.wholeInDoubt() || earlier.doneByName()
	case !op.hasKeyOf(earlier) && op.savesTickets() && earlier.savesTickets():
		return false // a repeat would have been restored from the other's ticket
	}
	return earlier.wholeInDoubt() && (op.wrappedWith(earlier) || op.inside(earlier) && !earlier.Used())
}

// repeated returns the operation whose write this use may repeat, or nil.
func (r *Run) repeated() (found *Op) {
	op, n := r.scope.op, r.root()
	if n == nil {
		return nil
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	doubts := n.functions[r.Code]
	if len(doubts) == 0 {
		return nil
	}
	for _, earlier := range doubts.rivalsOf(op) {
		if earlier != op && (found == nil || op.hasKeyOf(earlier)) && op.mayRepeat(earlier) {
			found = earlier
		}
	}
	return found
}

// inheritDoubt resumes the operation from an earlier one, in which the same function
// may have made the same write.
func (r *Run) inheritDoubt() {
	op, earlier := r.scope.op, r.repeated()
	if earlier == nil {
		return
	}
	earlier.mu.Lock()
	m, theirs, runs := earlier.state.Memory(""), earlier.whole(), &earlier.decl.runs
	// If the earlier operation ran nothing and only found the write applied, it still knows
	// whether the runs before it had a key to protect them.
	onlyFound := earlier.state.Applied() && !runs.wrote && len(runs.doubts) == 0
	m.Protection, m.Sent = safety.Protection{Key: noKey}, runs.unprotected() || onlyFound && m.Sent && m.Basis == safety.Nothing
	if runs.wrote || theirs.Applied() { // a lookup may not show that write yet
		theirs = safety.State{}.Learn(safety.Result{At: runs.lastEnd})
	}
	var terms safety.Terms // after a success, the same key may go to another store
	if runs.doubted() && !earlier.state.Applied() {
		terms = earlier.decl.terms
	}
	earlier.mu.Unlock()
	if op.hasKeyOf(earlier) {
		m.Key = op.decl.given
	}

	op.mu.Lock()
	defer op.unlock()
	// A Resume under the same key knows less than the operation that saw the runs.
	own := op.state.Memory("")
	knowsLess := m.Key != noKey && !own.Sent && !own.Accepted && !op.used() && len(op.decl.runs.doubts) == 0
	if !op.state.AtRisk() || knowsLess && op.state.InDoubt() {
		if op.state.AtRisk() && !own.FirstSent.IsZero() && own.FirstSent.Before(m.FirstSent) {
			m.FirstSent = own.FirstSent
		}
		m.Rejected = m.Rejected || own.Rejected
		op.state, op.decl.repeats = safety.Resume(m, time.Now()), true
		op.takeTerms(terms)
	} else if m.Key != noKey && own.Sent && own.Basis == safety.Nothing { // its lookup must wait for the other's runs too
		op.state = op.state.Join(theirs)
		op.takeTerms(safety.Terms{Settle: terms.Settle})
	}
}
