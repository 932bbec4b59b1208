package trip

import (
	"math"
	"sync"
	"sync/atomic"
	"time"
)

// AnyWait is the wait that stands for a failure which no patience would have avoided.
const AnyWait time.Duration = math.MaxInt64

// A Fuse is a small breaker for some of a host's callers: those of one tenant,
// or those with short deadlines. Each failure says how long its caller waited,
// and an open fuse holds back only callers who would wait no longer than that.
//
// The zero value is closed. It is safe for concurrent use.
type Fuse struct {
	active atomic.Bool // false while it is closed and has counted nothing

	mu       sync.Mutex
	inARow   uint32
	history  History
	shortest time.Duration // of the waits in that row

	open     bool
	holds    time.Duration // callers who would wait this long, or less
	openedAt time.Time
	probing  bool

	longestRefused time.Duration // the most patience that it has refused since openedAt
}

// Active reports whether the fuse is open or has counted a failure.
func (f *Fuse) Active() bool { return f.active.Load() }

// Holds returns the longest patience that the fuse holds back, if it is open.
func (f *Fuse) Holds() (patience time.Duration, open bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.holds, f.open
}

// Admit reports whether a caller with so much patience may go ahead, and whether
// it does so as the probe. A probe must end with [Fuse.EndProbe].
func (f *Fuse) Admit(r *Rule, patience time.Duration, now time.Time) (ok, probe bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if !f.covers(patience) {
		return true, false
	}
	// A caller that gives up much sooner than the others makes a poor probe, so
	// it leaves them a while to come.
	rested := now.Sub(f.openedAt)
	if patience < f.longestRefused/2 {
		rested /= 2
	}
	if f.probing || rested < r.OpenFor {
		f.longestRefused = max(f.longestRefused, patience)
		return false, false
	}
	f.probing = true
	return true, true
}

// covers allows a little, as two callers with one timeout never have quite the same time left.
func (f *Fuse) covers(patience time.Duration) bool {
	return f.open && patience-f.holds <= f.holds/50+time.Millisecond
}

// EndProbe lets another caller probe.
func (f *Fuse) EndProbe() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.probing = false
}

// Succeeded notes an answer, and reports whether it closed the fuse.
func (f *Fuse) Succeeded() (closed bool) {
	if !f.Active() {
		return false
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	closed, f.open, f.inARow = f.open, false, 0
	f.active.Store(false)
	return closed
}

// Failed notes a failure that took so long, and whose caller waited so long for
// an answer. It reports whether that opened a closed fuse.
func (f *Fuse) Failed(r *Rule, probe bool, took, waited time.Duration, now time.Time) (opened bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.active.Store(true)
	if f.covers(waited) {
		if probe { // one that gave up sooner says nothing about those who would not have
			f.openedAt, f.holds, f.longestRefused = now, min(f.holds, waited), 0
		}
		return false
	}
	if f.inARow++; f.inARow == 1 || waited < f.shortest {
		f.shortest = waited
	}
	if !f.history.Failed(r, Totals{Failures: f.inARow, FailuresInARow: f.inARow}, took, now) {
		return false
	}
	opened = !f.open
	f.open, f.openedAt, f.holds, f.inARow, f.longestRefused = true, now, f.shortest, 0, 0
	return opened
}
