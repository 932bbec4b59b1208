package saga

import (
	"fmt"
	"time"

	"github.com/saferetry/saferetry/policy"
)

// Status says where a saga stands.
type Status string

// The statuses.
const (
	Running      Status = "running"
	Compensating Status = "compensating"
	Halted       Status = "halted"      // until a person resolves it
	Completed    Status = "completed"   // every action was applied
	Compensated  Status = "compensated" // every action that was applied, and has an undo, was undone
)

// Active reports whether the saga can go on by itself: it is [Running] or [Compensating].
func (s Status) Active() bool { return s == Running || s == Compensating }

// State is the progress of one saga: an immutable value that is stored as
// versioned JSON. Only a driver needs its methods. It gets a state from
// [Saga.Start], and while the status is active it does this:
//
//  1. Wait until [State.Due], and note the time. Leave the saga to another process
//     unless [Saga.Accepts] it.
//  2. Store [State.Interrupted] for that time, unless another process has stored
//     anything since this state; in that case take up the other's state.
//  3. Call [Saga.Advance] or [Saga.AdvanceSaving] with this state and the same
//     time, once.
//  4. Store the result, on the same condition.
//
// The methods of State use no clock and no definition, so a replay gives the
// same answers. The zero State is halted.
type State struct {
	p progress
}

// Start returns the state of a saga that begins at now. It runs nothing.
func (s *Saga[T]) Start(id string, data T, now time.Time) (State, error) {
	if len(s.order) == 0 {
		return State{}, fmt.Errorf("saga %s: a definition without steps cannot start a saga", s.name)
	}
	if err := checkName("id", id); err != nil {
		return State{}, fmt.Errorf("saga %s: %w", s.name, err)
	}
	text, err := encode(&data)
	if err != nil {
		return State{}, fmt.Errorf("saga %s %q: %w", s.name, id, err)
	}
	m := move[T]{saga: s, progress: progress{Version: version, Saga: s.name, ID: id, Data: text}}
	if s.timeout != policy.Forever {
		m.Deadline = now.UTC().Add(s.timeout)
	}
	for _, name := range s.order {
		m.Steps = append(m.Steps, stepRecord{Name: name, Outline: s.outline(name)})
	}
	m.enter(0)
	return State{m.progress}, nil
}

// Status says where the saga stands.
func (s State) Status() Status { return s.p.status() }

// Due returns the time before which [Saga.Advance] does nothing.
func (s State) Due() time.Time { return s.p.Due }

// Interrupted returns the state to go on from if the Advance that begins at start
// is never heard from. Its operation is Unknown, and it is not due until that run
// has had all its time, so no other process gets in the way of a slow one.
//
// A driver that does not know when the Advance began may give any later time, but
// the age of the operation's key is then counted from that time.
func (s State) Interrupted(start time.Time) State {
	if !s.p.ready(start) {
		return s
	}
	p, start := s.p.clone(), start.UTC()
	end := start.Add(p.Limit)
	p.Due = end.Add(p.Limit / 10) // time to store the result
	// The deadline is left out, as the run may have begun before it.
	if p.Next == nextRun && p.Handover.IsZero() && p.stopped(time.Time{}) == "" {
		if !p.open() {
			p.beginAnew(p.key(p.At, p.Undoing), start)
		}
		p.ran(policy.Unknown, 1, end)
		p.current().Status, p.current().Error = 0, "the run was cut off, or has not ended yet"
		p.Next, p.Tries.NoRepeat = nextAsk, p.Tries.NoRepeat || p.Unkeyed
	}
	return State{p}
}

// Cancel returns a state that compensates rather than begin another action. Any
// doubt is settled first, and a saga whose last action succeeds still completes.
func (s State) Cancel() State {
	if s.p.Cancelled || s.p.Undoing || s.Status() == Completed {
		return s
	}
	s.p.Cancelled = true
	if s.p.ready(s.p.Due) && !s.p.open() {
		s.p.Due = time.Time{}
	}
	return s
}
