package circuit

import (
	"cmp"
	"context"
	"sync/atomic"
	"time"

	"github.com/saferetry/saferetry/internal/hostmap"
	"github.com/saferetry/saferetry/internal/trip"
)

// ErrOpen means that a breaker refused the work, which did not run.
var ErrOpen = trip.ErrOpen

// Breakers holds one breaker for each host. It is safe for concurrent use.
type Breakers struct {
	settings atomic.Pointer[settings]
	hosts    *hostmap.Map[*breaker]
}

// New returns breakers that are all closed, or an error that names a bad field.
func New(s Settings) (*Breakers, error) {
	b := &Breakers{}
	b.hosts = hostmap.New(func(string) *breaker { return newBreaker(&b.settings) }, func(_ string, b *breaker) hostmap.Worth { return b.worth() })
	if err := b.Update(s); err != nil {
		return nil, err
	}
	return b, nil
}

// Update replaces the settings. Every breaker keeps its state and its counts,
// and bad settings change nothing.
func (b *Breakers) Update(s Settings) error {
	compiled, err := s.compile()
	if err == nil {
		b.settings.Store(compiled)
		b.hosts.SetLimit(cmp.Or(s.MaxHosts, hostmap.DefaultLimit), s.OnForget)
	}
	return err
}

// Do runs work and counts its result, or returns [ErrOpen]. A panic counts as a
// failure. A probe holds its slot until it returns, so work needs a timeout.
func (b *Breakers) Do(ctx context.Context, host string, work func() Result) error {
	return b.DoTimed(ctx, host, func() (Result, time.Duration) {
		began := time.Now()
		return work(), time.Since(began)
	})
}

// DoTimed is [Breakers.Do] for work that may wait in a queue of its own, and so
// says how long the host took.
func (b *Breakers) DoTimed(ctx context.Context, host string, work func() (Result, time.Duration)) error {
	own := b.hosts.Get(host)
	began := own.current.Load()
	if began.state != Closed {
		return own.doUnlessResting(ctx, host, began, work)
	}

	// A closed breaker admits all work, so its machine need only hear the result.
	own.running.Add(1)
	result, took := Failure, time.Duration(0) // unless work returns
	defer func() {
		defer own.running.Add(-1)
		own.count(ctx, host, began, result, took)
	}()
	result, took = work()
	return nil
}

// State returns the state of a host's breaker. One that has been open long
// enough is still [Open] until a probe arrives.
func (b *Breakers) State(host string) State {
	if found, ok := b.hosts.Peek(host); ok {
		return found.state()
	}
	return Closed
}

// Force holds a host's breaker open, or closed, until [Breakers.Release].
func (b *Breakers) Force(host string, open bool) {
	state := ForcedClosed
	if open {
		state = ForcedOpen
	}
	b.hosts.Get(host).reset(host, state)
}

// Release ends [Breakers.Force]. The breaker starts again closed, with no
// failures counted. One that is not forced is left alone.
func (b *Breakers) Release(host string) {
	if found, ok := b.hosts.Find(host); ok && found.forced() {
		found.reset(host, Closed)
	}
}
