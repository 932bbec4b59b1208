package outbox

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"time"

	"github.com/saferetry/saferetry/idempotencykey/outbox/internal/table"
)

// ErrNotFound means that no message of this outbox has the id. It may have been deleted after [Config.Keep].
var ErrNotFound = errors.New("there is no such message")

// Get returns the record of a message.
func (o *Outbox[Tx]) Get(ctx context.Context, id int64) (Record, error) {
	row, err := o.get(ctx, id)
	if err != nil {
		return Record{}, fmt.Errorf("outbox: reading message %d: %w", id, err)
	}
	return recordOf(ctx, row), nil
}

func (o *Outbox[Tx]) get(ctx context.Context, id int64) (*table.Row, error) {
	row, err := o.table.Get(ctx, o.pool, id)
	if err == nil && row == nil {
		err = ErrNotFound
	}
	return row, err
}

// List yields the messages in the given states: one state after another, and the
// oldest first. With none, it yields those that need a person, which are [InDoubt]
// and [GivenUp]. It ends after an error. The loop's body may use the outbox.
func (o *Outbox[Tx]) List(ctx context.Context, states ...State) iter.Seq2[Record, error] {
	if len(states) == 0 {
		states = []State{InDoubt, GivenUp}
	}
	return func(yield func(Record, error) bool) {
		for _, state := range states {
			more, err := o.list(ctx, state, yield)
			if err != nil {
				yield(Record{}, fmt.Errorf("outbox: listing: %w", err))
			}
			if !more {
				return
			}
		}
	}
}

func (o *Outbox[Tx]) list(ctx context.Context, state State, yield func(Record, error) bool) (more bool, _ error) {
	const page = 50
	if all := []State{Waiting, Delivered, Rejected, GivenUp, InDoubt}; !slices.Contains(all, state) {
		return false, fmt.Errorf("the state is %.40q, want one of %q", state, all)
	}
	for after := int64(0); ; {
		rows, err := o.table.List(ctx, o.pool, string(state), after, page)
		if err != nil {
			return false, err
		}
		for _, row := range rows {
			if after = row.ID; !yield(recordOf(ctx, row), nil) {
				return false, nil
			}
		}
		if len(rows) < page {
			return true, nil
		}
	}
}

// Counts says how much an outbox has left to do.
type Counts struct {
	Outbox string // its [Config.Name]

	Waiting, GivenUp, InDoubt int
	// Oldest is the time since the oldest waiting message was enqueued.
	Oldest time.Duration

	// Unattended counts the unfinished messages of the database's other outboxes that
	// have no relay, such as those left behind by a change of [Config.Name].
	Unattended int
}

// Count counts the messages that wait or need a person.
func (o *Outbox[Tx]) Count(ctx context.Context) (Counts, error) {
	counts, err := o.table.Count(ctx, o.pool)
	if err != nil {
		return Counts{}, fmt.Errorf("outbox: counting: %w", err)
	}
	others, err := o.table.Unattended(ctx, o.pool)
	if err != nil {
		return Counts{}, fmt.Errorf("outbox: counting the messages of other outboxes: %w", err)
	}
	all := Counts{Outbox: o.config.Name, Waiting: counts.Waiting, GivenUp: counts.GivenUp, InDoubt: counts.InDoubt, Oldest: counts.Oldest}
	for _, n := range others {
		all.Unattended += n
	}
	return all, nil
}
