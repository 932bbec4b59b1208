package main

import (
	"sync"
	"time"
)

// A series counts events by the second, with room for the last calls to end.
type series [seconds + int(callTimeout/time.Second) + 1]int

func (s *series) sum(from, to int) (total int) {
	for _, n := range s[from:to] {
		total += n
	}
	return total
}

func (s *series) total() int { return s.sum(0, len(s)) }

// A tally is the record of one storm.
type tally struct {
	start time.Time

	mu      sync.Mutex
	offered series // requests that reached the server
	useful  series // calls that succeeded, by when they ended
	calls   series // calls, by when they began
	failed  series // calls that failed, by when they began
}

func (t *tally) now() time.Duration { return time.Since(t.start) }

func (t *tally) arrive() time.Duration {
	t.mu.Lock()
	defer t.mu.Unlock()
	now := t.now()
	t.offered[now/time.Second]++
	return now
}

func (t *tally) finish(began time.Duration, succeeded bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.calls[began/time.Second]++
	if succeeded {
		t.useful[t.now()/time.Second]++
	} else {
		t.failed[began/time.Second]++
	}
}

// load returns the requests that the server got for each call.
func (t *tally) load() float64 { return float64(t.offered.total()) / float64(t.calls.total()) }

// served returns the percentage of calls that succeeded.
func (t *tally) served() float64 { return 100 * float64(t.useful.total()) / float64(t.calls.total()) }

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
