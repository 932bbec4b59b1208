// Package adaptive finds how many attempts a downstream can have in flight
// before they only queue there.
//
// A [Controller] has no limit until there is evidence of overload. That is
// either a backlog (backlog.go), or quick failures mixed with successes
// (shedding.go). It then steers the limit so that answers take a little longer
// than they did in good health (latency.go), and drops the limit once nothing
// has been refused for a while. Urgent calls and quiet tenants may go above the
// limit (precedence.go), and the others then find it full.
//
// A server can also be slow for reasons other than our load. Two checks find
// that out, and take the new latency for healthy: one as the limit is set
// (onset.go), and one while it lasts (trial.go).
//
// The controller is a pure function of what it is told: it has no clock, lock
// or randomness. All times are in seconds.
package adaptive

import "math"

const (
	lowestLimit    = 0.1 // one attempt at a time, for a tenth of the time
	calmFor        = 5.0 // the limit is dropped after this long without a refusal
	unsureFor      = 3.0 // a limit that is younger than this may be a false alarm
	longestSpacing = 2.0 // between two attempts
	yieldFor       = 0.5 // after a refusal, retries and lower priorities are refused for this long
	steepestCut    = 1.5 // one answer asks for no less than the window divided by e to this power
)

// Controller has no limit as its zero value.
type Controller struct {
	// limit is 0 for none. Below 1, attempts are spaced out, as a large fleet
	// can overload a server with one attempt from each process.
	limit    float64
	inFlight int

	limitedSince, lastDone, lastRefusal float64
	lastCall, callGap                   float64 // the gap is a moving average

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
	sent float64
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

// Unsure reports whether the limit is so new that it may be a false alarm. An
// attempt that it refuses should then wait, and ask again.
func (c *Controller) Unsure(now float64) bool {
	return c.limit > 0 && now-c.limitedSince < unsureFor+3*min(c.latency.recent, unsureFor)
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
	f := Flight{sent: now, window: float64(c.inFlight), others: float64(c.inFlight - 1)}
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
		c.engage(now, f.window*b.target/(now-f.sent))
		c.onset = newOnset(&c.backlog)
	}
}

// surging reports whether calls come much faster than they did in good health.
func (c *Controller) surging() bool { return c.latency.older.gap > 1.8*c.callGap }

func (c *Controller) engage(now, limit float64) {
	c.limit, c.limitedSince, c.lastRefusal = max(limit, 0.5), now, now
	c.trial = trial{}
	c.latency.rewind()
}

// Release drops the limit.
func (c *Controller) Release() {
	c.limit, c.precedence, c.backlog, c.onset = 0, precedence{}, backlog{}, onset{}
	c.shedding.from = 0
}

func (c *Controller) hasRoom(now float64, r Request) bool {
	taken := float64(c.inFlight + c.shedding.slotsHeld(now))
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
	if mean, noQueue := c.onset.ended(f, r, took); noQueue {
		c.accept(mean)
	}
	b := c.latency.bounds()
	switch inTime := took < c.latency.alarm(b, c.limit > 0); {
	case r == Ignored, r == Abandoned && inTime:
		c.backlog.withdraw(f)
	case r == Failed && inTime:
		c.backlog.answered(f)
		c.shedding.failed(now, c.limit > 0, c.latency.recent)
	case r == Answered:
		if inTime {
			c.backlog.answered(f)
		}
		c.answered(now, f, b)
	default:
		c.trial = trial{}
		c.steer(f, c.verdict(took, b), false)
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
		c.engage(now, max(f.window, 1))
		c.shedding.from = c.limit
	}
	if c.shedding.active() {
		change = min(change, max(-cut, -steepestCut, -math.Log(max(f.window, 1)))) // failures alone never take the limit below 1
	}
	c.latency.learn(now, took, f.window, c.limit > 0)
	if c.limit > 0 {
		c.testLimit(now, f, b)
	}
	queueGone := took < b.high && c.latency.recent < b.high && b.high < b.target && !c.shedding.active()
	c.steer(f, change, queueGone)
}

// testLimit raises the baseline if cutting the limit has not made answers quicker.
func (c *Controller) testLimit(now float64, f Flight, b bounds) {
	recent := c.latency.recent
	if !c.trial.unmoved(now, f, recent, c.latency.older.window, b) {
		return
	}
	switch {
	case c.surging() && c.trial.window < 5 && recent < 1.5*b.late:
		// A small part of a surge cannot expect its own cuts to show.
	case c.trial.cutFor >= 3 && recent > b.late:
		c.accept(recent)
	case c.trial.cutFor >= 8:
		c.latency.rebase(recent)
		c.limit, c.trial = max(c.limit, c.trial.window/3), trial{}
	case c.limit < 1 && recent > b.late:
		c.limit = lowestLimit // answers are too rare by now to get there step by step
	}
}

// accept drops the limit, as the server is slower, but not because of our load.
func (c *Controller) accept(mean float64) {
	c.latency.rebase(mean)
	c.Release()
}

// verdict returns the logarithm of the factor by which an attempt that took so
// long asks its window to change.
func (c *Controller) verdict(took float64, b bounds) float64 {
	aim := b.target
	if 0 < c.limit && c.limit < 1 { // the smallest limits put up with the most, which keeps a fleet fair
		aim += (b.late - b.target) * (1 - c.limit)
	}
	return max((aim-took)/max(aim, b.high), -steepestCut)
}

// steer moves the limit toward what one attempt asks for. A whole window of
// answers takes it about half way, or twice as far if the queue has gone.
func (c *Controller) steer(f Flight, change float64, queueGone bool) {
	if c.limit == 0 {
		return
	}
	want := f.window * math.Exp(change)
	if change > 0.5 {
		want = max(want, c.limit) // a quick answer is no reason to cut
	}
	gain, floor := 0.5/max(c.limit, 1), lowestLimit
	if queueGone {
		gain, floor = 2*gain, 1
	}
	c.limit = max(floor, c.limit*math.Pow(want/c.limit, gain))
}
