package pace

import (
	"math"
	"time"
)

// Rates are in attempts a second.
const (
	slowest   = 1.0
	unlimited = 100_000.0 // a pacer that reaches this rate switches itself off

	// A search starts between these rates and doubles four times a second.
	slowestSearch, fastestSearch = 10.0, 500.0
	searchDoubling               = time.Second / 4

	// A settled rate keeps this share of the estimate, since a server that
	// counts in whole seconds charges a second's hold for one attempt too many.
	margin = 0.98
	// It stays level for long enough to make the next hold cheap, then rises,
	// ever faster, to learn whether the limit is still there.
	settledFor      = 30 * time.Second
	settledDoubling = 6 * time.Second
	// Where holds are short, both times shrink, down to this share, and each
	// refusal leaves this much of the rate.
	leastCaution = 0.4
	easing       = 0.92
)

// speed is the rate at which attempts are let through after a hold. It depends
// on time alone, so an idle pacer forgets a limit with no timer.
type speed struct {
	from    time.Time // the end of the hold
	level   float64   // the rate at from
	caution float64   // scales settledFor and settledDoubling; 0 in a search
}

func search(from float64) speed {
	return speed{level: min(max(from, slowestSearch), fastestSearch)}
}

// settle is cautious in proportion to what one attempt too many would cost.
func settle(rate float64, cost time.Duration) speed {
	return speed{level: max(rate, slowest), caution: min(max(cost.Seconds(), leastCaution), 1)}
}

func (s speed) rate(at time.Time) float64 {
	elapsed := max(at.Sub(s.from), 0)
	doublings := elapsed.Seconds() / searchDoubling.Seconds()
	if s.caution > 0 {
		rise := max(elapsed.Seconds()/s.caution-settledFor.Seconds(), 0) / settledDoubling.Seconds()
		doublings = rise * rise
	}
	return min(s.level*math.Exp2(doublings), unlimited)
}

// after returns when n attempts will have been let through, starting at start.
// It sums the rising rate in steps, each at its slowest, so it is never early.
func (s speed) after(start time.Time, n int) time.Time {
	const step = 100 * time.Millisecond
	for left := float64(n); ; start = start.Add(step) {
		rate := s.rate(start)
		inStep := rate * step.Seconds()
		if left <= max(inStep, 1) || rate == unlimited {
			return start.Add(time.Duration(left / rate * float64(time.Second)))
		}
		left -= inStep
	}
}
