// Package trip decides when a closed circuit breaker opens.
package trip

import (
	"cmp"
	"errors"
	"time"

	"github.com/saferetry/saferetry/internal/field"
)

// ErrOpen is circuit.ErrOpen.
var ErrOpen = errors.New("circuit breaker is open")

// Rule has the fields of circuit.Settings, which documents them.
type Rule struct {
	Failures     int
	SlowFailures int
	FailingFor   time.Duration
	OpenFor      time.Duration
	Ratio        float64
	MinAttempts  int
	Window       time.Duration
}

// MinOpenFor is the shortest time for which a breaker can stay open.
const MinOpenFor = time.Millisecond

// slow is how long a failure takes that has cost the downstream real work.
const slow = time.Second

// WithDefaults returns r with each zero field set to its default.
func (r Rule) WithDefaults() Rule {
	r.SlowFailures = cmp.Or(r.SlowFailures, r.Failures, 4)
	r.Failures = cmp.Or(r.Failures, 20)
	r.FailingFor = cmp.Or(r.FailingFor, time.Second)
	r.OpenFor = cmp.Or(r.OpenFor, time.Second)
	r.MinAttempts = cmp.Or(r.MinAttempts, 50)
	r.Window = cmp.Or(r.Window, 30*time.Second)
	return r
}

// Check returns the first field that is out of range.
func (r Rule) Check() error {
	r = r.WithDefaults()
	return cmp.Or(
		field.Range("breaker.failures", r.Failures, 1, 1_000_000_000),
		field.Range("breaker.slowFailures", r.SlowFailures, 1, 1_000_000_000),
		field.AtLeast("breaker.failingFor", r.FailingFor, time.Nanosecond),
		field.AtLeast("breaker.openFor", r.OpenFor, MinOpenFor),
		field.Range("breaker.ratio", r.Ratio, 0, 1),
		field.Range("breaker.minAttempts", r.MinAttempts, 1, 1_000_000_000),
		field.AtLeast("breaker.window", r.Window, time.Millisecond),
	)
}

// Totals counts the attempts that have ended since the breaker last closed.
type Totals struct {
	Successes, Failures, FailuresInARow uint32
}

// History is what a rule needs to remember between failures. It counts an
// attempt when it ends: gobreaker's own window drops an attempt that began in
// an earlier one, so it never sees a downstream that fails slowly.
type History struct {
	streakStart  time.Time // when its first attempt began
	firstFailure time.Time // when that ended
	slowInStreak int
	windowStart  time.Time
	beforeWindow Totals
}

// Failed notes a failure, which totals includes, of an attempt that took so
// long. It reports whether the breaker should open.
func (h *History) Failed(r *Rule, totals Totals, took time.Duration, now time.Time) bool {
	if totals.FailuresInARow == 1 {
		h.streakStart, h.firstFailure, h.slowInStreak = now.Add(-took), now, 0
	}
	if took >= max(slow, r.FailingFor) {
		h.slowInStreak++
	}
	if totals.Failures == 1 || now.Sub(h.windowStart) > r.Window {
		h.windowStart = now
		h.beforeWindow = Totals{Successes: totals.Successes, Failures: totals.Failures - 1}
	}

	// A span includes its first instant, so a FailingFor of 1ns asks for none.
	lasted := func(start time.Time) bool { return now.Sub(start)+1 >= r.FailingFor }
	if int64(totals.FailuresInARow) >= int64(r.Failures) && lasted(h.streakStart) {
		return true
	}
	// Timeouts come in bunches, so a success gets a moment to break their streak.
	if h.slowInStreak >= r.SlowFailures && now.Sub(h.firstFailure) >= r.FailingFor/4 {
		return true
	}
	failures := float64(totals.Failures - h.beforeWindow.Failures)
	attempts := failures + float64(totals.Successes-h.beforeWindow.Successes)
	return r.Ratio > 0 && attempts >= float64(r.MinAttempts) && failures >= r.Ratio*attempts && lasted(h.windowStart)
}
