package saga

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/saferetry/saferetry/internal/field"
	"github.com/saferetry/saferetry/policy"
)

const version = 1

// ErrNewer means that a later release stored the state. It is not corrupt, so a
// driver leaves it to a process that can read it.
var ErrNewer = errors.New("the state's format is newer than this program")

// MarshalJSON returns the state in its stored format.
func (s State) MarshalJSON() ([]byte, error) { return json.Marshal(s.p) }

// UnmarshalJSON reads a stored state. It refuses one that contradicts itself, as
// going on from it could repeat a step or undo one that never ran.
func (s *State) UnmarshalJSON(text []byte) error {
	var p progress
	err := json.Unmarshal(text, &p)
	if err != nil {
		// A later format may have changed a field's type.
		var head struct{ Version int }
		_ = json.Unmarshal(text, &head)
		p.Version = head.Version
	}
	if p.Version > version {
		return fmt.Errorf("%w: it is version %d, and this release reads up to %d; upgrade saferetry", ErrNewer, p.Version, version)
	}
	if err == nil {
		err = p.check()
	}
	if err != nil {
		return fmt.Errorf("the state is corrupt: %w", err)
	}
	s.p = p
	return nil
}

func (p *progress) check() error {
	first, last := 0, len(p.Steps)
	if p.Undoing {
		first, last = -1, last-1
	}
	err := cmp.Or(
		field.Range("version", p.Version, 1, version),
		checkName("saga", p.Saga),
		checkName("id", p.ID),
		field.Range("the number of steps", len(p.Steps), 1, maxSteps),
		field.Range("at", p.At, first, last),
	)
	switch {
	case err != nil:
		return err
	case len(p.Data) == 0:
		return errors.New("it has no data")
	case p.Undoing != (p.Failure != ""):
		return errors.New("undoing and failure disagree")
	}
	return cmp.Or(p.checkSteps(), p.checkNext())
}

func (p *progress) checkSteps() error {
	seen := make(map[string]bool, len(p.Steps))
	for i, step := range p.Steps {
		if err := checkName("a step's name", step.Name); err != nil {
			return err
		}
		if seen[step.Name] || !step.Action.sound() || !step.Undo.sound() || !p.fits(i) {
			return fmt.Errorf("the record of step %q does not fit the saga's position", step.Name)
		}
		seen[step.Name] = true
	}
	return nil
}

func (r record) sound() bool { return r.Attempts >= 0 && (r.Begun || r == record{}) }

// fits reports whether a step's records could have led to the saga's position.
func (p *progress) fits(i int) bool {
	action, undo := p.Steps[i].Action, p.Steps[i].Undo
	switch {
	case i < p.At:
		return action.is(policy.Succeeded) && !undo.Begun
	case !p.Undoing:
		return !undo.Begun && (i == p.At || !action.Begun)
	case i == p.At:
		return action.is(policy.Succeeded)
	case undo.Begun:
		return action.is(policy.Succeeded) && undo.is(policy.Succeeded)
	}
	return !action.is(policy.Unknown)
}

func (p *progress) checkNext() error {
	if p.At < 0 || p.At == len(p.Steps) {
		if p.Halt.Reason != "" {
			return errors.New("it is both finished and halted")
		}
		return nil
	}
	switch {
	case p.Next != nextRun && (p.Next != nextAsk || !p.open()):
		return fmt.Errorf("next is %.40q, which does not fit the record of step %q", p.Next, p.Steps[p.At].Name)
	case p.Halt.Reason != "" && p.Halts < 1:
		return errors.New("its halt has no number")
	case p.Ticket.Key != "" && p.Ticket.Key != p.key(p.At, p.Undoing):
		return errors.New("its ticket is that of another operation")
	}
	return field.Range("limit", p.Limit, time.Nanosecond, maxLimit)
}
