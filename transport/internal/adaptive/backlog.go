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
	flights []Flight // oldest first
}

func (b *backlog) add(f Flight) {
	if len(b.flights) < longestList {
		b.flights = append(b.flights, f)
	}
}

// answered clears f and all that were sent before it.
func (b *backlog) answered(f Flight) {
	n := 0
	for n < len(b.flights) && b.flights[n].sent <= f.sent {
		n++
	}
	b.flights = slices.Delete(b.flights, 0, n)
}

// withdraw clears f alone.
func (b *backlog) withdraw(f Flight) {
	if i := slices.Index(b.flights, f); i >= 0 {
		b.flights = slices.Delete(b.flights, i, i+1)
	}
}

// witness returns the attempt whose age says how far behind the server is.
func (b *backlog) witness() (Flight, bool) {
	if len(b.flights) < witnesses {
		return Flight{}, false
	}
	return b.flights[witnesses-1], true
}
