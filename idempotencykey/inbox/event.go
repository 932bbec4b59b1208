package inbox

import (
	"context"
	"time"
)

// Event says what became of one request or message. Each that the inbox guards has
// exactly one.
type Event struct {
	Kind EventKind

	// Key is the key, or the message's id. It is empty if there is no valid one.
	Key string

	// Ran reports whether the work ran, and Duration how long it took with its commit.
	Ran      bool
	Duration time.Duration

	// Err is the store's error, for [EventStoreFailed].
	Err error
}

// EventKind is a kind of [Event]. Later releases may add kinds.
type EventKind string

// The kinds of event.
const (
	EventApplied     EventKind = "applied"      // the work took effect, and is recorded
	EventRejected    EventKind = "rejected"     // the handler gave a 4xx, which is recorded
	EventNotApplied  EventKind = "not_applied"  // the work was rolled back or refused, and a repeat may run
	EventUnknown     EventKind = "unknown"      // this run or an earlier one may have taken effect
	EventReplayed    EventKind = "replayed"     // a repeat met a known outcome
	EventInProgress  EventKind = "in_progress"  // a repeat met work that is still running
	EventKeyReused   EventKind = "key_reused"   // the key belongs to another request
	EventClosed      EventKind = "closed"       // the key was closed, now or earlier
	EventInvalid     EventKind = "invalid"      // the key, the scope or the body cannot be used
	EventStoreFailed EventKind = "store_failed" // the key could not be claimed, or the outcome recorded
)

// WithObserver adds a function that is told of every [Event]. It is called on the
// goroutine of the request or message, so it must be quick and safe for concurrent use.
func WithObserver(observe func(context.Context, Event)) Option {
	return func(s *settings) {
		if observe != nil {
			s.observers = append(s.observers, observe)
		}
	}
}

func (k *keeper) observe(ctx context.Context, e Event) {
	for _, observe := range k.observers {
		observe(ctx, e)
	}
}
