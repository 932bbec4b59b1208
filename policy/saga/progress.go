package saga

import (
	"encoding/json"
	"slices"
	"time"

	"github.com/saferetry/saferetry/idempotencykey"
	"github.com/saferetry/saferetry/internal/operation"
	"github.com/saferetry/saferetry/policy"
)

// progress is what a State holds, and its stored format. The first release drops
// the fields that it does not know, so each later field must be safe to lose.
type progress struct {
	Version int          `json:"version"`
	Saga    string       `json:"saga"`
	ID      string       `json:"id"`
	Steps   []stepRecord `json:"steps"`

	// At is the current step. It is one past either end once the saga is finished.
	At      int    `json:"at"`
	Undoing bool   `json:"undoing,omitzero"`
	Failure string `json:"failure,omitzero"` // why it is undoing

	Next  next          `json:"next,omitzero"`
	Due   time.Time     `json:"due,omitzero"`
	Limit time.Duration `json:"limit,omitzero"` // of the next run
	Tries tries         `json:"tries,omitzero"`

	// Unkeyed says that the next run may be made by a definition in which its step is
	// not keyed. If that run is cut off, no later definition may repeat it.
	Unkeyed bool `json:"unkeyed,omitzero"`

	// Ticket is the current operation's. There is none until its first run.
	Ticket ticket `json:"ticket,omitzero"`

	// Handover is when a process that lacks the current step scheduled it. The first
	// process that has the step schedules it again.
	Handover time.Time `json:"handover,omitzero"`

	Deadline  time.Time `json:"deadline,omitzero"`
	Cancelled bool      `json:"cancelled,omitzero"`

	Halts int        `json:"halts,omitzero"`
	Halt  haltRecord `json:"halt,omitzero"`

	Data json.RawMessage `json:"data"`

	cause error // of Failure, known only to the process that met it

	// nested holds the current operation's runs, if they are inside an operation of
	// the caller's. That one must hear what an inquiry finds.
	nested []*operation.Op
}

type next string

const (
	nextRun next = "run"
	nextAsk next = "ask"
)

type stepRecord struct {
	Name   string `json:"name"`
	Action record `json:"action,omitzero"`
	Undo   record `json:"undo,omitzero"`

	Outline *outline `json:"outline,omitzero"`
}

// record is what is known of one operation.
type record struct {
	Begun    bool           `json:"begun"`
	Outcome  policy.Outcome `json:"outcome"`
	Attempts int            `json:"attempts"`
	Status   int            `json:"status,omitzero"`
	Error    string         `json:"error,omitzero"`
	Note     string         `json:"note,omitzero"`

	Replayed  bool              `json:"replayed,omitzero"`
	SettledBy policy.Settlement `json:"settledBy,omitzero"`

	// Abandoned is the end of the last run that may have left a request on its way.
	Abandoned time.Time `json:"abandoned,omitzero"`
	// Settle is the Timeout.Settle of a run's transport, if that is longer than the step's.
	Settle time.Duration `json:"settle,omitzero"`
	// ByMethod says that the write is a PUT or a DELETE, which the chain repeats even in an unkeyed step.
	ByMethod bool `json:"byMethod,omitzero"`
}

func (r record) is(outcome policy.Outcome) bool { return r.Begun && r.Outcome == outcome }

// tries is what the current operation has used since it began or was resolved.
type tries struct {
	Attempts  int           `json:"attempts,omitzero"`
	Spent     time.Duration `json:"spent,omitzero"` // in runs and waits, so not while no process ran
	Questions int           `json:"questions,omitzero"`
	Late      int           `json:"late,omitzero"` // runs in a row that came too late to begin
	RetryAt   time.Time     `json:"retryAt,omitzero"`
	Over      bool          `json:"over,omitzero"`     // no run may follow
	NoRepeat  bool          `json:"noRepeat,omitzero"` // no run may follow while there is doubt
	Partial   bool          `json:"partial,omitzero"`  // a write that the inquiry may not look for may have been applied
	AskOnly   bool          `json:"askOnly,omitzero"`  // a note woke the saga, so it may ask but not repeat
}

type haltRecord struct {
	Reason Reason    `json:"reason"`
	Detail string    `json:"detail"`
	Since  time.Time `json:"since"`
}

func (p *progress) clone() progress {
	c := *p
	c.Steps, c.nested = slices.Clone(p.Steps), slices.Clip(p.nested)
	return c
}

func (p *progress) status() Status {
	switch {
	case p.Halt.Reason != "" || len(p.Steps) == 0:
		return Halted
	case p.At < 0:
		return Compensated
	case p.At == len(p.Steps):
		return Completed
	case p.Undoing:
		return Compensating
	}
	return Running
}

func (p *progress) ready(now time.Time) bool {
	return p.status().Active() && !now.Before(p.Due)
}

func (p *progress) current() *record {
	if p.Undoing {
		return &p.Steps[p.At].Undo
	}
	return &p.Steps[p.At].Action
}

// open reports whether the current operation may have been applied. One that
// succeeded is still current only if its function failed to deliver the result.
func (p *progress) open() bool {
	return p.current().is(policy.Unknown) || p.current().is(policy.Succeeded)
}

// partial reports whether a write that the inquiry may not look for may have been
// applied. After a crash, only the ticket tells of one.
func (p *progress) partial() bool {
	return p.Tries.Partial || p.Ticket.Nested || p.Ticket.Outgrown
}

// stopped says why the current operation may not run at now, or returns "".
func (p *progress) stopped(now time.Time) string {
	switch {
	case p.Undoing:
		return ""
	case !p.Deadline.IsZero() && !now.Before(p.Deadline):
		return "the deadline passed"
	case p.Cancelled && !p.open():
		return "the caller cancelled"
	}
	return ""
}

// ran counts a run of the current operation. Succeeded sticks.
func (p *progress) ran(outcome policy.Outcome, attempts int, end time.Time) {
	r := p.current()
	if outcome == policy.Unknown || outcome == policy.Succeeded && attempts > 1 {
		r.Abandoned = end
	}
	if !r.is(policy.Succeeded) {
		r.Begun, r.Outcome = true, outcome
	}
	r.Attempts += attempts
	p.Tries.Attempts += attempts
	p.Tries.Questions, p.Tries.Late = 0, 0
}

// key can never change: sagas that are under way depend on it.
func (p *progress) key(step int, undo bool) string {
	direction := "do"
	if undo {
		direction = "undo"
	}
	return idempotencykey.Derive("saga", p.Saga, p.ID, p.Steps[step].Name, direction)
}
