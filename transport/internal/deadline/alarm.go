package deadline

import (
	"sync"
	"time"
)

// Target is what an alarm stops.
type Target interface {
	Abort(cause error)
	// Clock returns the clock that its deadlines are on.
	Clock() *Clock
}

// Extender is a target that may be given more time for its answer.
type Extender interface {
	// Extend returns the deadline that replaces the one that has passed, which
	// may be the same. The alarm's methods wait for it, so it must not call them.
	Extend() Deadline
}

// Alarm aborts its target when a deadline passes. One alarm, with one timer,
// serves an attempt's wait for headers and then each read of the body. The timer
// may ring early and be set again, which spares most reads from touching it.
//
// The zero value is ready. Each method must be given the same target.
type Alarm struct {
	mu       sync.Mutex
	timer    *time.Timer
	deadline Deadline
	ringsBy  time.Duration // on the target's clock, while the timer is running
	running  bool
	reading  bool
	stopped  bool
}

// Set arms the alarm for an answer, with the time that is left until d.
func (a *Alarm) Set(t Target, d Deadline, left time.Duration) { a.set(t, d, left, false) }

// SetForRead arms the alarm for one read of the response's body.
func (a *Alarm) SetForRead(t Target, timeout time.Duration) {
	a.set(t, After(t.Clock().Now(), timeout), timeout, true)
}

func (a *Alarm) set(t Target, d Deadline, left time.Duration, reading bool) {
	if d.timeout == 0 {
		return
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	a.deadline, a.reading = d, reading
	if !a.stopped && (!a.running || d.at < a.ringsBy) {
		a.arm(t, left)
	}
}

func (a *Alarm) arm(t Target, left time.Duration) {
	a.ringsBy, a.running = a.deadline.at, true
	if a.timer == nil {
		a.timer = time.AfterFunc(left, func() { a.ring(t) })
	} else {
		a.timer.Reset(left)
	}
}

// Clear takes the deadline away, until the next is set.
func (a *Alarm) Clear() {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.deadline = Deadline{}
}

// Stop disarms the alarm for good.
func (a *Alarm) Stop() {
	a.mu.Lock()
	defer a.mu.Unlock()
	if !a.stopped && a.timer != nil {
		a.timer.Stop()
	}
	a.stopped = true
}

func (a *Alarm) ring(t Target) {
	if err := a.due(t); err != nil {
		t.Abort(err)
	}
}

// due checks the clock again, as a read or an upload may have moved the deadline on.
func (a *Alarm) due(t Target) *Error {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.running = false
	if a.deadline.timeout == 0 || a.stopped {
		return nil
	}
	if left := a.deadline.Left(t.Clock().Now()); left > 0 {
		a.arm(t, left)
		return nil
	}
	if target, ok := t.(Extender); ok && !a.reading {
		later := target.Extend()
		if left := later.Left(t.Clock().Now()); left > 0 {
			if a.deadline = later; later.timeout != 0 {
				a.arm(t, left)
			}
			return nil
		}
	}
	return &Error{timeout: a.deadline.timeout, stalled: a.reading}
}
