package deadline

import (
	"sync"
	"time"
)

// Target is what an alarm stops.
type Target interface {
	Abort(cause error)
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
type Alarm struct {
	clock  *Clock
	target Target

	mu       sync.Mutex
	timer    *time.Timer
	deadline Deadline
	ringsBy  Deadline // zero unless the timer is running
	reading  bool
	stopped  bool
}

// Init ties the alarm to its clock and its target.
func (a *Alarm) Init(clock *Clock, target Target) {
	a.clock, a.target = clock, target
}

// Set arms the alarm for an answer, with the time that is left until d.
func (a *Alarm) Set(d Deadline, left time.Duration) { a.set(d, left, false) }

// SetForRead arms the alarm for one read of the response's body.
func (a *Alarm) SetForRead(timeout time.Duration) {
	a.set(After(a.clock.Now(), timeout), timeout, true)
}

func (a *Alarm) set(d Deadline, left time.Duration, reading bool) {
	if d.timeout == 0 {
		return
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	a.deadline, a.reading = d, reading
	if !a.stopped && Sooner(a.ringsBy, d) != a.ringsBy {
		a.arm(left)
	}
}

func (a *Alarm) arm(left time.Duration) {
	a.ringsBy = a.deadline
	if a.timer == nil {
		a.timer = time.AfterFunc(left, a.ring)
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

func (a *Alarm) ring() {
	if err := a.due(); err != nil {
		a.target.Abort(err)
	}
}

// due checks the clock again, as a read or an upload may have moved the deadline on.
func (a *Alarm) due() *Error {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.ringsBy = Deadline{}
	if a.deadline.timeout == 0 || a.stopped {
		return nil
	}
	if left := a.deadline.Left(a.clock.Now()); left > 0 {
		a.arm(left)
		return nil
	}
	if target, ok := a.target.(Extender); ok && !a.reading {
		later := target.Extend()
		if left := later.Left(a.clock.Now()); left > 0 {
			if a.deadline = later; later.timeout != 0 {
				a.arm(left)
			}
			return nil
		}
	}
	return &Error{timeout: a.deadline.timeout, stalled: a.reading}
}
