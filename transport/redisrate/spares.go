package redisrate

import (
	"slices"
	"sync"
	"time"
)

// stale is how long past its time a spare token may still be used. Later, it
// would leave close on the heels of another.
const stale = 20 * time.Millisecond

// spares are the tokens that were booked for callers who then left. Neither
// bucket can take one back. If they were lost, a queue whose callers give up as
// they reach its front would book ever further ahead, and send nothing.
type spares struct {
	mu  sync.Mutex
	due []time.Time // soonest first
}

func (s *spares) add(due time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	i, _ := slices.BinarySearchFunc(s.due, due, time.Time.Compare)
	s.due = slices.Insert(s.due, i, due)
}

// take returns when the soonest spare token is due, if there is one.
func (s *spares) take(now time.Time) (due time.Time, ok bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for len(s.due) > 0 {
		if due, s.due = s.due[0], s.due[1:]; now.Sub(due) <= stale {
			return due, true
		}
	}
	return due, false
}
