package adaptive

import "math"

// sample sums the times that some attempts took.
type sample struct {
	count, timeouts float64
	took            float64
	log, logSquare  float64
}

func (s *sample) add(r Result, took float64) {
	log := math.Log(max(took, 1e-6))
	s.count, s.took, s.log, s.logSquare = s.count+1, s.took+took, s.log+log, s.logSquare+log*log
	if r == Abandoned {
		s.timeouts++
	}
}

func (s sample) mean() float64 { return s.took / s.count }

// timedOut reports whether more of them timed out than a long tail would explain.
func (s sample) timedOut() bool { return s.timeouts > 0.3*s.count }

// slightChange is the logarithm of a change in latency that is too small to matter.
const slightChange = 0.15

// growth returns the logarithm of how much slower b is than a, and how large
// chance alone may make that. It is a t-test, in which the spread of healthy
// latency counts as two more attempts, as small samples say little of their own.
func growth(a, b sample, healthySpread float64) (change, byChance float64) {
	n, spread := a.count+b.count, max(healthySpread, 0.25)
	scatter := a.logSquare - a.log*a.log/a.count + b.logSquare - b.log*b.log/b.count
	variance := (scatter + 2*spread*spread) / n
	standardError := math.Sqrt(variance * (1/a.count + 1/b.count))
	return b.log/b.count - a.log/a.count, max((2+4/n)*standardError, slightChange)
}

// surelySlower reports whether b is slower than a beyond all doubt.
func surelySlower(a, b sample, healthySpread float64) bool {
	change, byChance := growth(a, b, healthySpread)
	return a.count+b.count >= 10 && change > 1.7*byChance
}
