package saga

import (
	"errors"
	"fmt"
	"time"

	"github.com/saferetry/saferetry/policy"
)

// maxUnattended is how long a saga that is due waits for a process whose
// definition fits it. It outlasts a restart, but not a person's patience.
const maxUnattended = 10 * time.Minute

// ErrOtherDefinition means that a saga needs a step, an undo, an inquiry or a type
// of data that this process's definition lacks, and is left to another process.
var ErrOtherDefinition = errors.New("the saga is left to a process with another definition")

// WithoutSteps returns a definition for a program that lists, cancels and answers
// the sagas of that name, and runs none. If the program lacks the type of the data
// too, T can be [encoding/json.RawMessage].
func WithoutSteps[T any](name string) (*Saga[T], error) {
	if err := checkName("name", name); err != nil {
		return nil, fmt.Errorf("saga %.60q: %w", name, err)
	}
	return &Saga[T]{name: name}, nil
}

// Accepts returns nil if a driver should run state with this definition. During a
// deployment another process may have what this one lacks, and then the error
// matches [ErrOtherDefinition].
//
// Unattended is how long the saga has been due with no process running it. After
// ten minutes, or half of [Config.Timeout] if that is less, any definition with steps
// accepts it. So a step that is really gone halts the saga, unless its deadline
// passes before it gets there.
func (s *Saga[T]) Accepts(state State, unattended time.Duration) error {
	if !state.Status().Active() || len(s.order) > 0 && unattended >= min(maxUnattended, s.timeout/2) {
		return nil
	}
	m := move[T]{saga: s, progress: state.p}
	if lack := m.lack(); lack != "" {
		return fmt.Errorf("%w: %s", ErrOtherDefinition, lack)
	}
	return nil
}

// lack says what the definition lacks for the rest of the saga's way, or returns "".
func (m *move[T]) lack() string {
	direction := 1
	if m.Undoing {
		direction = -1
	}
	for i := m.At; i >= 0 && i < len(m.Steps); i += direction {
		t, began := m.taskAt(i), m.Steps[i].Outline
		switch {
		case t.run == nil && !m.passesOver(i):
			return "this one has no " + m.label(i, m.Undoing)
		case t.inquire == nil && began.inquires(m.Undoing):
			return "this one has no inquiry for " + m.label(i, m.Undoing)
		}
	}
	if _, err := decode[T](m.Data); err != nil {
		return err.Error()
	}
	return ""
}

// outline is what a step had when its saga began. With it, a process that lacks the
// step can judge an answer, and knows an undo that it lacks from one that never
// existed. It is nil in a state that the first release has stored.
type outline struct {
	Undo        bool          `json:"undo,omitzero"`
	Inquire     bool          `json:"inquire,omitzero"`
	InquireUndo bool          `json:"inquireUndo,omitzero"`
	Settle      time.Duration `json:"settle,omitzero"`
}

func (s *Saga[T]) outline(step string) *outline {
	action, undo := s.actions[step], s.undos[step]
	return &outline{
		Undo: undo.run != nil, Inquire: action.inquire != nil, InquireUndo: undo.inquire != nil,
		Settle: max(action.settle, undo.settle),
	}
}

func (o *outline) inquires(undo bool) bool {
	return o != nil && (undo && o.InquireUndo || !undo && o.Inquire)
}

// hasUndo reports whether a step has an undo here, or had one when the saga began.
// Known is false if neither the definition nor the state can say.
func (m *move[T]) hasUndo(step int) (has, known bool) {
	undo, defined := m.saga.undos[m.Steps[step].Name]
	began := m.Steps[step].Outline
	return undo.run != nil || began != nil && began.Undo, defined || began != nil
}

// passesOver reports whether compensation has nothing to do at a step.
func (m *move[T]) passesOver(step int) bool {
	has, known := m.hasUndo(step)
	// A process that had the undo made the step current, or has begun the undo.
	chosen := step == m.At && m.Next != "" && m.Handover.IsZero() || m.Steps[step].Undo.Begun
	// A program without steps cannot know of an undo that was added since the saga began.
	return m.Undoing && known && !has && !chosen && len(m.saga.order) > 0
}

// noteUndo adds to the current step's outline that it has an undo, so that a process
// with the definition that began the saga does not pass over it.
func (m *move[T]) noteUndo() {
	step := &m.Steps[m.At]
	if step.Outline != nil && m.saga.undos[step.Name].run != nil {
		step.Outline = new(*step.Outline) // earlier states share it
		step.Outline.Undo = true
	}
}

// settle is the current step's Settle, or its transport's if that is longer. The state
// gives the step's if the definition cannot.
func (m *move[T]) settle() time.Duration {
	own := m.task().settle
	if began := m.Steps[m.At].Outline; m.task().run == nil && began != nil {
		own = began.Settle
	}
	return max(own, m.current().Settle, m.Ticket.Terms.Settle) // after a crash, only the ticket has the transport's
}

// noteSettle keeps the transport's Settle for the undos, since the ticket goes with its operation.
func (m *move[T]) noteSettle() {
	if r := m.current(); m.Ticket.Terms.Settle > m.task().settle {
		r.Settle = max(r.Settle, m.Ticket.Terms.Settle)
	}
}

// takeOver schedules the current operation again. The process that scheduled it
// lacked the step, so it knew neither its timeout nor, perhaps, its Settle.
func (m *move[T]) takeOver() {
	switch r := m.current(); {
	case !r.Begun:
		if m.enter(m.At); !m.status().Active() {
			m.what = "has nothing to undo"
		}
	case !m.open() && m.unsettled(m.Handover):
		r.Outcome, m.Handover = policy.Unknown, time.Time{}
		m.haltInDoubt(m.task(), "it was answered as not found while a request could still be on its way; look again")
	default:
		m.schedule(m.Next, time.Time{})
	}
}
