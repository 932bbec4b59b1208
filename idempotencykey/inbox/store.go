package inbox

import (
	"context"
	"errors"
	"fmt"

	"github.com/saferetry/saferetry/internal/inboxstore"
)

// Store keeps an inbox's records. It comes from [NewMemoryStore] or from package
// sqlstore, and may serve several inboxes and consumers.
type Store interface {
	inboxstore.Sealed
}

var (
	// ErrInProgress means that the work under a key is still running.
	ErrInProgress = errors.New("inbox: the work under this key is still running; try again later")

	// ErrUnknown means that earlier work under a key failed or was cut off with no
	// transaction to undo it, so it may have taken effect. See [Release].
	ErrUnknown = errors.New("inbox: earlier work under this key may have taken effect; look it up, and release the key if it did not")

	errNoStore = errors.New("inbox: the store is nil, want one from NewMemoryStore or sqlstore.New")
)

// Release forgets a key whose outcome is unknown, so that its next arrival runs.
// It is for an operator who has made sure that the earlier work had no effect and
// has stopped. The key is unquoted; for a [Consumer] it is the message's id.
//
// It reports false if there is no such record. It refuses a key that is still
// being worked on, with [ErrInProgress], and one whose outcome is known.
func Release(ctx context.Context, store Store, scope, key string) (bool, error) {
	if store == nil {
		return false, errNoStore
	}
	state, err := inboxstore.Unseal(store).Release(ctx, recordID(scope, key))
	switch {
	case err != nil:
		return false, fmt.Errorf("inbox: releasing the key: %w", err)
	case state == inboxstore.Claimed:
		return false, ErrInProgress
	case state == inboxstore.Settled:
		return false, errors.New("inbox: the key's outcome is known, so it cannot be released; send new work under a new key")
	}
	return state != inboxstore.Absent, nil
}
