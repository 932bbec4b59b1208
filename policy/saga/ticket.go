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

// ticket is what is remembered of an operation's key: its age, its key store, and
// whether it still protects a repeat. It is stored as policy.Operation.Ticket is.
type ticket safety.Memory

func (t ticket) String() string { return operation.EncodeTicket(safety.Memory(t), true) }

func (t ticket) MarshalText() ([]byte, error) { return []byte(t.String()), nil }

func (t *ticket) UnmarshalText(text []byte) error {
	m, _, err := operation.DecodeTicket(string(text))
	*t = ticket(m)
	return err
}

// memory returns the current operation's ticket. Without one, as in a state from
// the first release, the key's age and key store are unknown.
func (p *progress) memory() safety.Memory {
	if p.Ticket == (ticket{}) {
		return safety.Memory{Protection: safety.Protection{Key: p.key(p.At, p.Undoing)}}
	}
	return safety.Memory(p.Ticket)
}

// remember makes m the current operation's ticket. The key never gets younger, and
// a rejection is never forgotten: an inquiry may find it while a later run is on its way.
func (p *progress) remember(m safety.Memory) {
	if was := p.Ticket; !was.FirstSent.IsZero() {
		m.FirstSent, m.MayBeOlder = was.FirstSent, was.MayBeOlder
	}
	m.FirstSent, m.Rejected = m.FirstSent.UTC(), m.Rejected || p.Ticket.Rejected
	p.Ticket = ticket(m)
}

// beginAnew notes that a run may send key from start on, to any key store,
// because no earlier run was applied.
func (p *progress) beginAnew(key string, start time.Time) {
	p.remember(safety.Memory{Protection: safety.Protection{Key: key}, FirstSent: start})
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
// about the attempt that really leaves, but does not know the step's Settle.
func (m *move[T]) refusal(t task[T], at time.Time) safety.Refusal {
	was := m.memory()
	a := safety.Attempt{Protection: was.Protection, Now: at, Takes: m.Limit, Retention: was.Terms.Within(t.policy.Key.Retention)}.Settling(m.settle())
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
	stale bool                               // a save has failed, so the driver may hold another ticket than claim's
	save  func(context.Context, State) error // nil once the run has ended
}

func (c *checkpoints) onTicket(ctx context.Context, text string) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.save == nil {
		return errors.New("the step's run has ended")
	}
	m, _, err := operation.DecodeTicket(text)
	if err != nil {
		return err
	}
	next := c.claim
	if next.remember(m); next.Ticket == c.claim.Ticket && !c.stale {
		return nil
	}
	err = c.save(ctx, State{next})
	if c.stale = err != nil; !c.stale {
		c.claim = next
	}
	return err
}

// end waits for a save that is under way, and refuses any later one.
func (c *checkpoints) end() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.save = nil
}
