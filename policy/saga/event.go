package saga

import (
	"fmt"
	"log/slog"
	"time"
)

// Event is one move of a saga, for a log, a metric or an alert.
type Event struct {
	Saga, ID  string
	Operation Operation // that the move was about, as it now stands
	Status    Status    // of the saga after the move
	Err       error     // that the step's function returned, if any; it may quote a URL's query

	Call     Call          // the function that the move called, or "" if it called none
	Duration time.Duration // of that call
	Reason   Reason        // of the halt, if Status is Halted

	story string
}

// Call says which of a step's functions a move called.
type Call string

// The calls.
const (
	CallRun     Call = "run"     // Do or Undo
	CallInquiry Call = "inquiry" // Inquire or InquireUndo
)

// String says what happened and what follows, in one line whose words may change.
func (e Event) String() string { return e.Operation.label() + ": " + e.story }

// LogValue leaves out Err, whose fields a handler would print with any secret in them.
func (e Event) LogValue() slog.Value {
	return slog.GroupValue(
		slog.String("saga", e.Saga), slog.String("id", e.ID), slog.String("status", string(e.Status)),
		slog.String("key", e.Operation.Key), slog.String("text", e.String()),
	)
}

func (m *move[T]) event(before *progress) Event {
	return Event{
		Saga: m.Saga, ID: m.ID, Operation: m.operation(before.At, before.Undoing), Status: m.status(), Err: m.err,
		Call: m.call, Duration: m.took, Reason: m.Halt.Reason,
		story: m.what + " -> " + m.sequel(before),
	}
}

func (m *move[T]) sequel(before *progress) string {
	switch status := m.status(); {
	case status == Halted && m.Halt.Detail != m.what && m.Halt.Detail != m.current().Error, status == Halted && m.Halt.Reason == ReasonAsked:
		return fmt.Sprintf("halt (%s: %s)", m.Halt.Reason, m.Halt.Detail)
	case status == Halted:
		return fmt.Sprintf("halt (%s)", m.Halt.Reason)
	case !status.Active():
		return string(status)
	case m.Undoing != before.Undoing:
		return "compensate"
	case m.At != before.At:
		return "continue"
	case m.Next == nextAsk:
		return "inquire"
	}
	return "retry"
}
