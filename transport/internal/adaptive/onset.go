package adaptive

import "math"

// fewestCompared is the least number of attempts that an onset is judged on.
const fewestCompared = 10

// onset checks the backlog that set a limit, as its answers come in. A server
// that has become slower, but has room to spare, looks just like an overloaded
// one until then. But in a queue each attempt waits for all those before it, so
// the later half of the backlog takes longer than the earlier half.
type onset struct {
	first, middle, last float64 // when the backlog's attempts were sent
	awaited             int
	early, late         half
}

type half struct{ count, took, window float64 } // sums

func newOnset(b *backlog) onset {
	n := len(b.flights)
	if n < fewestCompared {
		return onset{}
	}
	return onset{first: b.flights[0].sent, middle: b.flights[n/2].sent, last: b.flights[n-1].sent, awaited: n - n/20}
}

// ended takes the result of an attempt. Once nearly all of the backlog has been
// answered, it returns their mean time if they show that there was no queue.
func (o *onset) ended(f Flight, r Result, took float64) (mean float64, noQueue bool) {
	if o.awaited == 0 || f.sent < o.first || f.sent > o.last {
		return 0, false
	}
	if r == Abandoned {
		*o = onset{}
		return 0, false
	}
	if h := &o.early; r == Answered {
		if f.sent >= o.middle {
			h = &o.late
		}
		h.count, h.took, h.window = h.count+1, h.took+took, h.window+f.window
	}
	if o.awaited--; o.awaited > 0 || min(o.early.count, o.late.count) < fewestCompared/3 {
		return 0, false
	}
	moreInFlight := o.late.window / o.late.count / (o.early.window / o.early.count)
	slower := o.late.took / o.late.count / (o.early.took / o.early.count)
	return o.late.took / o.late.count, moreInFlight > 1.5 && slower < math.Cbrt(moreInFlight)
}
