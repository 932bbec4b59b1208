package inbox

import (
	"errors"
	"reflect"

	"github.com/saferetry/saferetry/idempotencykey/inbox/driver"
)

// Store keeps an inbox's records, and may serve several inboxes and consumers. It
// comes from [NewMemoryStore], or from package sqlstore, pgxstore or redisstore.
// Package driver says how to write another.
type Store interface {
	// Records is for the inbox to call.
	Records() driver.Records
}

var (
	// ErrInProgress means that the work under a key is still running.
	ErrInProgress = errors.New("inbox: the work under this key is still running; try again later")

	// ErrUnknown means that earlier work under a key failed or was cut off with no
	// transaction to undo it, so it may have taken effect. See [ListUnknown].
	ErrUnknown = errors.New("inbox: earlier work under this key may have taken effect; look it up, and release the key if it did not")

	errNoStore = errors.New("inbox: the store is nil or zero, want one from NewMemoryStore or from a store's New")
)

func recordsOf(store Store) (driver.Records, error) {
	if v := reflect.ValueOf(store); store == nil || v.Kind() == reflect.Pointer && v.IsNil() {
		return nil, errNoStore
	}
	if records := store.Records(); records != nil {
		return records, nil
	}
	return nil, errNoStore
}
