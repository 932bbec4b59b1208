// Package balance chooses among the endpoints of one host.
//
// An attempt goes to the best rank that has an endpoint for it, and within that
// rank to the endpoint where it should wait least. An endpoint that is being
// passed over, because it has failed or is slow, gets one probe after 1, 2, 4 and
// then every 8 seconds. No endpoint is ever barred: when all are down, they share
// the attempts.
//
// Time is an argument, and the caller holds the lock.
package balance

import (
	"math"
	"math/rand/v2"
	"time"
)

// Group is the endpoints of one host. T is what the caller keeps for each.
type Group[T any] struct {
	Members []*Member[T]
	picks   int64 // the number of attempts so far, which also orders them
}

// Member is one endpoint. Its zero state is that of a healthy one.
type Member[T any] struct {
	Value   T
	Standby bool
	health
}

// Standing is what one call makes of an endpoint.
type Standing uint8

// The standings.
const (
	Untried  Standing = iota
	Tried             // an attempt of the call has been there, or still is
	Excluded          // the attempt cannot go there
)

// A rank is a sum of these. The lowest is the best.
const (
	standby = 1 << iota
	tried
	down
	asked
	excluded
)

// Pass is an attempt at a member. [Group.Done] must end it.
type Pass[T any] struct {
	Member *Member[T]
	number int64
	probe  bool
}

func (m *Member[T]) rank(now time.Duration, s Standing, picks int64) (rank int) {
	if s == Excluded {
		return excluded
	}
	if m.Standby {
		rank += standby
	}
	if s == Tried {
		rank += tried
	}
	if m.isDown() && !m.owedProbe(now, picks, 0) {
		rank += down
	}
	if now < m.askedUntil {
		rank += asked
	}
	return rank
}

// Pick chooses the member for an attempt. The result is false if all are excluded.
// A retry or a hedge should not probe, since its call has been kept waiting already.
func (g *Group[T]) Pick(now time.Duration, mayProbe bool, standing func(*Member[T]) Standing) (Pass[T], bool) {
	best, candidates := excluded, make([]*Member[T], 0, 16)
	for _, m := range g.Members {
		switch rank := m.rank(now, standing(m), g.picks); {
		case rank < best:
			best, candidates = rank, append(candidates[:0], m)
		case rank == best:
			candidates = append(candidates, m)
		}
	}
	if best == excluded {
		return Pass[T]{}, false
	}

	var chosen *Member[T]
	for _, m := range candidates {
		if mayProbe && best < asked && m.owedProbe(now, g.picks, len(candidates)) {
			chosen = m
			break
		}
	}
	probe := chosen != nil
	if !probe {
		chosen = cheapest(now, candidates)
		probe = chosen.strikes > 0 && chosen.owedProbe(now, g.picks, 0)
	}
	g.picks++
	chosen.picked(now, g.picks, probe)
	return Pass[T]{Member: chosen, number: g.picks, probe: probe}, true
}

// cheapest returns the member with the lowest cost, and draws lots among equals.
// It overwrites members.
func cheapest[T any](now time.Duration, members []*Member[T]) *Member[T] {
	quickest := math.Inf(1)
	for _, m := range members {
		if m.latency > 0 {
			quickest = min(quickest, m.latency)
		}
	}
	lowest, equals := math.Inf(1), members[:0]
	for _, m := range members {
		switch cost := m.cost(now, quickest); {
		case cost < lowest:
			lowest, equals = cost, append(equals[:0], m)
		case cost == lowest:
			equals = append(equals, m)
		}
	}
	return equals[rand.IntN(len(equals))]
}

// HasFresh reports whether a call has a member left that it has not tried, and
// that is not down.
func (g *Group[T]) HasFresh(now time.Duration, standing func(*Member[T]) Standing) bool {
	for _, m := range g.Members {
		if m.rank(now, standing(m), g.picks) < tried {
			return true
		}
	}
	return false
}

// Done ends an attempt, and reports whether its member has gone down or come back.
func (g *Group[T]) Done(now time.Duration, p Pass[T], r Result) (changed bool) {
	m := p.Member
	wasDown := m.isDown()
	m.inFlight--
	switch r.Kind {
	case Answered:
		m.answered(now, p.number)
	case Failed:
		m.failed(now, p.number, g.picks, p.probe, r.RetryAfter)
	}
	if r.Took > 0 && (r.Kind == Answered || r.Kind == Abandoned && r.Took.Seconds() > m.latency) {
		m.sample(now, r.Took)
	}
	if wasDown && !m.isDown() {
		// The cause may have been common to all, and the first one back must not take the whole load.
		for _, other := range g.Members {
			other.wake()
		}
	}
	return wasDown != m.isDown()
}
