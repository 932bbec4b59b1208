package adaptive

const (
	shortestRound = 3   // attempts
	provingFall   = 2.2 // latency that falls by this factor under a limit was a queue
	sameLevel     = 1.4 // rounds that differ by less than this factor are equally slow
	deepCut       = 2.5 // cutting the attempts in flight by this factor would shorten a queue
)

// trial checks that a limit helps. It takes the results in rounds, each of which
// lasts at least as long as an answer takes. If several rounds are equally slow
// although the limit has been cut, they are not slow because of our load.
type trial struct {
	// proven is set by a sure sign of overload: a backlog that grew, many
	// timeouts or quick failures, or answers that the limit made much quicker.
	proven bool
	peak   sample // the slowest round

	round   sample
	began   float64
	windows float64 // summed over the round

	plateau plateau
}

// plateau is a run of equally slow rounds.
type plateau struct {
	began, rounds float64
	level         float64 // their mean time
	from, to      float64 // the attempts in flight in the first, and in the last
}

// add takes the result of an attempt, and reports whether it has lengthened the plateau.
func (t *trial) add(now float64, f Flight, r Result, target float64, usual baseline) (lengthened bool) {
	t.round.add(r, now-f.sent)
	t.windows += max(f.window, f.others)
	if t.round.count < shortestRound || f.sent < t.began {
		return false
	}
	round, window, began := t.round, t.windows/t.round.count, t.began
	t.round, t.began, t.windows = sample{}, now, 0
	mean, isBacklog := round.mean(), t.peak.count == 0 // the first round was sent before there was a limit
	if isBacklog || mean > t.peak.mean() {
		t.peak = round
	}
	fell := mean < t.peak.mean()/provingFall || surelySlower(round, t.peak, usual.spread())
	t.proven = t.proven || round.timedOut() || fell

	switch p := &t.plateau; {
	case isBacklog, round.timedOut():
		*p = plateau{}
	case mean > p.level*sameLevel, mean < p.level/sameLevel, t.proven && mean < target:
		*p = plateau{began: began, rounds: 1, level: mean, from: max(window, usual.window)}
	default:
		p.rounds++
		p.level, p.to = p.level+(mean-p.level)/p.rounds, window
		return true
	}
	return false
}

// unmoved reports whether the plateau shows that the limit does not help. A
// limit near its floor counts as cut, and a level past late needs fewer rounds.
func (t *trial) unmoved(now, floor, late float64) bool {
	p := t.plateau
	cut := p.to < max(p.from/deepCut, 1.5*floor)
	if t.proven {
		return cut && (p.rounds >= 3 || p.level > late)
	}
	// Other processes need time to react. Answers near the target ask for no deep cut.
	return now-p.began > unsureFor && (cut || p.level < late)
}
