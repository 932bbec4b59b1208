package saga

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/saferetry/saferetry/policy"
)

// ErrStale means that a resolution answers a halt that the saga is not in:
// somebody else has resolved it, say.
var ErrStale = errors.New("the resolution is not for the saga's present halt")

// Resolution is a person's answer to a [Halt]. The saga takes it on trust.
type Resolution[T any] struct {
	// Halt is the [Halt.Number] that is being answered, so that a late answer
	// cannot be taken for one to the next question.
	Halt int `json:"halt"`

	// Finding says what became of the halted operation.
	//
	//   - Applied: it took effect, or has been done by hand. The saga goes on.
	//   - Failed: it was not applied, and is given up. The saga compensates. An
	//     undo cannot be given up, so for one this is the same as NotFound.
	//   - NotFound: it was not applied, and runs again with the same key and fresh
	//     attempts. This is refused before [Step.Settle] has passed, and for a
	//     write that the downstream confirmed.
	//   - Undecided: nothing is claimed, and the saga looks again by itself. Use
	//     it when the inquiry is back up, or a missing step has been restored.
	//     Without a Note, a keyed operation is also repeated, unless its key has
	//     expired or its last answer was final. With a Note it never is: if there
	//     is no inquiry to ask, the note is stored and the saga stays in its halt.
	Finding Finding `json:"finding"`

	// Data, if set, replaces the saga's data, to fill in a result that was lost.
	Data *T `json:"data,omitzero"`

	// Cancel compensates rather than go on. With Applied, the halted action is
	// undone too, so that is refused at a last step with no undo.
	Cancel bool `json:"cancel,omitzero"`

	// Note is kept with the operation: who decided, and on what evidence.
	Note string `json:"note,omitzero"`
}

// Resolve returns the state that follows a person's answer, given at now. It
// runs nothing. The error matches [ErrStale] if the saga is not in that halt.
func (s *Saga[T]) Resolve(state State, r Resolution[T], now time.Time) (State, error) {
	m := move[T]{saga: s, progress: state.p.clone(), now: now.UTC()}
	if err := m.resolve(r); err != nil {
		return state, fmt.Errorf("resolving saga %s %q: %w", s.name, m.ID, err)
	}
	return State{m.progress}, nil
}

func (m *move[T]) resolve(r Resolution[T]) (err error) {
	if err := m.checkResolution(r); err != nil {
		return err
	}
	if r.Data != nil {
		if m.Data, err = replace(m.Data, r.Data); err != nil {
			return err
		}
	}
	m.Cancelled = m.Cancelled || r.Cancel
	onlyNote := r.Finding == Undecided && r.Note != ""
	// Looking again would only find the write that was replayed.
	if onlyNote && !m.canLookAgain() || r.Finding == Undecided && m.Halt.Reason == ReasonReplayed {
		m.current().Note = cmp.Or(r.Note, m.current().Note)
		return nil
	}
	if !m.Deadline.IsZero() {
		m.Deadline = m.Deadline.Add(max(m.now.Sub(m.Halt.Since), 0))
	}
	m.Halt = haltRecord{}
	open := r.Finding == Undecided
	m.Tries = tries{NoRepeat: m.Tries.NoRepeat && open, Partial: m.Tries.Partial && open, AskOnly: onlyNote && m.open()}
	m.follow(r)
	return nil
}

// canLookAgain reports whether the saga has a way out of its halt that does not
// send the halted operation once more.
func (m *move[T]) canLookAgain() bool {
	if !m.open() {
		return !m.current().Begun || m.Halt.Reason == ReasonStepGone || m.Halt.Reason == ReasonLate || m.Halt.Reason == ReasonCorrupt
	}
	if t := m.task(); t.run != nil {
		return t.inquire != nil
	}
	return m.Steps[m.At].Outline.inquires(m.Undoing)
}

func (m *move[T]) checkResolution(r Resolution[T]) error {
	switch {
	case m.Saga != m.saga.name:
		return fmt.Errorf("the state belongs to saga %q", m.Saga)
	case m.status() != Halted:
		return fmt.Errorf("%w: it is %s", ErrStale, m.status())
	case r.Halt != m.Halts:
		return fmt.Errorf("%w: it answers halt %d, and the saga is in halt %d", ErrStale, r.Halt, m.Halts)
	case r.Finding > NotFound:
		return fmt.Errorf("finding is %v, want %v, %v, %v or %v", r.Finding, Undecided, Applied, Failed, NotFound)
	case len(r.Note) > maxTextBytes:
		return fmt.Errorf("the note is %d bytes long, want at most %d", len(r.Note), maxTextBytes)
	case r.Finding == Applied && r.Cancel && !m.Undoing && m.At == len(m.Steps)-1:
		return m.checkLastUndo()
	case !m.open() || !m.runsAgain(r.Finding):
		return nil
	case m.current().is(policy.Succeeded) && m.Undoing:
		return errors.New("the downstream confirmed the undo, so running it again could apply it twice; finish it by hand if need be, then resolve it as applied")
	case m.current().is(policy.Succeeded):
		return errors.New("the downstream confirmed the write, so running it again could apply it twice; resolve it as applied or as failed")
	}
	if m.unsettled(m.now) {
		return fmt.Errorf("a request may be on its way until %s; look again after that", m.current().Abandoned.Add(m.settle()).Format(time.RFC3339))
	}
	return nil
}

func (m *move[T]) checkLastUndo() error {
	switch has, known := m.hasUndo(m.At); {
	case !known:
		return errors.New("this program lacks the last step, so it cannot tell whether that has an undo; answer from one that has the steps")
	case !has:
		return errors.New("the last step has no undo, so it would stand with the others undone; take it back by hand, then resolve it as failed")
	}
	return nil
}

// runsAgain reports whether a finding lets the operation run as if it never had.
func (m *move[T]) runsAgain(f Finding) bool {
	return f == NotFound || f == Failed && m.Undoing
}

func (m *move[T]) follow(r Resolution[T]) {
	op := m.current()
	m.noteSettle()
	if op.is(policy.Permanent) || r.Finding == Failed {
		m.Ticket = ticket(m.memory())
		m.Ticket.Rejected = true
	}
	if r.Finding != Undecided {
		if op.is(policy.Unknown) {
			op.SettledBy = policy.SettledByCaller
		}
		op.Begun = true
		op.Outcome = map[Finding]policy.Outcome{Applied: policy.Succeeded, Failed: policy.Permanent, NotFound: policy.Transient}[r.Finding]
	}
	if op.Begun {
		op.Note = cmp.Or(r.Note, op.Note)
	}
	if r.Finding == Applied && !m.Undoing {
		m.noteUndo()
	}
	name := m.Steps[m.At].Name
	switch {
	case r.Finding == Applied && r.Cancel && !m.Undoing:
		m.At++
		m.compensate("a person cancelled the saga at step " + name)
	case r.Finding == Applied:
		m.goOn()
	case r.Finding == Failed && !m.Undoing:
		m.compensate("a person resolved step " + name + " as failed")
	case m.open():
		m.schedule(nextAsk, time.Time{})
	default:
		m.schedule(nextRun, time.Time{})
	}
}
