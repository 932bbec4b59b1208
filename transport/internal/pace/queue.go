package pace

import (
	"time"

	"github.com/saferetry/saferetry/transport/internal/queue"
)

// A waiter has a place in the queue but no fixed time, because a new hold or a
// caller that leaves moves everyone behind it.
type waiter struct {
	joined   time.Time
	patience time.Duration
	expected time.Duration

	done   chan struct{} // closed once ticket or err is set
	ticket Ticket
	err    error
}

// join returns a waiter only if the caller has to wait.
func (p *Pacer) join(c queue.Caller, patience time.Duration) (*waiter, Ticket, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	now := time.Now()
	p.release(now)
	p.lapse(now)
	if !p.pacing.Load() {
		p.attempts.Add(1)
		return nil, Ticket{p.rounds.Load()}, nil
	}
	if p.queue.Len() == 0 && !p.next.After(now) {
		return nil, p.admit(now, false), nil
	}
	wait := p.waitBehind(p.queue.Ahead(c), now)
	if wait > patience {
		return nil, Ticket{}, &HeldError{Wait: wait}
	}
	w := &waiter{joined: now, patience: patience, expected: wait, done: make(chan struct{})}
	p.queue.Push(c, w)
	p.setTimer(now)
	return w, Ticket{}, nil
}

// leave returns how long the waiter would have to wait if it came back.
func (p *Pacer) leave(w *waiter, c queue.Caller) time.Duration {
	p.mu.Lock()
	defer p.mu.Unlock()
	now := time.Now()
	p.queue.Remove(w)
	p.setTimer(now)
	return max(p.waitBehind(p.queue.Ahead(c), now), 0)
}

func (p *Pacer) waitBehind(ahead int, now time.Time) time.Duration {
	return p.known.speed.after(p.next, ahead).Sub(now)
}

// lateness is how much of a late timer is made up for. Without any, a pacer
// could not go faster than one attempt a timer tick.
const lateness = 5 * time.Millisecond

func (p *Pacer) admit(now time.Time, waited bool) Ticket {
	due := now
	if waited {
		due = now.Add(-min(now.Sub(p.next), lateness))
	}
	p.next = p.known.speed.after(due, 1)
	p.current.record(now, waited)
	p.attempts.Add(1)
	return Ticket{p.rounds.Load()}
}

// release lets through the waiters whose time has come.
func (p *Pacer) release(now time.Time) {
	for p.queue.Len() > 0 && !p.next.After(now) {
		w := p.queue.Pop()
		w.ticket = p.admit(now, true)
		close(w.done)
	}
	p.setTimer(now)
}

// dismissImpatient turns away the waiters that a new hold would keep too long.
func (p *Pacer) dismissImpatient(now time.Time) {
	turn := p.next
	for w := range p.queue.All() {
		if wait := turn.Sub(now); wait > w.patience-now.Sub(w.joined) {
			p.queue.Remove(w)
			w.err = &HeldError{Wait: wait}
			close(w.done)
		} else {
			turn = p.known.speed.after(turn, 1)
		}
	}
}

func (p *Pacer) setTimer(now time.Time) {
	switch {
	case p.queue.Len() == 0 && p.timer != nil:
		p.timer.Stop()
		p.timer = nil
	case p.timer != nil:
		p.timer.Reset(p.next.Sub(now))
	case p.queue.Len() > 0:
		p.timer = time.AfterFunc(p.next.Sub(now), p.tick)
	}
}

func (p *Pacer) tick() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.release(time.Now())
}
