package inbox

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/saferetry/saferetry/idempotencykey/inbox/driver"
)

// UnknownKey is a key whose work failed or was cut off, and may have taken effect.
type UnknownKey struct {
	// Claim names the run, for [SettleClaim] and [ReleaseClaim]. The log has it too.
	Claim string

	// Expires is when the key is forgotten, after which a repeat runs again. It is zero
	// for a key that ran under [WithKeepUnknown].
	Expires time.Time

	// These are stored only under [WithKeepUnknown]. For a message, Key is its id, and
	// Method and Path are empty. Path has no query, which may hold a secret.
	Scope, Key   string
	Method, Path string
	Started      time.Time
}

// ListUnknown returns the keys in store whose outcome is unknown: those that will
// expire, soonest first, and then those that are kept, oldest first. It may read
// every record of the store.
func ListUnknown(ctx context.Context, store Store) ([]UnknownKey, error) {
	records, err := recordsOf(store)
	if err != nil {
		return nil, err
	}
	byOwner := map[int64]UnknownKey{}
	err = records.EachUnknown(ctx, func(r driver.Record) {
		key := UnknownKey{Claim: formatClaim(r.Owner), Expires: r.Expires}
		if n, kept := readNote(r.Answer); kept {
			key = UnknownKey{Claim: key.Claim, Scope: n.scope, Key: n.key, Method: n.method, Path: n.path, Started: n.started}
		}
		byOwner[r.Owner] = key
	})
	if err != nil {
		return nil, fmt.Errorf("inbox: listing the unknown keys: %w", err)
	}
	return slices.SortedFunc(maps.Values(byOwner), func(a, b UnknownKey) int {
		return cmp.Or(a.Started.Compare(b.Started), a.Expires.Compare(b.Expires), cmp.Compare(a.Claim, b.Claim))
	}), nil
}
