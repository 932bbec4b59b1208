package adaptive

// trial checks that a limit helps. If answers stay as slow as they were after
// the limit has been cut, they are not slow because of our load.
type trial struct {
	began, window, latency float64 // of the first in a run of equally slow answers

	answers int
	cutFor  int // the latest answers in a row that were sent under a third of that window
}

// unmoved takes an answer under a limit, and reports whether answers have been
// equally slow for long enough to judge the cuts made meanwhile.
func (t *trial) unmoved(now float64, f Flight, recent, usualWindow float64, b bounds) bool {
	if recent < b.target {
		*t = trial{}
		return false
	}
	if t.answers == 0 || recent < 0.7*t.latency || recent > 1.4*t.latency {
		*t = trial{began: now, window: max(f.window, usualWindow), latency: recent}
	}
	t.answers++
	if t.cutFor++; max(f.window, f.others) > max(t.window/3, 1.5*lowestLimit) {
		t.cutFor = 0
	}
	// A queue needs its own length to drain, and other processes as long to react.
	return t.answers >= 3 && f.sent > t.began+t.latency
}
