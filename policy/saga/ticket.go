package saga

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/saferetry/saferetry/internal/operation"
	"github.com/saferetry/saferetry/internal/safety"
	"github.com/saferetry/saferetry/policy"
)

// memory returns what is remembered of the current operation's key. Without a
// ticket, as in a state from the first release, its age and key store are unknown.
func (p *progress) memory() safety.Memory {
	m := safety.Memory{Protection: safety.Protection{Key: p.key(p.At, p.Undoing)}}
	if p.Ticket != "" {
		m, _, _ = operation.DecodeTicket(p.Ticket) // it was checked when the state was read
	}
	return m
}

// remember stores m as the current operation's ticket. The key never gets younger.
func (p *progress) remember(m safety.Memory) {
	if was := p.memory(); !was.FirstSent.IsZero() {
		m.FirstSent, m.MayBeOlder = was.FirstSent, was.MayBeOlder
	}
	p.Ticket = operation.EncodeTicket(m, true)
}

// beginAnew notes that a run may send the key from start on, to any key store,
// because no earlier run was applied.
func (p *progress) beginAnew(start time.Time) {
	p.remember(safety.Memory{Protection: safety.Protection{Key: p.key(p.At, p.Undoing)}, FirstSent: start})
}

// write returns the current operation as the state machine knows it.
func (p *progress) write() safety.State {
	if !p.open() {
		return safety.State{}
	}
	m, r := p.memory(), p.current()
	if p.Tries.NoRepeat || p.Tries.AskOnly {
		m.Sent, m.Basis = true, safety.Nothing
	}
	s := safety.Resume(m, r.Abandoned)
	if r.is(policy.Succeeded) {
		s, _ = s.Find(safety.Applied, r.Abandoned, 0)
	}
	return s
}

// refusal asks the state machine about a run that would begin at the given time.
// The run is taken to send its write as the last one did. The chain asks again
// about the attempt that really leaves, with its own policy's Key.Retention.
func (m *move[T]) refusal(t task[T], at time.Time) safety.Refusal {
	was := m.memory()
	a := safety.Attempt{Protection: was.Protection, Now: at, Takes: m.Limit, Retention: t.policy.Key.Retention}
	switch {
	case !t.policy.Keyed:
		a.Basis = safety.Nothing
	case !was.Sent:
		a.Basis = safety.Key
	}
	return m.write().Refuses(a)
}

// checkpoints passes a run's tickets to its driver, as changes to the run's claim.
type checkpoints struct {
	mu    sync.Mutex
	claim progress
	save  func(context.Context, State) error // nil once the run has ended
}

func (c *checkpoints) onTicket(ctx context.Context, ticket string) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.save == nil {
		return errors.New("the step's run has ended")
	}
	m, _, err := operation.DecodeTicket(ticket)
	if err != nil {
		return err
	}
	next := c.claim
	if next.remember(m); next.Ticket == c.claim.Ticket {
		return nil
	}
	if err := c.save(ctx, State{next}); err != nil {
		return err
	}
	c.claim = next
	return nil
}

// end waits for a save that is under way, and refuses any later one.
func (c *checkpoints) end() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.save = nil
}
