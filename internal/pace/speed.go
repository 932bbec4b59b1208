package pace

import (
	"math"
	"time"
)

// speed is the rate at which attempts are let through after a hold.
type speed struct {
	last  time.Time // the latest push back
	from  time.Time // the end of the hold
	level float64   // attempts a second at from
}

func (s *speed) pushBack(now time.Time, accepted float64) {
	s.level = max(accepted/max(now.Sub(s.last).Seconds(), 1), 10)
	s.last = now
}

func (s *speed) gap(at time.Time) time.Duration {
	return time.Duration(float64(time.Second) / (s.level * math.Exp2(at.Sub(s.from).Seconds())))
}
