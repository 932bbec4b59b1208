// Package deadline keeps a call's time. A context's deadline cannot serve: ours
// stand still while an upload moves, and end at the response's headers without
// cancelling the read of its body.
package deadline

import (
	"context"
	"fmt"
	"math"
	"sync/atomic"
	"time"
)

// Clock tells how much of a call's time has been used.
type Clock struct {
	start      time.Duration // since the epoch
	credit     atomic.Int64  // time spent uploading
	creditedTo atomic.Int64  // the Elapsed up to which it has been credited
}

// epoch is any fixed moment. The time since then costs half as much to read as time.Now.
var epoch = time.Now()

// Start sets the clock going.
func (c *Clock) Start() { c.start = time.Since(epoch) }

// Elapsed returns all the time since the start.
func (c *Clock) Elapsed() time.Duration { return time.Since(epoch) - c.start }

// Uploading returns the part of that time which does not count toward deadlines.
func (c *Clock) Uploading() time.Duration { return time.Duration(c.credit.Load()) }

// Now returns the time that counts toward deadlines.
func (c *Clock) Now() time.Duration { return c.Elapsed() - c.Uploading() }

// At is [Clock.Now] for a caller who has just called time.Now.
func (c *Clock) At(now time.Time) time.Duration {
	return now.Sub(epoch) - c.start - c.Uploading()
}

// Uploaded says that an upload has moved since an earlier [Clock.Elapsed], so
// the time between does not count. It returns the new Elapsed.
func (c *Clock) Uploaded(since time.Duration) time.Duration {
	for {
		before := c.creditedTo.Load()
		now := c.Elapsed()
		if c.creditedTo.CompareAndSwap(before, int64(now)) {
			c.credit.Add(int64(now - max(since, time.Duration(before))))
			return now
		}
	}
}

// Deadline is a moment on a clock. The zero value never comes.
type Deadline struct {
	at, timeout time.Duration
}

// After returns the deadline that is timeout past a reading of [Clock.Now], or
// none if that is too far to tell or timeout is 0.
func After(now, timeout time.Duration) Deadline {
	if timeout > math.MaxInt64/2 {
		return Deadline{}
	}
	timeout = max(timeout, -1)
	return Deadline{at: now + timeout, timeout: timeout}
}

// Left returns the time from a reading of [Clock.Now] until d.
func (d Deadline) Left(now time.Duration) time.Duration {
	if d.timeout == 0 {
		return math.MaxInt64
	}
	return d.at - now
}

// Later returns d with more time. The zero deadline stays as it is.
func (d Deadline) Later(by time.Duration) Deadline {
	if d.timeout == 0 {
		return d
	}
	return Deadline{at: d.at + by, timeout: d.timeout + by}
}

// Sooner returns the earlier of two deadlines.
func Sooner(a, b Deadline) Deadline {
	if a.timeout == 0 || b.timeout != 0 && b.at < a.at {
		return b
	}
	return a
}

// Error says that a deadline has passed. It matches context.DeadlineExceeded.
type Error struct {
	timeout time.Duration
	stalled bool
}

// Err returns the error for a call that ran into d.
func (d Deadline) Err() error { return &Error{timeout: max(d.timeout, 0)} }

func (e *Error) Error() string {
	if e.stalled {
		return fmt.Sprintf("the response's body stalled for %v", e.timeout)
	}
	return fmt.Sprintf("no answer within %v", e.timeout)
}

// Timeout makes e a timeout to callers that ask as they would a net.Error.
func (e *Error) Timeout() bool { return true }

// Temporary completes net.Error.
func (e *Error) Temporary() bool { return true }

func (e *Error) Unwrap() error { return context.DeadlineExceeded }
