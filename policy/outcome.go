package policy

import (
	"fmt"
	"slices"
	"strings"

	"github.com/saferetry/saferetry/internal/safety"
)

// Outcome says whether an operation was applied. It is stored and logged as text.
type Outcome uint8

const (
	// Unknown means that it may have been applied. Ask the downstream; never
	// undo it on a guess. It is the zero value.
	Unknown = Outcome(safety.Unknown)
	// Succeeded means that it was applied.
	Succeeded = Outcome(safety.Succeeded)
	// Transient means that it was not applied, and may work later.
	Transient = Outcome(safety.Transient)
	// Permanent means that it was not applied, and repeating it will not help.
	Permanent = Outcome(safety.Permanent)
)

var outcomeNames = []string{Unknown: "unknown", Succeeded: "succeeded", Transient: "transient", Permanent: "permanent"}

// String returns "unknown", "succeeded", "transient" or "permanent".
func (o Outcome) String() string { return nameOf(outcomeNames, o) }

// MarshalText returns the outcome's name.
func (o Outcome) MarshalText() ([]byte, error) { return []byte(o.String()), nil }

// UnmarshalText reads an outcome's name.
func (o *Outcome) UnmarshalText(text []byte) error {
	return parseName(o, "outcome", outcomeNames, text)
}

// Decision is what to do about an outcome. It is stored and logged as text.
type Decision uint8

const (
	// Halt means that only the downstream or a person can say what happened.
	// It is the zero value.
	Halt Decision = iota
	// Continue means go on to the next step.
	Continue
	// Retry means try the same operation again.
	Retry
	// Compensate means give up, and undo the earlier steps.
	Compensate
)

var decisionNames = []string{Halt: "halt", Continue: "continue", Retry: "retry", Compensate: "compensate"}

// String returns "halt", "continue", "retry" or "compensate".
func (d Decision) String() string { return nameOf(decisionNames, d) }

// MarshalText returns the decision's name.
func (d Decision) MarshalText() ([]byte, error) { return []byte(d.String()), nil }

// UnmarshalText reads a decision's name.
func (d *Decision) UnmarshalText(text []byte) error {
	return parseName(d, "decision", decisionNames, text)
}

// Situation is what [Decide] needs to know.
type Situation struct {
	Outcome     Outcome
	Attempt     int  // how many have been made
	MaxAttempts int  // how many may be made
	Idempotent  bool // a repeat is harmless, by its method or by its key
}

// Decide says what to do next. It retries an [Unknown] outcome only if a repeat
// is harmless, and never compensates one.
func Decide(s Situation) Decision {
	next := safety.Situation{Outcome: safety.Outcome(s.Outcome), Attempts: s.Attempt, Max: s.MaxAttempts, TimeLeft: safety.NoLimit}
	if s.Outcome == Unknown && !s.Idempotent {
		next.Refusal = safety.Unprotected
	}
	switch step := safety.Next(next); {
	case step == safety.Done:
		return Continue
	case step == safety.Again:
		return Retry
	case next.Outcome.NotApplied():
		return Compensate
	}
	return Halt
}

// nameOf reads a value that has no name as the zero value, which is the safe one.
func nameOf[E ~uint8](names []string, value E) string {
	if int(value) >= len(names) {
		return names[0]
	}
	return names[value]
}

func parseName[E ~uint8](into *E, kind string, names []string, text []byte) error {
	i := slices.Index(names, string(text))
	if i < 0 {
		return fmt.Errorf("%s is %.40q, want one of %s", kind, text, strings.Join(names, ", "))
	}
	*into = E(i)
	return nil
}
