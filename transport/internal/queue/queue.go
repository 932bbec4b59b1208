// Package queue orders the attempts that wait at a limit. A higher rank goes
// first. Within a rank, tenants take turns, and each tenant's attempts keep
// the order in which they came.
package queue

import (
	"container/list"
	"iter"
)

// Rank says which attempts go first. The zero value is Normal.
type Rank int8

// The ranks.
const (
	Background Rank = iota - 1
	Normal
	Critical
	Nested // made for an attempt that is already running, whose time is passing
)

// Caller says whose attempt it is.
type Caller struct {
	Rank   Rank
	Tenant uint64 // a hash of its id; 0 for none
}

// Queue is empty as its zero value. It is not safe for concurrent use.
type Queue[T comparable] struct {
	ranks  [Nested - Background + 1]*rank // highest first
	places map[T]place
}

type rank struct {
	lanes map[uint64]*lane
	turns list.List // of *lane, the next to be served first
	len   int
}

// A lane holds one tenant's attempts of one rank.
type lane struct {
	caller  Caller
	waiters list.List
	turn    *list.Element
}

type place struct {
	lane    *lane
	element *list.Element
}

// Len returns the number of waiters.
func (q *Queue[T]) Len() int { return len(q.places) }

// Push adds a waiter, which must not be in the queue already.
func (q *Queue[T]) Push(c Caller, waiter T) {
	if q.places == nil {
		q.places = map[T]place{}
	}
	r := q.ranks[Nested-c.Rank]
	if r == nil {
		r = &rank{lanes: map[uint64]*lane{}}
		q.ranks[Nested-c.Rank] = r
	}
	l := r.lanes[c.Tenant]
	if l == nil {
		l = &lane{caller: c}
		l.turn, r.lanes[c.Tenant] = r.turns.PushBack(l), l
	}
	r.len++
	q.places[waiter] = place{l, l.waiters.PushBack(waiter)}
}

// Remove takes a waiter out, and reports whether it was in the queue.
func (q *Queue[T]) Remove(waiter T) bool {
	p, ok := q.places[waiter]
	if !ok {
		return false
	}
	delete(q.places, waiter)
	r := q.ranks[Nested-p.lane.caller.Rank]
	r.len--
	if p.lane.waiters.Remove(p.element); p.lane.waiters.Len() == 0 {
		r.turns.Remove(p.lane.turn)
		delete(r.lanes, p.lane.caller.Tenant)
	}
	if len(q.places) == 0 {
		*q = Queue[T]{} // a map never shrinks
	}
	return true
}

// Pop takes out the waiter whose turn it is. The queue must not be empty.
func (q *Queue[T]) Pop() T { return q.PopLeast(nil) }

// lookAhead bounds the tenants that PopLeast compares.
const lookAhead = 8

// PopLeast is Pop for a limit that is held for a while. Among the next few
// tenants, it serves the one that holds the least.
func (q *Queue[T]) PopLeast(held map[uint64]int) T {
	i := 0
	for q.ranks[i] == nil || q.ranks[i].len == 0 {
		i++
	}
	turns := &q.ranks[i].turns
	next := turns.Front().Value.(*lane)
	for n, turn := 1, next.turn.Next(); n < lookAhead && turn != nil; n, turn = n+1, turn.Next() {
		if l := turn.Value.(*lane); held[l.caller.Tenant] < held[next.caller.Tenant] {
			next = l
		}
	}
	turns.MoveToBack(next.turn)
	waiter := next.waiters.Front().Value.(T)
	q.Remove(waiter)
	return waiter
}

// Ahead returns how many waiters would be served before a new one of c. Of each
// other tenant in its rank it counts one, so the true number may be higher.
func (q *Queue[T]) Ahead(c Caller) (n int) {
	for _, r := range q.ranks[:Nested-c.Rank] {
		if r != nil {
			n += r.len
		}
	}
	if r := q.ranks[Nested-c.Rank]; r != nil {
		n += len(r.lanes)
		if own := r.lanes[c.Tenant]; own != nil {
			n += own.waiters.Len() - 1
		}
	}
	return n
}

// Displace makes room for c in a full queue. It takes out the newest waiter of
// the busiest tenant in the lowest rank, if c has the better claim.
func (q *Queue[T]) Displace(c Caller) (waiter T, ok bool) {
	for lowest := Background; lowest <= c.Rank; lowest++ {
		r := q.ranks[Nested-lowest]
		if r == nil || r.len == 0 {
			continue
		}
		busiest := r.busiest()
		if lowest == c.Rank {
			own := 0
			if l := r.lanes[c.Tenant]; l != nil {
				own = l.waiters.Len()
			}
			if busiest.waiters.Len() <= own+1 {
				break
			}
		}
		waiter = busiest.waiters.Back().Value.(T)
		return waiter, q.Remove(waiter)
	}
	return waiter, false
}

func (r *rank) busiest() *lane {
	busiest := r.turns.Back().Value.(*lane)
	longestPossible := r.len - len(r.lanes) + 1
	for turn := r.turns.Front(); turn != nil && busiest.waiters.Len() < longestPossible; turn = turn.Next() {
		if l := turn.Value.(*lane); l.waiters.Len() > busiest.waiters.Len() {
			busiest = l
		}
	}
	return busiest
}

// All yields the waiters in the order of Pop. The one just yielded may be removed.
func (q *Queue[T]) All() iter.Seq[T] {
	return func(yield func(T) bool) {
		for _, r := range q.ranks {
			if r == nil {
				continue
			}
			var heads []*list.Element
			for turn := r.turns.Front(); turn != nil; turn = turn.Next() {
				heads = append(heads, turn.Value.(*lane).waiters.Front())
			}
			for ; len(heads) > 0; heads = heads[1:] {
				if next := heads[0].Next(); next != nil {
					heads = append(heads, next)
				}
				if !yield(heads[0].Value.(T)) {
					return
				}
			}
		}
	}
}
