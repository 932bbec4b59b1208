// Package inboxstore is the contract between the inbox and its stores. It is
// internal so that it can change without breaking a user's program.
package inboxstore

import (
	"context"
	"crypto/sha256"
	"errors"
	"reflect"
	"time"
)

var (
	// ErrLost means that a claim has been released, taken over or forgotten.
	ErrLost = errors.New("the claim on the key has passed to another owner")

	// ErrFull means that there is no room for a new key.
	ErrFull = errors.New("the store is full of live records; raise its limit or shorten the retention")
)

// Digest is a SHA-256 sum. A store never sees a scope, a key or a request.
type Digest = [sha256.Size]byte

// State is how far the work under a key has come.
type State string

// The states. Claimed, Settled and Failed are stored as this text.
const (
	Absent    State = ""          // there is no record, or it has expired
	Claimed   State = "claimed"   // the work is running
	Abandoned State = "abandoned" // Claimed, but the lease has run out
	Settled   State = "settled"   // the answer says whether the work was applied
	Failed    State = "failed"    // the work ended, and may have been applied
)

// Record is what a store knows of a key. Nobody changes Answer's bytes.
type Record struct {
	State       State
	Fingerprint Digest
	Answer      []byte
	Owner       int64
}

// Terms describe the claim that is asked for.
type Terms struct {
	ID          Digest
	Fingerprint Digest
	Lease       time.Duration

	// Owner is a random token that tells this claim from every other.
	Owner int64

	// A record is kept for at least Retention after it was saved or its lease
	// ran out, and for at most Lease longer.
	Retention time.Duration

	// TakeOver asks for an abandoned claim with the same fingerprint, in place of
	// an absent key.
	TakeOver bool
}

// Records is a store. It is safe for concurrent use.
type Records interface {
	// Transactional reports whether the work commits together with its record.
	// Such a claim needs no renewal, and ends with its process.
	Transactional() bool

	// Claim gives a key to at most one caller at a time. The others get a nil
	// Claim and the record that stands in their way, which is never Absent.
	Claim(ctx context.Context, terms Terms) (Claim, Record, error)

	// Locate returns the id of the record with this owner, if there is one. It may
	// read every record: an index would slow each request for an operator's sake.
	Locate(ctx context.Context, owner int64) (Digest, bool, error)

	// Release deletes a record if it is Abandoned or Failed, and returns the
	// state in which it was found. One of another owner counts as Absent.
	Release(ctx context.Context, id Digest, owner int64) (State, error)
}

// AnyOwner makes [Records.Release] take a record whoever owns it.
const AnyOwner = -1

// Claim is the right to do the work under a key. Its owner ends it with Save,
// Reject or Free, and may repeat that call after an error unless the store is
// transactional. Once another owner has the key, each method returns ErrLost
// and changes nothing.
type Claim interface {
	// Context returns the context for the work, which carries any transaction.
	Context(parent context.Context) context.Context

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

// TxKey is the context key for the transaction that the work shares with its
// record. A claim without one hides that of any work which it is nested in, whose
// rollback would undo what the claim records as applied.
type TxKey struct{}

// Sealed is a store as users hold it, with no method that they can call.
type Sealed interface{ unseal() Records }

// Seal implements Sealed, also for a struct that embeds it.
type Seal struct{ records Records }

func (s Seal) unseal() Records { return s.records }

// NewSeal hides records.
func NewSeal(records Records) Seal { return Seal{records} }

// Unseal returns the records that s hides, or nil if s is nil, a nil pointer or
// a zero value.
func Unseal(s Sealed) Records {
	if v := reflect.ValueOf(s); s == nil || v.Kind() == reflect.Pointer && v.IsNil() {
		return nil
	}
	return s.unseal()
}
