package safety

import (
	"math"
	"time"
)

// Situation is what decides whether a failure is tried again.
type Situation struct {
	Outcome  Outcome // of the last attempt, taken by itself
	Refusal  Refusal // that a repeat would meet
	Attempts int     // how many have been made
	Max      int     // how many may be made

	Wait     time.Duration // before the next attempt
	TimeLeft time.Duration
}

// NoLimit is the TimeLeft of a write that has no deadline.
const NoLimit time.Duration = math.MaxInt64

// Step is what follows an attempt. Every step but Again ends the retries.
type Step uint8

// The steps.
const (
	Unsafe     Step = iota // a repeat could be applied as well
	Done                   // it succeeded
	Hopeless               // a repeat would not help
	NoAttempts             // the attempts are used up
	NoTime                 // the wait would outlast the deadline
	Again                  // wait, and try again
)

// Next decides whether to wait and try again, or to stop.
func Next(s Situation) Step {
	switch {
	case s.Outcome == Succeeded:
		return Done
	case s.Outcome == Permanent:
		return Hopeless
	case s.Refusal != Admitted:
		return Unsafe
	case s.Attempts >= s.Max:
		return NoAttempts
	case s.Wait >= s.TimeLeft:
		return NoTime
	case s.Outcome == Transient, s.Outcome == Unknown:
		return Again
	}
	return Unsafe
}
