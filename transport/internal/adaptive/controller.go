// Package adaptive finds how many attempts a downstream can have in flight
// before they only queue there.
//
// A [Controller] has no limit until there is evidence of overload. That is
// either a backlog (backlog.go), or quick failures mixed with successes
// (shedding.go). It then steers the limit so that answers take a little longer
// than they did in good health (latency.go, steer.go), and drops the limit once
// nothing has been refused for a while. Urgent calls and quiet tenants may go above
// the limit (precedence.go), and the others then find it full.
//
// A server can also be slow for reasons other than our load. Two checks find
// that out, and take the new latency for healthy: one as the limit is set
// (onset.go), and one while it lasts (trial.go). falsealarm.go acts on them. Until
// overload is proven, the limit makes attempts wait, and does not refuse them.
//
// The controller is a pure function of what it is told: it has no clock, lock
// or randomness. All times are in seconds.
package adaptive

const (
	lowestLimit    = 0.1 // one attempt at a time, for a tenth of the time
	calmFor        = 5.0 // the limit is dropped after this long without a refusal
	unsureFor      = 3.0 // a limit that is younger than this may be a false alarm
	longestSpacing = 2.0 // between two attempts
	yieldFor       = 0.5 // after a refusal, retries and lower priorities are refused for this long
	timeoutHold    = 0.8 // an attempt that timed out keeps its slot for this share of its time, or of a second
	steepestCut    = 1.5 // one answer asks for no less than the window divided by e to this power
)

// Controller has no limit as its zero value.
type Controller struct {
	// limit is 0 for none. Below 1, attempts are spaced out, as a large fleet
	// can overload a server with one attempt from each process.
	limit    float64
	inFlight int
	held     heldSlots
	admitted uint64

	limitedSince, lastDone, lastRefusal float64
	lastCall, callGap                   float64 // the gap is a moving average

	// A backlog that forms during probation brings back the limit that was dropped.
	probation struct{ until, limit float64 }

	latency    latency
	backlog    backlog
	onset      onset
	trial      trial
	shedding   shedding
	precedence precedence
}

// Request describes an attempt that asks to leave.
type Request struct {
	Timeout  float64 // how long it will wait for an answer
	Priority int     // -1, 0 or 1
	Tenant   uint64  // a hash of its id
	Retry    bool
	Again    bool // it has asked before, and waited
}

// Flight is an attempt that has been admitted.
type Flight struct {
	number uint64
	sent   float64
	// window is the limit under which it was sent or, without one, the number
	// then in flight. Its answer is a verdict on that window, not on a later one.
	window float64
	others float64 // that were in flight
}

// Result says how an attempt ended.
type Result uint8

// The results.
const (
	Ignored   Result = iota // it says nothing of the server's load
	Answered                // the server did the work
	Failed                  // a 5xx or a broken connection
	Abandoned               // its time ran out
)

// Limit returns the limit, or 0 if there is none.
func (c *Controller) Limit() float64 { return c.limit }

// Unsure reports whether the limit may be a false alarm: it is new, or answers
// keep coming and overload is not proven. An attempt that it refuses should then
// wait, and ask again.
func (c *Controller) Unsure(now float64) bool {
	fewAnswers := 3 * min(c.latency.recent, unsureFor)
	isNew := now-c.limitedSince < unsureFor+fewAnswers
	return c.limit > 0 && (isNew || !c.trial.proven && now-c.latency.answeredAt < 0.5+fewAnswers)
}

// Idle reports whether the controller has nothing in flight and has lately refused nothing.
func (c *Controller) Idle(now float64) bool {
	return c.inFlight == 0 && (c.limit == 0 || now-c.lastRefusal > calmFor)
}

// Admit reports whether an attempt may leave. If so, [Controller.Done] must follow.
func (c *Controller) Admit(now float64, r Request) (Flight, bool) {
	c.latency.noteTimeout(now, max(r.Timeout, 0.001))
	if !r.Retry && !r.Again {
		c.callGap, c.lastCall = c.callGap+(now-c.lastCall-c.callGap)/32, now
	}
	c.review(now)
	if c.limit > 0 && !c.hasRoom(now, r) {
		return Flight{}, false
	}
	c.inFlight++
	c.admitted++
	f := Flight{number: c.admitted, sent: now, window: float64(c.inFlight), others: float64(c.inFlight - 1)}
	if c.limit > 0 {
		c.precedence.admitted(r)
		f.window = min(c.limit, 2*f.window+2) // a limit far above its use is not put to the test
	}
	c.backlog.add(f)
	return f, true
}

