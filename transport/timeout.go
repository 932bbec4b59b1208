package transport

import (
	"time"

	"github.com/saferetry/saferetry/internal/safety"
	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport/internal/classify"
	"github.com/saferetry/saferetry/transport/internal/deadline"
	"github.com/saferetry/saferetry/transport/internal/replay"
)

// TotalTimeout bounds all that is below it by p.Timeout.Total, until response headers.
func TotalTimeout(p policy.Policy) Layer {
	return alone(p, func(next step) step { return &totalTimeout{next} })
}

// AttemptTimeout bounds each request by p.Timeout.Attempt, until response
// headers, and then each read of the body by p.Timeout.BodyIdle. If
// p.Timeout.Attempt is not set, a write that cannot be repeated is bounded by
// p.Timeout.Total instead.
func AttemptTimeout(p policy.Policy) Layer {
	return alone(p, func(next step) step { return &attemptTimeout{next} })
}

// The timeouts only say how much time there is. Each wait below them keeps to
// that, and send arms one timer for both.
type totalTimeout struct{ next step }

func (t *totalTimeout) enter(x *exchange) handler {
	x.deadline = deadline.Sooner(x.deadline, deadline.After(x.entered, x.timeouts().Total))
	return t.next.enter(x)
}

type attemptTimeout struct{ next step }

func (t *attemptTimeout) enter(x *exchange) handler {
	x.attempt, x.timesBody = x.timeouts().Attempt, true
	x.defaultAttempt = x.to.defaultAttempt && x.call.declared.timeouts.Attempt == 0
	return t.next.enter(x)
}

// limit returns the deadline past which nothing extends the attempt.
func (a *attempt) limit() deadline.Deadline {
	x := a.x
	switch {
	case !x.defaultAttempt:
		return a.deadline
	case x.deadline == deadline.Deadline{}: // a chain without a total timeout must still end
		return deadline.After(a.began, x.timeouts().Total)
	}
	return x.deadline
}

// timeToHandOn returns the deadline and the attempt timeout for a send further
// down. Only that send knows whether a default attempt timeout should be extended.
func (a *attempt) timeToHandOn() (deadline.Deadline, time.Duration) {
	if !a.x.defaultAttempt || a.x.attempt == 0 {
		return a.limit(), 0
	}
	return a.limit(), max(a.deadline.Left(a.x.call.clock.Now()), 0)
}

// unseenRate is the speed, in bytes a second, that is assumed for an upload
// whose last bytes wait in buffers where nothing shows them move.
const unseenRate = 32 << 10

// Extend gives an attempt more time when the default attempt timeout has passed.
// That timeout is there to make room for a retry or a lookup. Where neither can
// follow, it would only turn a slow success into Unknown.
func (a *attempt) Extend() deadline.Deadline {
	x := a.x
	switch {
	case !x.defaultAttempt:
		return a.deadline
	case a.isRunning():
		return a.limit()
	case a.facts.InDoubt && x.keepsKeysForATime():
		return a.deadline // it was admitted because it ends before its key does
	case !x.call.read && !a.leavesRetry() && !x.canSettle():
		a.suspect()
		return a.limit()
	}
	sent := a.reader().Given()
	if sent <= replay.SmallBody {
		return a.deadline
	}
	// Half of the remaining time is kept for the retry, in case the connection is dead.
	remaining := a.limit().Left(a.began) - a.deadline.Left(a.began)
	return a.deadline.Later(min(time.Duration(min(sent, 4<<20)/unseenRate)*time.Second, remaining/2))
}

// leavesRetry reports whether a write that is cut now could be tried again.
func (a *attempt) leavesRetry() bool {
	x := a.x
	return x.body.CanRepeat() && int(x.call.sends.Load()) < x.contract().Retry.MaxAttempts &&
		(a.facts.Keyed || classify.IsIdempotent(x.method()) || a.witness().GiveUpWaiting())
}

func (x *exchange) keepsKeysForATime() bool {
	return x.attemptUnder(safety.Protection{}, time.Time{}, 0).Retention > 0
}

// isLate compares the deadlines with the clock. In a process that has just been
// thawed, their timers may not have fired yet.
func (a *attempt) isLate() bool {
	if at, ok := a.x.req.Context().Deadline(); ok && !time.Now().Before(at) {
		return true
	}
	now := a.x.call.clock.Now()
	return a.deadline.Left(now) <= 0 && a.Extend().Left(now) <= 0
}
