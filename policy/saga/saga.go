package saga

import (
	"cmp"
	"errors"
	"fmt"
	"reflect"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/saferetry/saferetry/internal/field"
)

const (
	defaultTimeout = time.Hour
	maxSteps       = 100
	maxNameBytes   = 255
	// maxLimit keeps finite the wait for a run that was cut off.
	maxLimit  = 24 * time.Hour
	maxSettle = 30 * 24 * time.Hour
)

// Config defines a saga whose steps share data of type T. The data travels as
// JSON, of 256 KiB at most, even in memory.
type Config[T any] struct {
	// Name goes into every key, and tells this saga from others in a store.
	Name string

	// Steps run in order; there are 1 to 100. A saga keeps the list that it began
	// with, so a step that is added later applies only to new ones.
	Steps []Step[T]

	// Timeout is the time from the start to the deadline, which cuts off the
	// running action and begins compensation. Inquiries and undos go on after it,
	// and time spent halted does not count. The default is an hour, and
	// [policy.Forever] turns it off.
	Timeout time.Duration

	// OnEvent, if set, is called after each run and each inquiry, before the
	// result is stored. It must be quick, and safe for concurrent use.
	OnEvent func(Event)
}

// Saga is a checked definition. It holds no progress, and is safe for concurrent use.
type Saga[T any] struct {
	name           string
	order          []string
	actions, undos map[string]task[T]
	timeout        time.Duration
	onEvent        func(Event)
}

// New checks a definition. The error names what is wrong with it.
func New[T any](c Config[T]) (*Saga[T], error) {
	err := cmp.Or(
		checkName("name", c.Name),
		field.Range("the number of steps", len(c.Steps), 1, maxSteps),
		field.AtLeast("timeout", c.Timeout, 0),
		checkFields(reflect.TypeFor[T](), map[reflect.Type]bool{}),
	)
	if err != nil {
		return nil, fmt.Errorf("saga %.60q: %w", c.Name, err)
	}
	s := &Saga[T]{
		name: c.Name, actions: map[string]task[T]{}, undos: map[string]task[T]{},
		timeout: cmp.Or(c.Timeout, defaultTimeout), onEvent: c.OnEvent,
	}
	for _, step := range c.Steps {
		if err := s.add(step); err != nil {
			return nil, fmt.Errorf("saga %q: step %.60q: %w", c.Name, step.Name, err)
		}
	}
	return s, nil
}

// Name returns the saga's name.
func (s *Saga[T]) Name() string { return s.name }

func (s *Saga[T]) add(step Step[T]) error {
	switch _, taken := s.actions[step.Name]; {
	case taken:
		return errors.New("another step has this name, and they would share a key")
	case step.Do == nil:
		return errors.New("it has no Do")
	case step.Undo == nil && (step.InquireUndo != nil || step.UndoPolicy != nil):
		return errors.New("it has InquireUndo or UndoPolicy, but no Undo")
	}
	action, undo := step.tasks()
	s.order = append(s.order, step.Name)
	s.actions[step.Name], s.undos[step.Name] = action, undo
	return cmp.Or(
		checkName("name", step.Name),
		field.Range("settle", step.Settle, 0, maxSettle),
		action.check("policy"),
		undo.check("undo policy"),
	)
}

func (t task[T]) check(which string) error {
	err := cmp.Or(
		t.policy.Validate(),
		field.Range("the lesser of timeout.attempt and timeout.total", t.limit(), time.Nanosecond, maxLimit),
	)
	if err != nil {
		return fmt.Errorf("%s: %w", which, err)
	}
	return nil
}

// checkName admits only text that every store keeps unchanged, since a changed
// name would give another key.
func checkName(what, name string) error {
	switch {
	case name == "" || len(name) > maxNameBytes:
		return fmt.Errorf("%s is %d bytes long, want 1 to %d", what, len(name), maxNameBytes)
	case !utf8.ValidString(name) || strings.ContainsFunc(name, unicode.IsControl):
		return fmt.Errorf("%s is %.60q, want UTF-8 with no control characters", what, name)
	}
	return nil
}
