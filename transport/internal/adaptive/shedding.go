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
	run, streak int // the failures, and the successes, in a row

	evidence float64 // sums the failures beyond one for each success; it sets a limit
	pressure float64 // sums those beyond one for two successes; it keeps cutting the limit

	from      float64 // the limit that failures set, or 0
	sinceCut  count   // since the limit was cut that far
	deafUntil float64
}

type count struct{ successes, failures int }

func (s *shedding) proven() bool { return s.evidence >= proof }
func (s *shedding) active() bool { return s.pressure > 3 }

// failed notes a quick failure.
func (s *shedding) failed() {
	s.run, s.streak = s.run+1, 0
	s.sinceCut.failures++
}

// succeeded ends a run of failures, and returns the logarithm of the cut that it asks for.
func (s *shedding) succeeded(now float64) (cut float64) {
	if s.streak++; s.streak >= 5 {
		s.pressure /= 2
	}
	excess := float64(min(s.run, 20)) - 0.5
	s.evidence = min(max(s.evidence+float64(min(s.run, 6))-1, 0), proof+4)
	s.pressure = min(max(s.pressure+excess, 0), 12)
	s.run = 0
	if now < s.deafUntil {
		s.evidence, s.pressure = 0, 0
	}
	return 0.3 * excess
}

// giveUp reports whether failures have gone on although the limit has been cut
// to a third or, outside a surge, to about one. They do not come from load, then,
// and are ignored for a while.
func (s *shedding) giveUp(now, limit float64, surging bool) bool {
	if s.from == 0 || limit > max(s.from/3, 1.2) {
		s.sinceCut = count{}
		return false
	}
	if s.sinceCut.successes++; s.sinceCut.successes < 12 {
		return false
	}
	c := s.sinceCut
	s.sinceCut = count{}
	if c.failures < c.successes || surging && limit >= s.from/3 {
		return false
	}
	s.deafUntil, s.evidence, s.pressure = now+deafFor, 0, 0
	return true
}
