package operation

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/saferetry/saferetry/internal/safety"
)

// longestSave is how long one save of a ticket waits for another.
const longestSave = 30 * time.Second

// OnTicket adds a hook that saves the operation's ticket.
func (op *Op) OnTicket(save func(context.Context, string) error) {
	op.mu.Lock()
	defer op.unlock()
	d := op.decl
	if save == nil {
		return
	}
	if d.hooks = append(d.hooks, save); d.saving == nil {
		d.saving = make(chan struct{}, 1)
	}
	// Whoever keeps this write's tickets calls Begin only if there is none. That
	// says more than an operation around it can.
	if untouched := d.write == nil && len(d.runs.doubts) == 0 && !d.runs.succeeded && d.found == safety.Undecided; d.presumed && untouched {
		op.state, d.resumed, d.repeats, d.underResume, d.presumed = safety.State{}, false, false, false, false
	}
}

// SaveTickets runs the hook of the operation, and of each one around it: after a
// crash, those must know that a write inside them may have been sent.
//
// A loop that reuses its context nests each try in the last, and all their hooks store to
// one place. So the innermost ticket is saved last, and an outer one only if it has news.
func (op *Op) SaveTickets(ctx context.Context) error {
	var due []*Op
	job := op != nil && op.decl != nil && op.isJob()
	for inner := op; op != nil && op.decl != nil; op = op.decl.parent {
		remembered := len(due) > 0 // by an operation further in
		if !remembered && op != inner && op != inner.decl.follows {
			op.decl.nest.sent.Store(true)
			op.decl.nest.job.CompareAndSwap(false, job)
			op.decl.nest.keyless.CompareAndSwap(false, !inner.decl.stored)
		}
		if op.savesTickets() && (!remembered || !op.decl.saved.Load() && !op.Used()) {
			due = append(due, op)
		}
	}
	for _, op := range slices.Backward(due) {
		if err := op.saveTicket(ctx); err != nil {
			return fmt.Errorf("saving the operation's ticket: %w", err)
		}
		op.decl.saved.Store(true)
	}
	return nil
}

func (op *Op) isJob() bool {
	op.mu.Lock()
	defer op.mu.Unlock()
	return op.decl.gotJob || op.state.Accepted()
}

func (op *Op) savesTickets() bool {
	op.mu.Lock()
	defer op.mu.Unlock()
	return op.decl.hooks != nil
}

func (op *Op) saveTicket(ctx context.Context) error {
	op.mu.Lock()
	hooks, saving := op.decl.hooks, op.decl.saving
	op.mu.Unlock()
	var why error
	select { // an older ticket must not overwrite a newer one
	case saving <- struct{}{}:
	default:
		why = awaitTurn(ctx, saving)
	}
	if why != nil {
		return fmt.Errorf("an earlier save has not returned; the hook must use the context that it is given: %w", why)
	}
	defer func() { <-saving }()
	ctx, ticket := Detach(ctx), op.Ticket()
	for _, save := range hooks {
		if err := save(ctx, ticket); err != nil {
			return err
		}
	}
	return nil
}

func awaitTurn(ctx context.Context, turn chan<- struct{}) error {
	ctx, cancel := context.WithTimeout(ctx, longestSave)
	defer cancel()
	select {
	case turn <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
