package inbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"time"

	"github.com/saferetry/saferetry/idempotencykey"
	"github.com/saferetry/saferetry/idempotencykey/inbox/driver"
)

// Release forgets a key whose outcome is unknown, so that its next arrival runs.
// It is for an operator who has made sure that the earlier work had no effect and
// has stopped. The key is unquoted; for a [Consumer] it is the message's id.
//
// It reports false if there is no such record. It refuses a key that is still
// being worked on, with [ErrInProgress], and one whose outcome is known.
//
// It releases only the run that it finds first. After an error the key may have been
// released and have run again, so look it up again before a second call.
func Release(ctx context.Context, store Store, scope, key string) (bool, error) {
	records, err := recordsOf(store)
	if err != nil {
		return false, err
	}
	if scope == "" || key == "" {
		return false, fmt.Errorf("inbox: %w: the scope or the key is empty", idempotencykey.ErrInvalid)
	}
	return unknownRun{records: records, id: recordID(scope, key), anyOwner: true}.release(ctx)
}

// ReleaseClaim is [Release] for an operator who has a claim, from [ListUnknown] or
// from the log entry that reported the unknown outcome.
//
// A claim names one run, so it reports false once the key has been released, settled
// or run again. It may read every record of the store to find that run.
func ReleaseClaim(ctx context.Context, store Store, claim string) (bool, error) {
	run, found, err := locate(ctx, store, claim)
	if !found {
		return false, err
	}
	return run.release(ctx)
}

// Answer is the response that repeats get once [SettleClaim] has settled their key.
// The zero value is a 200 with no body. A message needs no other.
type Answer struct {
	Status int // a 2xx or 303
	Header http.Header
	Body   []byte
}

// SettleClaim records that a run whose outcome was unknown did take effect. It is the
// counterpart of [ReleaseClaim], and finds and refuses runs in the same way. A key that
// was kept by [WithKeepUnknown] starts its retention now.
func SettleClaim(ctx context.Context, store Store, claim string, a Answer) (bool, error) {
	stored := answer{status: cmp.Or(a.Status, http.StatusOK), body: a.Body}
	if stored.status/100 != 2 && stored.status != http.StatusSeeOther {
		return false, fmt.Errorf("inbox: the answer's status is %d, want a 2xx or 303; if the work had no effect, release the claim", a.Status)
	}
	for _, name := range slices.Sorted(maps.Keys(a.Header)) {
		if !isMarker(name) && !isNote(name) && http.CanonicalHeaderKey(name) != "Content-Length" {
			stored.fields = append(stored.fields, field{name, a.Header[name]})
		}
	}
	run, found, err := locate(ctx, store, claim)
	if !found {
		return false, err
	}
	return run.resolve(ctx, "settled", func(record driver.Record) (bool, error) {
		expires := record.Expires
		if n, kept := readNote(record.Answer); kept {
			expires = time.Now().Add(n.retention)
		}
		return run.records.Settle(ctx, run.id, record.Owner, stored.encode(), expires)
	})
}

// claimAttr names a record in the log by its owner's random token. The record's id
// would let a reader, who sees the key too, test guesses at the scope.
func claimAttr(owner int64) slog.Attr { return slog.String("claim", formatClaim(owner)) }

func formatClaim(owner int64) string { return fmt.Sprintf("%016x", owner) }

// unknownRun is the record that an operator means.
type unknownRun struct {
	records  driver.Records
	id       driver.Digest
	owner    int64
	anyOwner bool
}

func locate(ctx context.Context, store Store, claim string) (unknownRun, bool, error) {
	records, err := recordsOf(store)
	if err != nil {
		return unknownRun{}, false, err
	}
	owner, err := strconv.ParseInt(claim, 16, 64)
	if err != nil || formatClaim(owner) != claim || owner < 0 {
		return unknownRun{}, false, errors.New(`inbox: the claim is malformed, want the 16 hex digits of a log entry's "claim"`)
	}
	id, found, err := records.Locate(ctx, owner)
	if err != nil {
		return unknownRun{}, false, fmt.Errorf("inbox: finding the claim: %w", err)
	}
	return unknownRun{records: records, id: id, owner: owner}, found, nil
}

func (u unknownRun) release(ctx context.Context) (bool, error) {
	return u.resolve(ctx, "released", func(record driver.Record) (bool, error) {
		return u.records.Release(ctx, u.id, record.Owner)
	})
}

// resolve applies change to the record if its outcome is unknown. change reports false
// if the record has changed since it was read, even by a first copy of the same change.
func (u unknownRun) resolve(ctx context.Context, verb string, change func(driver.Record) (bool, error)) (bool, error) {
	for first := true; ; first = false {
		record, err := u.records.Find(ctx, u.id)
		changed := false
		switch {
		case err != nil:
		case record.State == driver.Absent, !u.anyOwner && record.Owner != u.owner:
			return false, nil
		case record.State == driver.Claimed:
			return false, ErrInProgress
		case record.State == driver.Settled:
			return false, fmt.Errorf("inbox: the key's outcome is known, so it cannot be %s; send new work under a new key", verb)
		case !first && record.Owner != u.owner:
			return false, errors.New("inbox: the key has run again, and that run's outcome is unknown too; look it up again")
		default:
			u.owner = record.Owner
			changed, err = change(record)
		}
		if changed {
			return true, nil
		}
		if err = cmp.Or(err, ctx.Err()); err != nil {
			return false, fmt.Errorf("inbox: the key could not be %s: %w", verb, err)
		}
	}
}
