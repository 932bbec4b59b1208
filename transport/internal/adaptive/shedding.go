package adaptive

const (
	proof   = 20   // of evidence
	deafFor = 30.0 // how long failures are ignored once a limit has not reduced them
)

// shedding detects a server that sheds load with quick failures, and so never
// shows a backlog. A run of failures is counted only when a success ends it, and
// only up to a point. So an outage or a blip counts for little, and is left to
// the breaker.
type shedding struct {
	run, streak int     // the failures, and the successes, in a row
	share       float64 // the recent share of failures

	evidence float64 // sums the failures beyond one for each success; it sets a limit
	pressure float64 // sums those beyond one for two successes; it keeps cutting the limit

	from      float64 // the limit that failures set, or 0
	deafUntil float64

	held []float64 // when the slots of quick failures become free
}

func (s *shedding) proven() bool { return s.evidence >= proof }
func (s *shedding) active() bool { return s.pressure > 3 }

// failed notes a quick failure. Under a limit it keeps its slot for as long as
// a success would, or else one slot could send any number of doomed attempts.
func (s *shedding) failed(now float64, limited bool, latency float64) {
	s.run, s.streak, s.share = s.run+1, 0, 0.97*s.share+0.03
	if limited && s.active() {
		s.held = append(s.held, now+latency)
	}
}

func (s *shedding) slotsHeld(now float64) int {
	for len(s.held) > 0 && s.held[0] <= now {
		s.held = s.held[1:]
	}
	return len(s.held)
}

// succeeded ends a run of failures, and returns the logarithm of the cut that it asks for.
func (s *shedding) succeeded(now float64) (cut float64) {
	if s.streak++; s.streak >= 5 {
		s.pressure /= 2
	}
	excess := float64(min(s.run, 20)) - 0.5
	s.evidence = min(max(s.evidence+float64(min(s.run, 6))-1, 0), proof+4)
	s.pressure = min(max(s.pressure+excess, 0), 12)
	s.run, s.share = 0, 0.97*s.share
	if now < s.deafUntil {
		s.evidence, s.pressure = 0, 0
	}
	return 0.3 * excess
}

// giveUp reports whether failures have gone on although the limit has been cut
// to a third. They do not come from load, then, and are ignored for a while.
func (s *shedding) giveUp(now, limit float64) bool {
	if limit >= s.from/3 || s.share < 0.45 {
		return false
	}
	s.deafUntil, s.evidence, s.pressure = now+deafFor, 0, 0
	return true
}
