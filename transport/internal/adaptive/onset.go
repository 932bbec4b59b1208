package adaptive

import "math"

// onset checks the backlog that set a limit, as its answers come in. A server
// that has become slower, but has room to spare, looks just like an overloaded
// one until then. But in a queue each attempt waits for all those before it, so
// the later half of the backlog takes longer than the earlier half.
type onset struct {
	first, middle, last uint64 // the numbers of the backlog's attempts
	awaited             int
	early, late         sample
}

func newOnset(b *backlog) onset {
	n := len(b.entries)
	o := onset{first: b.entries[0].number, middle: b.entries[n/2].number, last: b.entries[n-1].number, awaited: n - n/20}
	for _, e := range b.entries {
		if e.result != Ignored {
			o.add(e.Flight, e.result, e.took)
		}
	}
	return o
}

func (o *onset) add(f Flight, r Result, took float64) {
	if f.number < o.first || f.number > o.last {
		return
	}
	o.awaited--
	switch {
	case r != Answered && r != Abandoned:
	case f.number < o.middle:
		o.early.add(r, took)
	default:
		o.late.add(r, took)
	}
}

// complete reports whether nearly all of the backlog has ended, with something to compare.
func (o *onset) complete() bool { return o.awaited <= 0 && o.early.count > 0 && o.late.count > 0 }

func (o *onset) mean() float64 { return (o.early.took + o.late.took) / (o.early.count + o.late.count) }

// A busy process piles up waiting calls quickly, so a false alarm costs it more.
// It puts a larger change down to chance, which leaves time for a second look.
const (
	busyBacklog = 40   // attempts
	busyChange  = 0.28 // a logarithm
)

type finding uint8

const (
	unclear finding = iota
	queue
	noQueue
)

// finding gives the server the benefit of the doubt, except in a surge. A quiet
// process has too few attempts to be sure, and a queue will soon show itself again.
func (o *onset) finding(healthySpread float64, surging bool) finding {
	change, byChance := growth(o.early, o.late, healthySpread)
	if o.early.count+o.late.count >= busyBacklog {
		byChance = max(byChance, busyChange)
	}
	switch {
	case o.late.timedOut() && o.late.timeouts > 1, surelySlower(o.early, o.late, healthySpread):
		return queue
	case o.late.timedOut(), math.Abs(change) > byChance, surging && math.Abs(change) > slightChange:
		return unclear
	}
	return noQueue
}
