package circuit

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sony/gobreaker/v2"

	"github.com/saferetry/saferetry/internal/hostmap"
	"github.com/saferetry/saferetry/internal/trip"
)

// A result reaches gobreaker as nil, errIgnored or a failure.
var errIgnored = errors.New("ignored")

type failure struct{ took time.Duration }

func (failure) Error() string { return "failure" }

var states = map[gobreaker.State]State{
	gobreaker.StateClosed: Closed, gobreaker.StateOpen: Open, gobreaker.StateHalfOpen: HalfOpen,
}

// breaker is one host's. A closed one is read without its mutex.
type breaker struct {
	settings *atomic.Pointer[settings]
	current  atomic.Pointer[phase]

	running  atomic.Int32 // work that has not ended
	failing  atomic.Bool  // the latest work that counted has failed
	failedAt atomic.Pointer[time.Time]

	// gobreaker reports a change under its own lock, so changes wait here.
	mu      sync.Mutex
	changes []change
	changed atomic.Bool
	telling bool
}

type phase struct {
	state   State
	since   time.Time
	machine *gobreaker.CircuitBreaker[struct{}]
}

type change struct{ from, to State }

func newBreaker(s *atomic.Pointer[settings]) *breaker {
	b := &breaker{settings: s}
	b.current.Store(&phase{state: Closed, machine: b.newMachine()})
	return b
}

func (b *breaker) newMachine() *gobreaker.CircuitBreaker[struct{}] {
	// The machine's lock guards these, and is held from IsSuccessful to ReadyToTrip.
	var history trip.History
	var last failure
	var machine *gobreaker.CircuitBreaker[struct{}]
	machine = gobreaker.NewCircuitBreaker[struct{}](gobreaker.Settings{
		// A machine's Timeout cannot change, and OpenFor can: doUnlessResting
		// keeps work away from an open machine for the rest of that time.
		Timeout:    trip.MinOpenFor - 1,
		IsExcluded: func(err error) bool { return errors.Is(err, errIgnored) },
		IsSuccessful: func(err error) bool {
			last, _ = errors.AsType[failure](err)
			return err == nil
		},
		ReadyToTrip: func(c gobreaker.Counts) bool {
			totals := trip.Totals{Successes: c.TotalSuccesses, Failures: c.TotalFailures, FailuresInARow: c.ConsecutiveFailures}
			return history.Failed(&b.settings.Load().rule, totals, last.took, time.Now())
		},
		OnStateChange: func(_ string, _, to gobreaker.State) {
			b.mu.Lock()
			defer b.mu.Unlock()
			// Work that ends late turns a machine half-open too; only a probe counts.
			if b.current.Load().machine == machine && to != gobreaker.StateHalfOpen {
				b.enter(states[to], machine)
			}
		},
	})
	return machine
}

// count takes in the result of work that began while the breaker was closed.
// It does not count if the breaker has changed since.
func (b *breaker) count(ctx context.Context, host string, began *phase, result Result, took time.Duration) {
	if result == Ignored || result == Success && !b.failedLately() || b.current.Load() != began {
		return
	}
	defer b.tell(ctx, host)
	_, _ = began.machine.Execute(func() (struct{}, error) {
		if b.current.Load() != began {
			return struct{}{}, errIgnored
		}
		return struct{}{}, b.note(result, took)
	})
}

// failedLately reports whether a success would end a run of failures, or lower
// their share of a window. Any other success changes nothing, so the calls to a
// healthy host do not meet at the machine's lock.
func (b *breaker) failedLately() bool {
	at := b.failedAt.Load()
	return at != nil && (b.failing.Load() || time.Since(*at) <= b.settings.Load().rule.Window)
}

// note keeps a result, and returns it as the machine takes it.
func (b *breaker) note(result Result, took time.Duration) error {
	switch result {
	case Success:
		if b.failing.Load() {
			b.failing.Store(false)
		}
		return nil
	case Failure:
		b.failing.Store(true)
		b.failedAt.Store(new(time.Now()))
		return failure{took}
	}
	return errIgnored
}

// doUnlessResting runs work as a probe, or past a breaker that is forced closed.
func (b *breaker) doUnlessResting(ctx context.Context, host string, now *phase, work func() (Result, time.Duration)) error {
	switch {
	case now.state == ForcedClosed:
		work()
		return nil
	case now.state == ForcedOpen, b.resting(now):
		return ErrOpen
	}

	b.running.Add(1)
	defer b.running.Add(-1)
	defer b.tell(ctx, host)
	ran := false
	_, _ = now.machine.Execute(func() (struct{}, error) {
		if ran = b.admit(now.machine); !ran {
			return struct{}{}, errIgnored
		}
		b.tell(ctx, host)
		return struct{}{}, b.note(work())
	})
	if !ran {
		return ErrOpen
	}
	return nil
}

// admit has the last word on work that the machine lets through, and takes the
// first after a rest for the probe.
func (b *breaker) admit(machine *gobreaker.CircuitBreaker[struct{}]) bool {
	if b.state() != Open {
		return true
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	now := b.current.Load()
	if now.machine != machine || b.resting(now) {
		return false
	}
	if now.state == Open {
		b.enter(HalfOpen, machine)
	}
	return true
}

func (b *breaker) resting(p *phase) bool {
	return p.state == Open && time.Since(p.since) < b.settings.Load().rule.OpenFor
}

// reset discards the machine, so that work in flight cannot undo an operator's choice.
func (b *breaker) reset(host string, state State) {
	b.mu.Lock()
	b.enter(state, b.newMachine())
	b.mu.Unlock()
	b.tell(context.Background(), host)
}

func (b *breaker) enter(state State, machine *gobreaker.CircuitBreaker[struct{}]) {
	previous := b.current.Swap(&phase{state: state, since: time.Now(), machine: machine})
	if previous.state != state {
		b.changes = append(b.changes, change{from: previous.state, to: state})
		b.changed.Store(true)
	}
}

// tell delivers the waiting changes, in order and one at a time.
func (b *breaker) tell(ctx context.Context, host string) {
	for b.changed.Load() {
		next, ok := b.takeChange()
		if !ok {
			return
		}
		b.deliver(ctx, host, next)
	}
}

func (b *breaker) takeChange() (next change, ok bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.telling || len(b.changes) == 0 {
		return next, false
	}
	next, b.changes, b.telling = b.changes[0], b.changes[1:], true
	b.changed.Store(len(b.changes) > 0)
	return next, true
}

func (b *breaker) deliver(ctx context.Context, host string, c change) {
	defer func() {
		b.mu.Lock()
		defer b.mu.Unlock()
		b.telling = false
	}()
	if onChange := b.settings.Load().onChange; onChange != nil {
		onChange(ctx, host, c.from, c.to)
	}
}

func (b *breaker) state() State { return b.current.Load().state }

func (b *breaker) forced() bool {
	state := b.state()
	return state == ForcedOpen || state == ForcedClosed
}

func (b *breaker) worth() hostmap.Worth {
	switch {
	case b.forced() || b.running.Load() > 0:
		return hostmap.Pinned
	case b.state() != Closed:
		return hostmap.Holds
	case b.failing.Load():
		return hostmap.Counts
	}
	if rule, at := &b.settings.Load().rule, b.failedAt.Load(); rule.Ratio > 0 && at != nil && time.Since(*at) < rule.Window {
		return hostmap.Counts
	}
	return hostmap.Nothing
}
