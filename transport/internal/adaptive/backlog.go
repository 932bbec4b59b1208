package adaptive

import "slices"

const (
	witnesses   = 3    // one or two slow attempts may be slow by nature
	longestList = 1024 // bounds the memory of a backlog
)

// backlog lists the attempts sent after the newest one that was answered in
// good time. A server that is merely slow over some requests answers later ones
// meanwhile, which keeps the list young. A queue delays them all.
//
// Their ages show overload long before their timeouts do.
type backlog struct {
	entries []entry // oldest first
}

type entry struct {
	Flight
	result Result // Ignored while it is in flight
	took   float64
}

func (b *backlog) add(f Flight) {
	if len(b.entries) < longestList {
		b.entries = append(b.entries, entry{Flight: f})
	}
}

// answered clears f and all that were sent before it.
func (b *backlog) answered(f Flight) {
	n := 0
	for n < len(b.entries) && b.entries[n].sent <= f.sent {
		n++
	}
	b.entries = slices.Delete(b.entries, 0, n)
}

// endedLate keeps f in the list, with its result.
func (b *backlog) endedLate(f Flight, r Result, took float64) {
	if i := slices.Index(b.entries, entry{Flight: f}); i >= 0 {
		b.entries[i] = entry{f, r, took}
	}
}

// withdraw clears f alone.
func (b *backlog) withdraw(f Flight) {
	if i := slices.Index(b.entries, entry{Flight: f}); i >= 0 {
		b.entries = slices.Delete(b.entries, i, i+1)
	}
}

// witness returns the attempt whose age says how far behind the server is.
func (b *backlog) witness() (Flight, bool) {
	if len(b.entries) < witnesses {
		return Flight{}, false
	}
	return b.entries[witnesses-1].Flight, true
}
