package main

import (
	"sync"
	"time"
)

// A series counts events by the second, with room for the last calls to end.
type series [seconds + int(callTimeout/time.Second) + 1]int

// sum counts from the start of a trouble for as long as it is watched.
func (s *series) sum(during trouble) (total float64) {
	for _, n := range s[during.from:during.watched] {
		total += float64(n)
	}
	return total
}

// A tally is the record of one storm.
type tally struct {
	start time.Time

	mu      sync.Mutex
	offered series // requests that reached the server
	useful  series // calls that succeeded, by when they ended
	calls   series // calls, by when they began
	failed  series // calls that failed, by when they began

	critical, quiet group // of the calls that began in the surge
}

// A group counts some of the calls.
type group struct{ calls, succeeded int }

func (g *group) add(member, succeeded bool) {
	if member {
		if g.calls++; succeeded {
			g.succeeded++
		}
	}
}

func (g group) served() float64 { return 100 * float64(g.succeeded) / float64(g.calls) }

func (t *tally) now() time.Duration { return time.Since(t.start) }

func (t *tally) arrive() time.Duration {
	t.mu.Lock()
	defer t.mu.Unlock()
	now := t.now()
	t.offered[now/time.Second]++
	return now
}

func (t *tally) finish(who caller, began time.Duration, succeeded bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.calls[began/time.Second]++
	t.critical.add(surge.covers(began) && who.critical, succeeded)
	t.quiet.add(surge.covers(began) && who.tenant != 0, succeeded)
	if succeeded {
		t.useful[t.now()/time.Second]++
	} else {
		t.failed[began/time.Second]++
	}
}

// load returns the requests that the server got for each call.
func (t *tally) load(during trouble) float64 { return t.offered.sum(during) / t.calls.sum(during) }

// served returns the percentage of calls that succeeded.
func (t *tally) served(during trouble) float64 {
	return 100 * (1 - t.failed.sum(during)/t.calls.sum(during))
}

// recovery returns the seconds from the end of a trouble until 95% of the calls
// of every later second succeed. It reports false unless that is seen to last
// for ten seconds.
func (t *tally) recovery(after trouble) (int, bool) {
	well := after.watched
	for well > after.to && t.failed[well-1]*20 <= t.calls[well-1] {
		well--
	}
	return well - after.to, after.watched-well >= 10
}
