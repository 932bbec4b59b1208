// Package driver is the contract between the inbox and its stores. Only the author
// of a store needs it. Package storetest checks that a store keeps the contract.
//
// A store is any value with the method Records() [Records]. It reads the time from
// [time.Now], not from its server, so that the suite can run on a fake clock.
//
// These interfaces will gain no methods. A new ability will be an optional interface.
package driver

import (
	"context"
	"crypto/sha256"
	"errors"
	"time"

	"github.com/saferetry/saferetry/idempotencykey/inbox/internal/work"
)

// ErrLost means that a claim has been released, settled, taken over or forgotten.
var ErrLost = errors.New("the claim on the key has passed to another owner")

// Digest is a SHA-256 sum.
type Digest = [sha256.Size]byte

// State is how far the work under a key has come.
type State string

// The states. A store saves Claimed, Settled and Failed, and works out the other two
// from the time.
const (
	Absent    State = ""          // there is no record, or it has expired
	Claimed   State = "claimed"   // the work is running
	Abandoned State = "abandoned" // Claimed, but the lease has run out
	Settled   State = "settled"   // the answer says whether the work was applied
	Failed    State = "failed"    // the work ended, and may have been applied
)

// Unknown reports whether the work may or may not have been applied, and nobody is
// still at it.
func (s State) Unknown() bool { return s == Abandoned || s == Failed }

// Record is what a store knows of a key. The zero value is Absent.
type Record struct {
	State       State
	Fingerprint Digest
	Answer      []byte // opaque to the store, and never changed in place
	Owner       int64
	Expires     time.Time
}

// Terms describe the claim that is asked for.
type Terms struct {
	ID          Digest // of the scope and the key
	Fingerprint Digest // of the request

	// Owner is a random token that tells this claim from every other. It is not negative.
	Owner int64

	// Lease is how long the claim lasts unless it is renewed.
	Lease time.Duration

	// Retention and KeepUnknown decide how long the record is kept: see [Terms.Expires].
	Retention   time.Duration
	KeepUnknown bool

	// Note is the record's Answer until another is saved.
	Note []byte

	// TakeOver asks for an Abandoned claim with the same fingerprint, and never for
	// an Absent key.
	TakeOver bool
}

// Expires returns when a record in the given state expires, counting from when it
// was saved or, if it is Claimed, from the end of its lease. A store may keep a record
// up to a Lease longer. One that is kept until it is settled expires in the year 9999.
func (t Terms) Expires(state State, from time.Time) time.Time {
	if t.KeepUnknown && state != Settled {
		return time.Date(9999, time.January, 1, 0, 0, 0, 0, time.UTC)
	}
	return from.Add(t.Retention)
}

// Records keeps the records. It is safe for concurrent use, and each change that it
// makes is atomic among all the processes that share the records.
//
// No method should wait long for a server that is down: the inbox answers 503 to an
// error, and runs nothing.
type Records interface {
	// Transactional reports whether the work commits together with its record.
	// Such a claim needs no renewal, and ends with its process.
	Transactional() bool

	// Claim gives a key to at most one caller at a time. The others get a nil Claim
	// and the record that stands in their way. That record is never Absent: a rival
	// that cannot be seen is reported as Claimed, with the fingerprint of terms.
	Claim(ctx context.Context, terms Terms) (Claim, Record, error)

	// Began returns a time since which no record has been lost, other than by expiry.
	// The inbox uses it to promise that a key never ran, so a time that is too late
	// is safe and one that is too early is not. It is called while a claim is held.
	Began(ctx context.Context) (time.Time, error)

	// Find returns a key's record. An open transaction's claim may count as Absent.
	Find(ctx context.Context, id Digest) (Record, error)

	// Locate returns the id of the record with this owner, if there is one. It may
	// read every record: an index would slow each request for an operator's sake.
	Locate(ctx context.Context, owner int64) (Digest, bool, error)

	// EachUnknown calls visit at least once for each Abandoned or Failed record. It
	// may read every record. visit does not call the store.
	EachUnknown(ctx context.Context, visit func(Record)) error

	// Release deletes a record, if it has this owner and is Abandoned or Failed, and
	// reports whether it did.
	Release(ctx context.Context, id Digest, owner int64) (bool, error)

	// Settle makes a record Settled, with this answer and expiry and the owner -1, on
	// the same conditions as Release.
	Settle(ctx context.Context, id Digest, owner int64, answer []byte, expires time.Time) (bool, error)
}

// Claim is the right to do the work under a key. Its owner ends it with Save,
// Reject or Free, and may repeat that call after an error unless the store is
// transactional. Once the record is gone or has another owner, each method returns
// [ErrLost] and changes nothing.
type Claim interface {
	// Tx returns the transaction that the work gets from [Tx], or nil.
	Tx() any

	// Renew starts the lease afresh, even if it had run out.
	Renew(ctx context.Context) error

	// Save records the answer as Settled or Failed, and commits any transaction.
	Save(ctx context.Context, state State, answer []byte) error

	// Reject rolls back any transaction, and records the answer as Settled.
	Reject(ctx context.Context, answer []byte) error

	// Free rolls back any transaction, and leaves the key as the claim found it:
	// Absent, or Abandoned if it was taken over.
	Free(ctx context.Context) error
}

// Tx returns the transaction of the work that ctx belongs to, or the zero T if it
// has none of that type. A store's package wraps it for its users.
func Tx[T any](ctx context.Context) (tx T) {
	if w := work.From(ctx); w != nil {
		tx, _ = w.Tx.(T)
	}
	return tx
}
