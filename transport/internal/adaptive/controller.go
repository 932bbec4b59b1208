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
// The controller is a pure function of what it is told: it has no clock, lock
// or randomness. All times are in seconds.
package adaptive

import "math"

const (
	lowestLimit = 0.1 // one attempt at a time, for a tenth of the time
	calmFor     = 5.0 // the limit is dropped after this long without a refusal
	retryPause  = 0.5 // retries are refused for this long after a first attempt was
	steepestCut = 1.5 // one answer asks for no less than the window divided by e to this power
)

// Controller has no limit as its zero value.
type Controller struct {
	// limit is 0 for none. Below 1, attempts are spaced out, as a large fleet
	// can overload a server with one attempt from each process.
	limit    float64
	inFlight int

	lastDone, lastRefusal float64

	latency    latency
	backlog    backlog
	shedding   shedding
	precedence precedence
}

// Request describes an attempt that asks to leave.
type Request struct {
	Timeout  float64 // how long it will wait for an answer
	Priority int     // -1, 0 or 1
	Tenant   uint64  // a hash of its id
	Retry    bool
}

// Flight is an attempt that has been admitted.
type Flight struct {
	sent float64
	// window is the limit under which it was sent or, without one, the number
	// then in flight. Its answer is a verdict on that window, not on a later one.
	window float64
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

// Idle reports whether the controller has nothing in flight and has lately refused nothing.
func (c *Controller) Idle(now float64) bool {
	return c.inFlight == 0 && (c.limit == 0 || now-c.lastRefusal > calmFor)
}

// Admit reports whether an attempt may leave. If so, [Controller.Done] must follow.
func (c *Controller) Admit(now float64, r Request) (Flight, bool) {
	c.latency.noteTimeout(now, r.Timeout)
	c.review(now)
	if c.limit > 0 && !c.hasRoom(now, r) {
		return Flight{}, false
	}
	c.inFlight++
	f := Flight{sent: now, window: float64(c.inFlight)}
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
	if c.limit > 0 && now-c.lastRefusal > calmFor && (c.latency.recent < (c.latency.usual.mean+b.target)/2 || c.inFlight == 0 && now-c.lastDone > calmFor) {
		c.Release()
	}
	if c.limit > 0 {
		return
	}
	if f, ok := c.backlog.witness(); ok && c.latency.overloaded(b, now-f.sent, c.inFlight) {
		c.engage(now, f.window*b.target/(now-f.sent))
	}
}

func (c *Controller) engage(now, limit float64) {
	c.limit, c.lastRefusal = max(limit, 0.5), now
	c.latency.rewind()
}

// Release drops the limit.
func (c *Controller) Release() {
	c.limit, c.precedence, c.backlog = 0, precedence{}, backlog{}
	c.shedding.from = 0
}

func (c *Controller) hasRoom(now float64, r Request) bool {
	taken := float64(c.inFlight + c.shedding.slotsHeld(now))
	spacing := min(c.latency.recent*(1/c.limit-1), 2*c.latency.timeout)
	room := taken < c.limit && now >= c.lastDone+spacing
	if rank := c.precedence.rank(now, r); rank > 0 {
		room = room || taken < c.limit+float64(rank)*(c.limit+min(4, 12*c.limit))
	} else if room && r.Retry && now-c.lastRefusal < retryPause {
		return false
	}
	if !room {
		c.lastRefusal = now
	}
	return room
}

// Done takes the result of an attempt.
func (c *Controller) Done(now float64, f Flight, r Result) {
	c.inFlight--
	c.lastDone = now
	took, b := now-f.sent, c.latency.bounds()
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
		c.latency.trial = trial{}
		c.steer(f, c.verdict(took, b), false)
	}
}

func (c *Controller) answered(now float64, f Flight, b bounds) {
	took := now - f.sent
	change := c.verdict(took, b)
	cut := c.shedding.succeeded(now)
	switch {
	case c.limit > 0 && c.shedding.giveUp(now, c.limit):
		c.Release()
	case c.limit == 0 && c.shedding.proven():
		c.engage(now, max(f.window, 1))
		c.shedding.from = c.limit
	}
	if c.shedding.active() {
		change = min(change, max(-cut, -steepestCut, -math.Log(max(f.window, 1)))) // failures alone never take the limit below 1
	}
	c.latency.learn(now, took, f.window, c.limit > 0)
	c.latency.rebase(b, c.limit, c.inFlight)
	queueGone := took < b.high && c.latency.recent < b.high && b.high < b.target && !c.shedding.active()
	c.steer(f, change, queueGone)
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