// review sets a limit if there is a backlog, and drops one that is no longer needed.
func (c *Controller) review(now float64) {
	b := c.latency.bounds()
	idle := c.inFlight == 0 && now-c.lastDone > calmFor
	if idle || c.limit > 0 && now-c.lastRefusal > calmFor && c.latency.recent < (c.latency.usual.mean+b.target)/2 {
		c.Release()
	}
	if c.limit > 0 {
		return
	}
	if f, ok := c.backlog.witness(); ok && c.latency.overloaded(now, b, now-f.sent, c.inFlight) {
		limit := f.window * b.target / (now - f.sent)
		if now < c.probation.until {
			limit = min(limit, c.probation.limit)
		}
		c.engage(now, limit)
		c.onset = newOnset(&c.backlog)
		c.judgeOnset(now)
	}
}

// surging reports whether calls come much faster than they did in good health.
func (c *Controller) surging() bool { return c.latency.older.gap > 1.8*c.callGap }

func (c *Controller) engage(now, limit float64) {
	c.limit, c.limitedSince, c.lastRefusal = max(limit, 1), now, now
	c.trial = trial{began: now}
	c.latency.rewind()
}

// Release drops the limit.
func (c *Controller) Release() {
	c.limit, c.precedence, c.backlog, c.onset = 0, precedence{}, backlog{}, onset{}
	c.held, c.shedding.from = nil, 0
}

func (c *Controller) hasRoom(now float64, r Request) bool {
	taken := float64(c.inFlight + c.held.count(now))
	spacing := min(c.latency.recent*(1/c.limit-1), longestSpacing)
	room := taken < c.limit && now >= c.lastDone+spacing
	if steps := c.precedence.steps(now, r); steps > 0 {
		room = room || taken < c.limit+float64(steps)*(c.limit+3)
	} else if room && (r.Retry && now-c.lastRefusal < yieldFor || c.precedence.mustYield(now, r)) {
		return false
	}
	if !room {
		c.lastRefusal = now
		c.precedence.refused(now, r)
	}
	return room
}

// Done takes the result of an attempt.
func (c *Controller) Done(now float64, f Flight, r Result) {
	c.inFlight--
	c.lastDone = now
	took := now - f.sent
	c.onset.add(f, r, took)
	c.judgeOnset(now)
	b := c.latency.bounds()
	switch inTime := took < c.latency.alarm(b, c.limit > 0); {
	case r == Ignored, r == Abandoned && inTime:
		c.backlog.withdraw(f)
	case r == Failed && inTime:
		c.backlog.answered(f)
		if c.shedding.failed(); c.limit > 0 && c.shedding.active() {
			c.held.add(now + c.latency.recent) // or one slot could send any number of doomed attempts
		}
	case r == Answered:
		if inTime {
			c.backlog.answered(f)
		} else {
			c.backlog.endedLate(f, r, took)
		}
		c.answered(now, f, b)
	default:
		c.backlog.endedLate(f, Abandoned, took)
		if c.limit > 0 {
			c.held.add(now + timeoutHold*min(took, 1)) // the server still has it in its queue
			c.steer(f, min(c.verdict(took, b), cutForFailure(f, steepestCut)), 1, lowestLimit)
			c.judgeLimit(now, f, Abandoned, b)
		}
	}
}

func (c *Controller) answered(now float64, f Flight, b bounds) {
	took := now - f.sent
	change := c.verdict(took, b)
	cut := c.shedding.succeeded(now)
	switch {
	case c.limit > 0 && c.shedding.giveUp(now, c.limit, c.surging()):
		c.Release()
	case c.limit == 0 && c.shedding.proven():
		c.engage(now, f.window)
		c.shedding.from, c.trial.proven = c.limit, true
	}
	if c.shedding.active() {
		change = min(change, cutForFailure(f, cut))
	}
	c.latency.learn(now, took, f.window, c.limit > 0)
	if c.limit == 0 {
		return
	}
	if queueGone := took < b.high && c.latency.recent < b.high && b.high < b.target && !c.shedding.active(); queueGone {
		c.steer(f, change, 2, 1)
	} else {
		c.steer(f, change, 1, min(c.floor(), c.limit))
	}
	c.judgeLimit(now, f, Answered, b)
}
