// Package pace follows the pace that a server sets. When the server refuses an
// attempt or shows its quota at zero, a Pacer holds every caller back until the
// stated time, then lets them through in order, evenly spaced.
package pace

import (
	"container/list"
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"
)

// longestHold bounds what a server can ask for.
const longestHold = time.Hour

// A Pacer paces the attempts to one downstream. The zero value is ready, and
// it is safe for concurrent use. It runs a timer only while callers wait.
type Pacer struct {
	pacing   atomic.Bool   // false lets Wait and Observe skip the lock
	round    atomic.Uint64 // how many times the server has pushed back
	accepted atomic.Int64  // answers in this round that were not refusals

	mu        sync.Mutex
	heldUntil time.Time
	next      time.Time // the earliest time for the next attempt
	speed     speed
	queue     list.List // of *waiter, oldest first
	timer     *time.Timer
}

// A Ticket ties an answer to the round in which its attempt was sent, so that
// many refusals of one burst count as one push back.
type Ticket struct{ round uint64 }

// A HeldError says that an attempt would have to wait too long.
type HeldError struct {
	Wait time.Duration // how long it would have to wait
}

func (e *HeldError) Error() string {
	return fmt.Sprintf("the server's rate limit holds calls back for another %v", e.Wait.Round(time.Millisecond))
}

// Wait blocks until an attempt may be sent. If that would take longer than
// patience it returns a *HeldError at once, or as soon as a new hold makes it
// so. onWait, if not nil, is given the expected wait before Wait blocks. A
// caller that gets an error has consumed nothing.
func (p *Pacer) Wait(ctx context.Context, patience time.Duration, onWait func(time.Duration)) (Ticket, error) {
	if round := p.round.Load(); !p.pacing.Load() {
		return Ticket{round}, nil
	}
	if err := ctx.Err(); err != nil {
		return Ticket{}, err
	}
	w, ticket, err := p.join(patience)
	if w == nil {
		return ticket, err
	}
	if onWait != nil {
		onWait(w.expected)
	}
	select {
	case <-w.done:
		return w.ticket, w.err
	case <-ctx.Done():
		p.leave(w)
		return Ticket{}, ctx.Err()
	}
}

// Observe reports the answer to an attempt. refused is true for a 429 or its
// equivalent. hold is the time that the server named, or 0; it is also set on
// a success whose quota is at zero.
func (p *Pacer) Observe(t Ticket, refused bool, hold time.Duration) {
	if !refused {
		p.accepted.Add(1)
		if hold <= 0 {
			return
		}
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	now := time.Now()
	if until := now.Add(min(max(hold, 0), longestHold)); until.After(p.heldUntil) {
		p.heldUntil = until
	}
	if t.round == p.round.Load() {
		p.speed.pushBack(now, float64(p.accepted.Swap(0)))
		p.round.Add(1)
	}
	p.speed.from = p.heldUntil
	p.next = p.heldUntil
	p.pacing.Store(true)
	p.dismissImpatient(now)
	p.release(now)
}

// HeldFor returns what is left of the time that the server named.
func (p *Pacer) HeldFor() time.Duration {
	if !p.pacing.Load() {
		return 0
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	return max(time.Until(p.heldUntil), 0)
}
