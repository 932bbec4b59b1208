// Package slots is a semaphore with a bounded queue, whose size can change
// while it is in use.
package slots

import (
	"container/list"
	"context"
	"errors"
	"sync"
)

// ErrQueueFull means that no slot is free and the queue has no room.
var ErrQueueFull = errors.New("no slot is free and the queue is full")

// Slots serves waiters in order. Its zero value has no bound.
type Slots struct {
	mu             sync.Mutex
	size, maxQueue int
	taken          int
	queue          list.List // of chan struct{}
}

// Resize sets the number of slots (0 for no bound) and the length of the queue.
func (s *Slots) Resize(size, maxQueue int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.size, s.maxQueue = size, maxQueue
	s.serve()
}

// TryAcquire takes a slot if one is free.
func (s *Slots) TryAcquire() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.take()
}

// Acquire takes a slot, and queues for one if need be. onWait runs before it blocks.
func (s *Slots) Acquire(ctx context.Context, onWait func()) error {
	s.mu.Lock()
	if s.take() {
		s.mu.Unlock()
		return nil
	}
	if s.queue.Len() >= s.maxQueue {
		s.mu.Unlock()
		return ErrQueueFull
	}
	granted := make(chan struct{})
	place := s.queue.PushBack(granted)
	s.mu.Unlock()

	taken := false
	defer func() {
		if !taken { // after a panic too
			s.leave(place, granted)
		}
	}()
	onWait()
	select {
	case <-granted:
		taken = true
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (s *Slots) leave(place *list.Element, granted chan struct{}) {
	s.mu.Lock()
	defer s.mu.Unlock()
	select {
	case <-granted:
		s.taken--
		s.serve()
	default:
		s.queue.Remove(place)
	}
}

// Release gives a slot back.
func (s *Slots) Release() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.taken--
	s.serve()
}

// Use returns the number of slots taken, and of waiters.
func (s *Slots) Use() (taken, queued int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.taken, s.queue.Len()
}

func (s *Slots) take() bool {
	if s.size > 0 && s.taken >= s.size {
		return false
	}
	s.taken++
	return true
}

func (s *Slots) serve() {
	for s.queue.Len() > 0 && s.take() {
		close(s.queue.Remove(s.queue.Front()).(chan struct{}))
	}
}
