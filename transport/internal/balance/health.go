package balance

import (
	"math"
	"time"
)

// Kind is what an attempt says about its endpoint.
type Kind uint8

// The kinds.
const (
	Ignored   Kind = iota // nothing, as when it was never sent
	Answered              // the endpoint is well
	Failed                // the endpoint is at fault
	Abandoned             // its caller left, so the answer would have taken at least this long
)

// Result is how an attempt ended.
type Result struct {
	Kind       Kind
	Took       time.Duration // 0 if it says nothing of the endpoint's speed
	RetryAfter time.Duration // how long a failed endpoint asked to be left alone
}

const (
	// One failure only makes an endpoint costly, or a rare error would wake the
	// standby. A second, of an attempt sent after the first, takes it down.
	strikesToGoDown = 2
	suspectCost     = 4

	firstRest    = time.Second
	maxDoublings = 3

	// Latencies this close to the quickest count as equal. Otherwise noise would
	// send a whole fleet to one endpoint.
	equalWithin = 2
	noise       = 0.002 // seconds

	// A sample weighs at least leastWeight, and more as the estimate gets old.
	leastWeight = 0.1
	staleAfter  = 2 * time.Second

	// A healthy endpoint is probed once it has missed this many turns.
	turnsMissed = 4
)

// health is what the attempts at one endpoint have shown.
type health struct {
	inFlight int

	// latency is a moving geometric mean, in seconds, or 0 before the first sample.
	// Failures are left out, or an endpoint that fails fast would look the best.
	latency   float64
	sampledAt time.Duration

	strikes    int
	askedUntil time.Duration

	doublings int           // of the rest, since the endpoint was last chosen on its merits
	probeAt   time.Duration // the end of its rest
	probeGap  int64         // the attempts that must go elsewhere first, so that a rare caller does not probe each time

	// These are numbers of attempts.
	lastPick, lastAnswered, lastBeforeStrike int64
}

func (h *health) isDown() bool { return h.strikes >= strikesToGoDown }

func (h *health) owedProbe(now time.Duration, picks int64, rivals int) bool {
	missed := picks - h.lastPick
	if h.strikes > 0 {
		return now >= h.probeAt && missed >= h.probeGap
	}
	return now >= h.probeAt && h.inFlight == 0 && missed >= int64(turnsMissed*rivals)
}

func (h *health) cost(now time.Duration, quickest float64) float64 {
	if now < h.askedUntil {
		return float64(h.askedUntil - now)
	}
	cost := float64(h.inFlight + 1)
	if h.latency > equalWithin*quickest+noise {
		cost *= h.latency / max(quickest, noise/equalWithin)
	}
	if h.strikes > 0 {
		cost *= suspectCost
	}
	return cost
}

// picked begins the next rest as a probe leaves, because the probe may hang.
func (h *health) picked(now time.Duration, number int64, probe bool) {
	h.inFlight++
	h.lastPick = number
	switch {
	case probe:
		h.rest(now, h.doublings+1)
		h.probeGap = 1 << h.doublings
	case h.strikes == 0:
		h.rest(now, 1)
	}
}

func (h *health) rest(now time.Duration, doublings int) {
	h.doublings = min(doublings, maxDoublings)
	h.probeAt, h.probeGap = now+firstRest<<h.doublings, 0
}

func (h *health) wake() {
	if h.strikes > 0 {
		h.probeAt, h.probeGap = 0, 0
	}
}

func (h *health) answered(now time.Duration, number int64) {
	h.lastAnswered = max(h.lastAnswered, number)
	if now >= h.askedUntil {
		h.strikes = 0
	}
}

func (h *health) failed(now time.Duration, number, picks int64, probe bool, retryAfter time.Duration) {
	switch {
	case retryAfter > 0:
		h.strikes, h.askedUntil = strikesToGoDown, max(h.askedUntil, now+retryAfter)
		h.probeAt, h.probeGap = h.askedUntil, 0
	case number < h.lastAnswered, number <= h.lastBeforeStrike, h.isDown():
		// It is old news: attempts that were in flight together count once.
	default:
		h.strikes, h.lastBeforeStrike = h.strikes+1, picks
		if !probe || h.strikes == 1 {
			h.rest(now, h.strikes-1)
		}
	}
}

func (h *health) sample(now, took time.Duration) {
	if h.latency == 0 {
		h.latency = took.Seconds()
	} else {
		weight := max(leastWeight, 1-math.Exp(-float64(now-h.sampledAt)/float64(staleAfter)))
		h.latency *= math.Pow(took.Seconds()/h.latency, weight)
	}
	h.sampledAt = now
}

// Latency returns how long the endpoint usually takes to answer, or 0 if that is not known.
func (h *health) Latency() time.Duration { return time.Duration(h.latency * float64(time.Second)) }

// RestsFor returns the time until an endpoint that is down may be probed, and
// otherwise 0.
func (h *health) RestsFor(now time.Duration) time.Duration {
	if !h.isDown() {
		return 0
	}
	return max(h.probeAt-now, h.askedUntil-now, 0)
}
