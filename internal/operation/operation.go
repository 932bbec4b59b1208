// Package operation keeps the record of one write across all its calls and
// attempts. Both invariants rest on it: [Op.Admit] is the only door to the
// network for a write, and [Op.Summary] the only source of its outcome.
package operation

import (
	"context"
	"sync"
	"sync/atomic"

	"github.com/saferetry/saferetry/idempotencykey"
)

// Outcome has the values of policy.Outcome, which documents them.
type Outcome uint8

// The outcomes.
const (
	Unknown Outcome = iota
	Succeeded
	Transient
	Permanent
)

// Op is one operation. The zero value is that of a bare call.
type Op struct {
	parent   *Op
	declared bool // by Begin or Resume, so no other call holds its key
	resumed  bool
	given    string // the key that the user chose, if any

	// nested counts the operations inside this one that may have been applied,
	// and nestedRises each time that it has gone up.
	nested      atomic.Int32
	nestedRises atomic.Uint32

	keyUnread atomic.Bool // given was chosen for the user, who has not asked for it

	mu        sync.Mutex
	key       string  // the one to send
	sentKey   SentKey // that of the last attempt
	write     *Write  // nil until the first write of a declared operation
	riskHost  string  // the first at which it may have been applied
	last      *Ending
	runs      runs
	calls     int32 // in flight
	sending   int32 // attempts in flight
	attempts  int32
	madeKey   bool // key is ours, so it has never been seen before
	sent      bool // sentKey is set
	applied   bool
	doubt     bool // an attempt that has ended may have been applied
	exposed   bool // it may have been applied by an attempt whose key the downstream did not record
	unseen    bool // it may have been applied by a provisional attempt
	strayed   bool // a different write was refused after this one may have been applied
	readOnly  bool
	announced bool // to the operations around it, as possibly applied
}

type contextKey struct{}

// Begin returns a new operation, nested in that of ctx if it has one. A resumed
// operation starts in doubt.
func Begin(ctx context.Context, key string, resumed bool) (context.Context, *Op) {
	op := &Op{parent: From(ctx), declared: true, resumed: resumed, doubt: resumed, given: key, key: key}
	if outer := op.parent; outer != nil {
		outer.mu.Lock()
		op.readOnly = outer.readOnly
		outer.mu.Unlock()
	}
	op.announce()
	return context.WithValue(ctx, contextKey{}, op), op
}

// Lost returns an operation for a write whose earlier attempts left no record.
func Lost() *Op {
	return &Op{resumed: true, doubt: true}
}

// From returns the operation of ctx, or nil.
func From(ctx context.Context) *Op {
	op, _ := ctx.Value(contextKey{}).(*Op)
	return op
}

// Key returns the operation's key, and makes one if there is none yet. It is
// empty if the write may have gone out without a known key, since a new one
// would protect nothing.
func (op *Op) Key() string {
	op.mu.Lock()
	defer op.mu.Unlock()
	if op.key == "" && !op.doubt && !op.applied {
		op.key, op.madeKey = idempotencykey.New(), true
	}
	return op.key
}

// ReadKey is [Op.Key] for the user's code.
func (op *Op) ReadKey() string {
	op.keyUnread.Store(false)
	return op.Key()
}

// GivenUnasked notes that the user did not choose the key, so no body can hold
// it before [Op.ReadKey].
func (op *Op) GivenUnasked() { op.keyUnread.Store(true) }

// BodyKey returns the key that the user has promised to put in a body, or "".
func (op *Op) BodyKey() string {
	if op.keyUnread.Load() {
		return ""
	}
	return op.given
}

// ForbidWrites makes the operation one that lends its key to an inquiry. Those
// that begin inside it cannot write either.
func (op *Op) ForbidWrites() {
	op.mu.Lock()
	defer op.mu.Unlock()
	op.readOnly = true
}

// Given returns the key that the user chose for the operation, or "".
func (op *Op) Given() string { return op.given }

// Resumed reports whether an earlier process may have sent the write.
func (op *Op) Resumed() bool { return op.resumed }

// atRisk reports whether sending now could apply the write a second time.
func (op *Op) atRisk() bool {
	return op.applied || op.doubt || op.sending > 0
}

// announce tells the operations around this one whether it may have been applied.
func (op *Op) announce() {
	if op.parent == nil {
		return
	}
	now := op.atRisk() || op.calls > 0 || op.runs.doubts > 0 || op.runs.succeeded
	if now == op.announced {
		return
	}
	op.announced = now
	change := int32(-1)
	if now {
		change = 1
	}
	for outer := op.parent; outer != nil; outer = outer.parent {
		outer.nested.Add(change)
		if now {
			outer.nestedRises.Add(1)
		}
	}
}

// unlock ends a change to the record.
func (op *Op) unlock() {
	op.announce()
	op.mu.Unlock()
}
