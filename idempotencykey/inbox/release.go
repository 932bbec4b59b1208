package inbox

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strconv"

	"github.com/saferetry/saferetry/idempotencykey"
	"github.com/saferetry/saferetry/internal/inboxstore"
)

// Release forgets a key whose outcome is unknown, so that its next arrival runs.
// It is for an operator who has made sure that the earlier work had no effect and
// has stopped. The key is unquoted; for a [Consumer] it is the message's id.
//
// It reports false if there is no such record. It refuses a key that is still
// being worked on, with [ErrInProgress], and one whose outcome is known.
func Release(ctx context.Context, store Store, scope, key string) (bool, error) {
	records := inboxstore.Unseal(store)
	switch {
	case records == nil:
		return false, errNoStore
	case scope == "" || key == "":
		return false, fmt.Errorf("inbox: %w: the scope or the key is empty", idempotencykey.ErrInvalid)
	}
	return release(ctx, records, recordID(scope, key), inboxstore.AnyOwner)
}

// ReleaseClaim is [Release] for an operator who has only the log. claim is the
// attribute of that name in the entry that reported the unknown outcome.
//
// A claim names one run, so it reports false once the key has been released or run
// again. It may read every record of the store to find that run.
func ReleaseClaim(ctx context.Context, store Store, claim string) (bool, error) {
	records := inboxstore.Unseal(store)
	if records == nil {
		return false, errNoStore
	}
	owner, err := strconv.ParseInt(claim, 16, 64)
	if err != nil || formatClaim(owner) != claim || owner < 0 {
		return false, errors.New(`inbox: the claim is malformed, want the 16 hex digits of a log entry's "claim"`)
	}
	id, found, err := records.Locate(ctx, owner)
	if err != nil {
		return false, fmt.Errorf("inbox: finding the claim: %w", err)
	}
	if !found {
		return false, nil
	}
	return release(ctx, records, id, owner)
}

// claimAttr names a record in the log by its owner's random token. The record's id
// would let a reader, who sees the key too, test guesses at the scope.
func claimAttr(owner int64) slog.Attr { return slog.String("claim", formatClaim(owner)) }

func formatClaim(owner int64) string { return fmt.Sprintf("%016x", owner) }

func release(ctx context.Context, records inboxstore.Records, id inboxstore.Digest, owner int64) (bool, error) {
	state, err := records.Release(ctx, id, owner)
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
