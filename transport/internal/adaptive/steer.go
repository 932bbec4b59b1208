package adaptive

import "math"

// floor returns how far answers may cut the limit. Without proof of overload it
// keeps answers coming: it leaves as many in flight as in good health. A quiet
// process may keep a few times that, up to one attempt.
func (c *Controller) floor() float64 {
	if c.trial.proven {
		return lowestLimit
	}
	usual := c.needed(c.latency.older.mean)
	return max(usual, min(3.4*usual, 1), lowestLimit)
}

// needed returns how many attempts the usual calls keep in flight, if each takes so long.
func (c *Controller) needed(took float64) float64 { return took / max(c.latency.older.gap, 1e-6) }

// cutForFailure returns the logarithm of a cut, which failures alone never take below a limit of 1.
func cutForFailure(f Flight, cut float64) float64 {
	return -min(cut, steepestCut, math.Log(max(f.window, 1)))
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
// answers takes it about half way, at a speed of 1.
func (c *Controller) steer(f Flight, change, speed, floor float64) {
	want := f.window * math.Exp(change)
	if change > 0.5 {
		want = max(want, c.limit) // a quick answer is no reason to cut
	}
	gain := 0.5 * speed / max(c.limit, 1)
	c.limit = max(floor, c.limit*math.Pow(want/c.limit, gain))
}
