package inbox

import (
	"errors"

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
	// transaction to undo it, so it may have taken effect. See [Release]
	// and [ReleaseClaim].
	ErrUnknown = errors.New("inbox: earlier work under this key may have taken effect; look it up, and release the key if it did not")

	errNoStore = errors.New("inbox: the store is nil or zero, want one from NewMemoryStore or sqlstore.New")
)
