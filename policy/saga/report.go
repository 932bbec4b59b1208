package saga

import (
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"time"

	"github.com/saferetry/saferetry/policy"
)

// The errors of a saga that did not complete.
var (
	ErrCompensated = errors.New("compensated")
	ErrHalted      = errors.New("halted")
)

// Report says where a saga stands, and what it has done.
type Report[T any] struct {
	Saga, ID string
	Status   Status
	Data     T // the zero value if the stored data cannot be read

	// Operations are those that have begun, oldest first.
	Operations []Operation
	// Failure says why the saga turned to compensation, if it has.
	Failure string
	// Cancelled means that the saga was told to begin no further action. If it is
	// halted, it will compensate once resolved, unless its last action was applied.
	Cancelled bool
	// Halt is nil unless the saga is halted.
	Halt *Halt

	// State is for [Saga.Resolve], when the saga runs in memory.
	State State `json:"-"`

	dataErr error
}

// Operation is what is known of one action or undo.
type Operation struct {
	Step      string
	Undo      bool
	Key       string
	Outcome   policy.Outcome
	Attempts  int    // a run that was cut off counts as one
	Status    int    // of the last response to a run that failed, or 0
	LastError string // kept even if a later attempt succeeded
	Note      string // of a person's resolution

	// Replayed says that the last answer came from the key's record, so an earlier
	// request did the work.
	Replayed bool
	// SettledBy says what settled the doubt about it, if there was any.
	SettledBy policy.Settlement
}

// Halt tells a person what a saga is waiting to be told.
type Halt struct {
	// Number counts the saga's halts from 1; a [Resolution] quotes it. It is 0 if
	// the state cannot be read at all, and then only a repair helps.
	Number int
	Reason Reason
	Detail string
	Since  time.Time

	// Operation is the one in question. If it has not begun, it is Transient
	// with no attempts.
	Operation Operation
}

// Reason says why a saga halted. There are few of them, so a reason can label a
// metric; later releases may add more.
type Reason string

// The reasons.
const (
	ReasonInDoubt    Reason = "in doubt"
	ReasonUndoFailed Reason = "undo failed"
	ReasonPanic      Reason = "panic"
	ReasonAsked      Reason = "asked for a person"
	ReasonCorrupt    Reason = "corrupt state"
	ReasonStepGone   Reason = "step is gone"
	ReasonLate       Reason = "too late to run"
	ReasonReplayed   Reason = "replayed"
)

// Report describes a state.
func (s *Saga[T]) Report(state State) Report[T] {
	p := &state.p
	data, err := decode[T](p.Data)
	rep := Report[T]{Saga: p.Saga, ID: p.ID, Status: p.status(), Data: *data, Failure: p.Failure, Cancelled: p.Cancelled, State: state, dataErr: err}
	for i, step := range p.Steps {
		if step.Action.Begun {
			rep.Operations = append(rep.Operations, p.operation(i, false))
		}
	}
	for i, step := range slices.Backward(p.Steps) {
		if step.Undo.Begun {
			rep.Operations = append(rep.Operations, p.operation(i, true))
		}
	}
	if h := p.Halt; h.Reason != "" {
		rep.Halt = &Halt{Number: p.Halts, Reason: h.Reason, Detail: h.Detail, Since: h.Since, Operation: p.operation(p.At, p.Undoing)}
	} else if rep.Status == Halted {
		rep.Halt = &Halt{Reason: ReasonCorrupt, Detail: "the state is empty"}
	}
	return rep
}

func (p *progress) operation(step int, undo bool) Operation {
	r := p.Steps[step].Action
	if undo {
		r = p.Steps[step].Undo
	}
	if !r.Begun {
		r.Outcome = policy.Transient
	}
	return Operation{
		Step: p.Steps[step].Name, Undo: undo, Key: p.key(step, undo),
		Outcome: r.Outcome, Attempts: r.Attempts, Status: r.Status, LastError: r.Error, Note: r.Note,
		Replayed: r.Replayed, SettledBy: r.SettledBy,
	}
}

func (p *progress) label(step int, undo bool) string {
	return Operation{Step: p.Steps[step].Name, Undo: undo}.label()
}

func (o Operation) label() string {
	if o.Undo {
		return "undo " + o.Step
	}
	return o.Step
}

// Err returns nil if the saga completed. Otherwise its [policy.OutcomeOf] is
// Permanent if it matches [ErrCompensated], and Unknown if it matches [ErrHalted]
// or the saga is still active.
//
// A compensated saga's error also wraps that of the step that failed, but only in
// the process that ran the step. After a restart, Operations has its text and status.
func (r Report[T]) Err() error {
	name := fmt.Sprintf("saga %s %q", r.Saga, r.ID)
	switch {
	case r.Status == Completed && r.dataErr != nil:
		return policy.Mark(fmt.Errorf("%s completed: %w", name, r.dataErr), policy.Succeeded)
	case r.Status == Completed:
		return nil
	case r.Status == Compensated:
		return policy.Mark(fmt.Errorf("%s %w: %w", name, ErrCompensated, failureError{r.Failure, r.State.p.cause}), policy.Permanent)
	case r.Halt != nil:
		return fmt.Errorf("%s %w: %s", name, ErrHalted, r.Halt.summary())
	case r.Status == "":
		return fmt.Errorf("the status of %s is not known", name)
	}
	return fmt.Errorf("%s is still %s", name, r.Status)
}

type failureError struct {
	text  string
	cause error
}

func (e failureError) Error() string { return e.text }
func (e failureError) Unwrap() error { return e.cause }

func (h *Halt) summary() string {
	if h.Operation.Step == "" {
		return fmt.Sprintf("%s: %s", h.Reason, h.Detail)
	}
	return fmt.Sprintf("%s at %s (key %s): %s", h.Reason, h.Operation.label(), h.Operation.Key, h.Detail)
}

// String gives a person the whole story, an operation to a line. It leaves out
// the data, which may be private.
func (r Report[T]) String() string {
	var text strings.Builder
	fmt.Fprintf(&text, "saga %s %q: %s", r.Saga, r.ID, r.Status)
	for _, o := range r.Operations {
		fmt.Fprintf(&text, "\n  %s: %s, attempts %d, key %s", o.label(), o.Outcome, o.Attempts, o.Key)
		if o.Replayed {
			text.WriteString(", replayed")
		}
		if o.SettledBy != "" {
			fmt.Fprintf(&text, ", settled by %s", o.SettledBy)
		}
		if o.LastError != "" {
			fmt.Fprintf(&text, "\n    last error: %s", o.LastError)
		}
		if o.Note != "" {
			fmt.Fprintf(&text, "\n    note: %q", o.Note)
		}
	}
	if r.Failure != "" {
		fmt.Fprintf(&text, "\n  turned back because %s", r.Failure)
	} else if r.Cancelled && r.Status != Completed {
		text.WriteString("\n  cancelled, so no further action will begin")
	}
	if r.Halt != nil {
		fmt.Fprintf(&text, "\n  halt %d: %s", r.Halt.Number, r.Halt.summary())
	}
	return text.String()
}

// LogValue leaves out the data, as [Report.String] does.
func (r Report[T]) LogValue() slog.Value {
	return slog.GroupValue(
		slog.String("saga", r.Saga), slog.String("id", r.ID), slog.String("status", string(r.Status)),
		slog.String("text", r.String()),
	)
}
