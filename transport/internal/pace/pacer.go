// Package pace follows the pace that a server sets. When the server refuses an
// attempt or shows its quota at zero, a Pacer holds every caller back until the
// stated time, then lets them through in turn, evenly spaced.
package pace

import (
	"context"
	"fmt"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/saferetry/saferetry/transport/internal/queue"
)

const (
	longestHold = time.Hour // bounds what a server can ask for

	// A refusal that names no time may be about one request, such as a locked
	// record. It takes a few, close together, to hold everyone back.
	unnamedHold     = time.Second
	unnamedRefusals = 3
	forgivenAfter   = 50 // attempts that cancel one such refusal
)

// A Pacer paces the attempts to one downstream. The zero value is ready, and
// it is safe for concurrent use. It runs a timer only while callers wait.
type Pacer struct {
	pacing   atomic.Bool   // false lets Wait skip the lock
	rounds   atomic.Uint64 // how many have ended
	attempts atomic.Int64  // how many were ever let through

	mu        sync.Mutex
	heldUntil time.Time
	next      time.Time // the earliest time for the next attempt
	queue     queue.Queue[*waiter]
	timer     *time.Timer

	current, ended round
	began          int64   // attempts when the current round began
	before, known  history // without and with the ended round

	suspicion   float64 // refusals that named no time and are not yet forgiven
	suspectedAt int64   // attempts at the latest of them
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

// TryPass lets an attempt through unless the server has set a pace.
func (p *Pacer) TryPass() (Ticket, bool) {
	round := p.rounds.Load()
	if p.pacing.Load() {
		return Ticket{}, false
	}
	p.attempts.Add(1)
	return Ticket{round}, true
}

// Wait blocks until an attempt may be sent. If that would take longer than
// patience it returns a *HeldError at once, or as soon as a new hold makes it
// so. onWait, if not nil, is given the expected wait before Wait blocks. A
// caller that gets an error has consumed nothing.
func (p *Pacer) Wait(ctx context.Context, c queue.Caller, patience time.Duration, onWait func(time.Duration)) (Ticket, error) {
	if ticket, ok := p.TryPass(); ok {
		return ticket, nil
	}
	if err := ctx.Err(); err != nil {
		return Ticket{}, err
	}
	w, ticket, err := p.join(c, patience)
	if w == nil {
		return ticket, err
	}
	if onWait != nil {
		onWait(w.expected)
	}
	overtaken := time.NewTimer(min(patience, math.MaxInt64-lateness) + lateness)
	defer overtaken.Stop()
	select {
	case <-w.done:
		return w.ticket, w.err
	case <-overtaken.C:
		return Ticket{}, &HeldError{Wait: p.leave(w, c)}
	case <-ctx.Done():
		p.leave(w, c)
		return Ticket{}, ctx.Err()
	}
}

// Observe reports the answer to an attempt. refused is true for a 429 or its
// equivalent. hold is the time that the server named, or 0; it is also set on
// a success whose quota is at zero.
func (p *Pacer) Observe(t Ticket, refused bool, hold time.Duration) {
	if !refused && hold <= 0 {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	now := time.Now()
	p.lapse(now)
	behind := p.rounds.Load() - t.round
	switch {
	case refused && behind == 0:
		p.current.refused++
	case refused && behind == 1:
		p.ended.refused++
	}
	if hold <= 0 {
		if behind == 0 && !p.suspect() || behind > 0 && !now.Before(p.heldUntil) {
			return
		}
		hold = unnamedHold
	}
	if behind == 0 {
		p.endRound(now)
	}
	p.hold(now, min(hold, longestHold))
}

// suspect counts a refusal that named no time, and reports whether there have
// been enough to act on.
func (p *Pacer) suspect() bool {
	attempts := p.attempts.Load()
	p.suspicion = max(p.suspicion-float64(attempts-p.suspectedAt)/forgivenAfter, 0) + 1
	p.suspectedAt = attempts
	return p.suspicion >= unnamedRefusals
}

func (p *Pacer) endRound(now time.Time) {
	attempts := p.attempts.Load()
	if len(p.current.marks) == 0 {
		p.current.sent, p.current.end = int(attempts-p.began), now
	}
	p.ended, p.current, p.began = p.current, round{}, attempts
	p.before, p.suspicion = p.known, 0
	p.pacing.Store(true)
	p.rounds.Add(1)
}

func (p *Pacer) hold(now time.Time, hold time.Duration) {
	if until := now.Add(hold); until.After(p.heldUntil) {
		p.heldUntil = until
	}
	// The answers to a round come in one by one, and each corrects the lesson.
	if p.current.sent == 0 {
		p.known = p.before.learn(&p.ended, max(hold, p.heldUntil.Sub(now)))
	}
	p.known.speed.from, p.next = p.heldUntil, p.heldUntil
	p.pacing.Store(true)
	p.dismissImpatient(now)
	p.release(now)
}

// lapse forgets a limit that the speed has outgrown.
func (p *Pacer) lapse(now time.Time) {
	if p.pacing.Load() && p.queue.Len() == 0 && now.After(p.heldUntil) && p.known.speed.rate(now) == unlimited {
		p.current, p.ended = round{}, round{}
		p.pacing.Store(false)
	}
}

// Idle reports whether the pacer is holding nothing back, and has no pace to keep.
func (p *Pacer) Idle() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.lapse(time.Now())
	return !p.pacing.Load()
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
