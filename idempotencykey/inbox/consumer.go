package inbox

import (
	"context"
	"errors"
	"fmt"

	"github.com/saferetry/saferetry/idempotencykey"
	"github.com/saferetry/saferetry/idempotencykey/inbox/driver"
)

// ErrNotApplied is wrapped into its error by a consumer's function to say that
// it had no effect, so that the next delivery may run it again. With a shared
// transaction there is no need, because every error is rolled back.
var ErrNotApplied = errors.New("not applied")

// maxMessageID is the length of the longest message id, in bytes.
const maxMessageID = 1024

// Consumer makes a message that is delivered twice take effect once. It is safe
// for concurrent use.
type Consumer struct {
	keeper keeper
}

// NewConsumer returns a consumer that keeps its records in store.
func NewConsumer(store Store, options ...Option) (*Consumer, error) {
	k, err := newKeeper(store, options)
	if err != nil {
		return nil, err
	}
	return &Consumer{keeper: k}, nil
}

// Do runs apply, unless the message with this id was already applied in this
// scope, and reports whether this call applied it. The scope names the reader, so
// that two readers of one message each get their turn. An id is any 1 to 1,024
// bytes.
//
// A nil error means that the message has taken effect, now or earlier: acknowledge
// it. Set it aside for a person after [ErrUnknown], and after
// [idempotencykey.ErrInvalid], which means that its id or scope cannot be used. After
// any other error, [ErrInProgress] among them, let it be delivered again.
//
// If apply fails or panics, a shared transaction is rolled back and the next
// delivery runs. Without one, later deliveries get ErrUnknown, unless apply's error
// matched [ErrNotApplied].
func (c *Consumer) Do(ctx context.Context, scope, id string, apply func(context.Context) error) (bool, error) {
	k := &c.keeper
	if err := checkMessage(scope, id, apply); err != nil {
		k.observe(ctx, Event{Kind: EventInvalid})
		return false, errors.Join(err, ctx.Err())
	}
	if err := ctx.Err(); err != nil {
		return false, err
	}
	// A message has no fingerprint, which also tells its record from a request's.
	run, record, err := k.begin(ctx, id, k.terms(recordID(scope, id), driver.Digest{}), note{scope: scope, key: id})
	if err != nil {
		k.observe(ctx, Event{Kind: EventStoreFailed, Key: id, Err: err})
		return false, fmt.Errorf("inbox: claiming the message: %w", err)
	}
	if run == nil {
		kind, err := duplicate(record)
		k.observe(ctx, Event{Kind: kind, Key: id})
		return false, err
	}

	var applyErr error
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	err = run.do(ctx, cancel, func(ctx context.Context) (ending, answer) {
		switch applyErr = apply(ctx); {
		case applyErr == nil:
			return applied, answer{}
		case errors.Is(applyErr, ErrNotApplied):
			return refused, answer{}
		}
		return failed, answer{}
	})
	switch {
	case err == nil:
		return applyErr == nil, applyErr
	case !errors.Is(err, ErrUnknown):
		err = fmt.Errorf("inbox: recording the message: %w", err)
	}
	return false, errors.Join(applyErr, err)
}

func checkMessage(scope, id string, apply func(context.Context) error) error {
	switch {
	case scope == "":
		return fmt.Errorf("inbox: %w: the scope is empty, want the name of the message's reader", idempotencykey.ErrInvalid)
	case id == "" || len(id) > maxMessageID:
		return fmt.Errorf("inbox: %w: the message id is %d bytes long, want 1 to %d", idempotencykey.ErrInvalid, len(id), maxMessageID)
	case apply == nil:
		return errors.New("inbox: the function is nil")
	}
	return nil
}

// duplicate says what a message that has a record comes to.
func duplicate(record driver.Record) (EventKind, error) {
	switch {
	case record.Fingerprint != driver.Digest{}:
		return EventKeyReused, fmt.Errorf("inbox: %w: an HTTP request has used the message id as its key; give the consumer a scope of its own", idempotencykey.ErrInvalid)
	case record.State == driver.Settled:
		return EventReplayed, nil
	case record.State == driver.Claimed:
		return EventInProgress, ErrInProgress
	}
	return EventUnknown, ErrUnknown
}
