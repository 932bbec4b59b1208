// Package slots is a semaphore with a bounded queue, whose size can change
// while it is in use.
package slots

import (
	"context"
	"errors"
	"sync"

	"github.com/saferetry/saferetry/transport/internal/queue"
)

var (
	// ErrQueueFull means that no slot is free and the queue has no room.
	ErrQueueFull = errors.New("no slot is free and the queue is full")

	// ErrDisplaced means that a waiter lost its place in a full queue.
	ErrDisplaced = errors.New("its place in the full queue went to a more urgent call or a quieter tenant")
)

// Slots serves waiters in the order of package queue. Its zero value has no bound.
type Slots struct {
	mu             sync.Mutex
	size, maxQueue int
	taken          int
	byTenant       map[uint64]int // the slots that each holds
	waiters        queue.Queue[*waiter]
}

type waiter struct {
	tenant uint64
	done   chan struct{} // closed once it has a slot, or err is set
	err    error
}

// Resize sets the number of slots (0 for no bound) and the length of the queue.
func (s *Slots) Resize(size, maxQueue int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.size, s.maxQueue = size, maxQueue
	s.serve()
}

// TryAcquire takes a slot if one is free.
func (s *Slots) TryAcquire(tenant uint64) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.full() {
		return false
	}
	s.count(tenant, 1)
	return true
}

// Acquire takes a slot, and queues for one if need be. onWait runs before it blocks.
func (s *Slots) Acquire(ctx context.Context, c queue.Caller, onWait func()) error {
	w, err := s.join(c)
	if w == nil {
		return err
	}
	answered := false
	defer func() {
		if !answered { // after a panic too
			s.leave(w)
		}
	}()
	onWait()
	select {
	case <-w.done:
		answered = true
		return w.err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// join returns a waiter only if the caller has to wait.
func (s *Slots) join(c queue.Caller) (*waiter, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.full() {
		s.count(c.Tenant, 1)
		return nil, nil
	}
	if s.waiters.Len() >= s.maxQueue {
		displaced, ok := s.waiters.Displace(c)
		if !ok {
			return nil, ErrQueueFull
		}
		displaced.err = ErrDisplaced
		close(displaced.done)
	}
	w := &waiter{tenant: c.Tenant, done: make(chan struct{})}
	s.waiters.Push(c, w)
	return w, nil
}

func (s *Slots) leave(w *waiter) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if hadSlot := !s.waiters.Remove(w) && w.err == nil; hadSlot {
		s.count(w.tenant, -1)
		s.serve()
	}
}

// Release gives a slot back.
func (s *Slots) Release(tenant uint64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.count(tenant, -1)
	s.serve()
}

// Use returns the number of slots taken, and of waiters.
func (s *Slots) Use() (taken, queued int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.taken, s.waiters.Len()
}

func (s *Slots) full() bool { return s.size > 0 && s.taken >= s.size }

func (s *Slots) count(tenant uint64, n int) {
	if s.byTenant == nil {
		s.byTenant = map[uint64]int{}
	}
	s.taken += n
	if s.byTenant[tenant] += n; s.byTenant[tenant] == 0 {
		delete(s.byTenant, tenant)
	}
}

func (s *Slots) serve() {
	for s.waiters.Len() > 0 && !s.full() {
		w := s.waiters.PopLeast(s.byTenant)
		s.count(w.tenant, 1)
		close(w.done)
	}
}
