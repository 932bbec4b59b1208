// Package operation puts a lock around the state of one write, keeps it in a
// context, and relates it to the operations around it. Package safety makes every
// decision; [Op.Admit] is the only door to the network for a write, and
// [Op.Summary] the only source of its outcome.
package operation

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/saferetry/saferetry/internal/newkey"
	"github.com/saferetry/saferetry/internal/safety"
)

// Op is one operation. The zero value is that of a bare call.
type Op struct {
	decl *declaration // nil for a bare call

	mu        sync.Mutex
	state     safety.State
	key       string // the key to send; "" until it is made or offered
	calls     int32  // calls in flight
	attempts  int32
	madeKey   bool // the key is a random one of ours, so nobody else holds it
	bypassed  bool // a layer has sent the write by a way of its own, past the last check
	strayed   bool // a different write was refused, so the work as a whole is in doubt
	replayed  bool // the last answer came from the key's record
	notNew    bool // the key was said to be new, and the downstream had a record of it
	blind     bool // no lookup by its key could speak of all its doubt
	keyReused bool // the downstream holds the key for another request, which a lookup would find
	settledBy Settlement
}

// declaration is the part of an operation that only a context's operation has.
type declaration struct {
	// These never change once the operation is in use.
	scope       Scope
	parent      *Op
	root        *Op
	given       string // the key that the user chose, if any
	stored      bool   // that key was given to Resume, so it lasts even if it is random
	resumed     bool   // an earlier process may have sent the write
	presumed    bool   // that is said only because of an operation around this one
	underResume bool   // that is true of an operation around this one
	restored    bool   // it was resumed from a ticket that the user kept
	ageless     bool   // it was resumed with no age, so the operations inside it take none from it
	hadNested   bool   // that ticket tells of a write inside it, which had no ticket of its own
	hadKeyless  bool   // and of one that had no stored key either
	target      uint32 // the sum of the method and path in that ticket, or 0
	doOwns      bool   // Do began it, so it cannot refuse a repeat once Do has returned
	follows     *Op    // see follower.go
	detachedAt  *Scope // the scope that Detach made, if the operation began in one

	asksAbout safety.Protection // of the write that a lookup asks about, if it is known

	keyReads  atomic.Uint32 // the times that the user's code has asked for the key
	keyUnread atomic.Bool   // given was chosen for the user, who has not asked for it
	nest      nest
	uses      uses

	lookupCutShort atomic.Bool
	looksByChain   atomic.Bool // the chain has seen a read of the transport's lookup answered
	doLooksByChain atomic.Bool // the same, for a lookup of Do's
	saved          atomic.Bool // its hook has stored a ticket

	// These are guarded by the operation's lock.
	write        *Write       // nil until the first write
	hosts        safety.Hosts // of its latest attempt
	terms        safety.Terms
	takenOver    safety.State // that of the operation whose doubt it took over
	cleared      *cleared     // see hosts.go
	storeGuessed bool         // an earlier process's doubt was given the key store of this one's first attempt
	gotJob       bool         // an attempt has succeeded with a 202, so its work may show only later
	otherJob     bool         // an attempt before the latest 202 may have done the work
	warnedOfJob  bool         // Settle has reported otherJob and cleared it, but tickets must still hold it
	repeated     bool         // its latest attempt left while another was at risk
	asked        asked
	last         Ending
	runs         runs
	found        safety.Finding // the finding that last settled it
	undecided    bool           // the caller has looked, and could not tell
	ticketed     bool           // a ticket names the key
	repeats      bool           // it took over the doubt of another operation
	otherHost    bool           // the latest call names another host than the one that put the write at risk
	fannedOut    bool           // a call named another key store while the write was in flight or applied
	concluded    bool           // see [Run.Conclude]
	readOnly     bool
	announced    bool                                  // the operations around it count it as possibly applied
	hooks        []func(context.Context, string) error // that save its ticket
	saving       chan struct{}                         // full while they run
	closeKey     func(context.Context) (whyNot string)
}

// Scope is one declaration of a write in a context: an operation's own, or that
// of a use of Do.
type Scope struct {
	op    *Op
	outer *Scope
	run   *Run
}

type scopeKey struct{}

// ScopeOf returns the innermost scope of ctx, or nil.
func ScopeOf(ctx context.Context) *Scope {
	s, _ := ctx.Value(scopeKey{}).(*Scope)
	return s
}

// Op returns the scope's operation. That of a nil scope is nil.
func (s *Scope) Op() *Op {
	if s == nil {
		return nil
	}
	return s.op
}

// OutlivesWrite reports whether an operation other than own has had its write, among
// those from this scope out to the given one. It looks past [Detach], as the values of
// a context pass that too.
func (s *Scope) OutlivesWrite(since *Scope, own *Op) bool {
	for ; s != nil; s = s.outer {
		if s.op != nil && s.op != own && s.op.Used() {
			return true
		}
		if s == since {
			break
		}
		if s.outer == nil && s.op != nil {
			return s.op.decl.detachedAt.OutlivesWrite(since, own)
		}
	}
	return false
}

// From returns the operation of ctx, or nil.
func From(ctx context.Context) *Op { return ScopeOf(ctx).Op() }

// Detach returns a context with the values of ctx, but no operation.
func Detach(ctx context.Context) context.Context {
	return context.WithValue(ctx, scopeKey{}, &Scope{outer: ScopeOf(ctx)})
}

// Begin returns an operation that has never been tried, nested in that of ctx.
// Inside a resumed operation it may have been tried after all, so it starts in doubt.
func Begin(ctx context.Context, key string) (context.Context, *Op) {
	op := declare(ScopeOf(ctx), key)
	if op.decl.underResume {
		op.decl.resumed, op.decl.repeats, op.decl.presumed = true, true, !op.insideLostWrite()
		op.state = safety.Resume(op.withOuters(safety.Memory{Protection: safety.Protection{Key: op.lastingKey()}}), time.Now())
	}
	return op.enterContext(ctx)
}

// Resume returns an operation that an earlier process may have sent, by attempts
// that had all ended by lastEnd. given says that the user chose the key.
func Resume(ctx context.Context, m safety.Memory, given bool, lastEnd time.Time) (context.Context, *Op) {
	op := declare(ScopeOf(ctx), "")
	op.key, op.state, op.decl.resumed = m.Key, safety.Resume(op.withOuters(m), lastEnd), true
	op.decl.runs.outgrown, op.decl.hosts, op.decl.ageless, op.decl.terms = m.Outgrown, m.Hosts, m.FirstSent.IsZero(), m.Terms
	op.decl.target = m.Target
	if given {
		op.decl.given, op.decl.stored = m.Key, true
	}
	return op.enterContext(ctx)
}

// Restore is [Resume] for a ticket that the user kept. The work that follows is theirs,
// so the ticket also says whether the operation had other writes inside.
func Restore(ctx context.Context, m safety.Memory, given bool) (context.Context, *Op) {
	ctx, op := Resume(ctx, m, given, time.Now())
	d := op.decl
	d.restored, d.hadNested, d.hadKeyless, d.otherJob = true, m.Nested, m.Keyless, m.OtherJob
	op.keyReused = m.Reused
	return ctx, op
}

// TrustInnerKeys has the keys of the operations inside a restored one believed as they
// are inside a resumed one. It must come before the operation is used.
func (op *Op) TrustInnerKeys() { op.decl.restored = false }

// insideLostWrite reports whether a ticket around the operation tells of a write that
// kept no record of its own, and so may be this one.
func (op *Op) insideLostWrite() bool {
	for outer := op.decl.parent; outer != nil; outer = outer.decl.parent {
		if outer.decl.hadKeyless {
			return true
		}
	}
	return false
}

// Lost returns the operation of a bare call whose earlier attempts left no record.
// If they went to another key store, nothing protects a repeat.
func Lost(elsewhere bool) *Op {
	return &Op{state: safety.Resume(safety.Memory{Sent: elsewhere}, time.Now())}
}

func declare(outer *Scope, key string) *Op {
	both := &struct {
		Op
		declaration
	}{}
	op, d := &both.Op, &both.declaration
	if outer.Op() == nil {
		d.detachedAt, outer = outer, nil // the context was detached
	}
	op.decl, op.key = d, key
	d.scope, d.parent, d.root, d.given = Scope{op: op, outer: outer}, outer.Op(), op, key
	if parent := d.parent; parent != nil {
		parent.mu.Lock()
		defer parent.mu.Unlock()
		d.root, d.readOnly = parent.decl.root, parent.decl.readOnly
		d.underResume = parent.decl.underResume || parent.decl.hadNested || parent.decl.resumed && parent.state.InDoubt() && !parent.used()
	}
	return op
}

func (op *Op) enterContext(ctx context.Context) (context.Context, *Op) {
	op.announce()
	return context.WithValue(ctx, scopeKey{}, &op.decl.scope), op
}

// Declared reports whether the operation is a context's, and not a bare call's.
func (op *Op) Declared() bool { return op.decl != nil }

// EndsWithDo reports whether the operation is one that Do has begun for itself.
func (op *Op) EndsWithDo() bool { return op.decl != nil && op.decl.doOwns }

// Resumed reports whether an earlier process may have sent the write.
func (op *Op) Resumed() bool { return op.decl != nil && op.decl.resumed }

// State returns the state of the write.
func (op *Op) State() safety.State {
	op.mu.Lock()
	defer op.mu.Unlock()
	return op.state
}

// Used reports whether the operation has a write of its own. Until it has, it may
// only be wrapping the operations inside it.
func (op *Op) Used() bool {
	op.mu.Lock()
	defer op.mu.Unlock()
	return op.used()
}

func (op *Op) used() bool { return op.decl.write != nil || op.decl.runs.doneBy != nil }

// Key returns the operation's key, and makes one if there is none yet. It is
// empty if the write may have gone out without a known key, since a new one
// would protect nothing.
func (op *Op) Key() string {
	op.mu.Lock()
	defer op.mu.Unlock()
	return op.makeKey()
}

func (op *Op) makeKey() string {
	// Doubt that comes from another operation is under another key, so a new one passes for no repeat.
	borrowed := op.decl != nil && op.decl.repeats && op.state.Memory("").Key != ""
	if op.key == "" && (borrowed || !op.state.InDoubt() && !op.state.Applied()) && !op.IsLookup() {
		op.key, op.madeKey = newkey.Random(), true
	}
	return op.key
}

// ReadKey is [Op.Key] for the user's code.
func (op *Op) ReadKey() string {
	op.decl.keyUnread.Store(false)
	op.decl.keyReads.Add(1)
	return op.Key()
}

// Offer names the key that a request carries, for a report made before any attempt.
func (op *Op) Offer(key string) {
	op.mu.Lock()
	defer op.mu.Unlock()
	if op.key == "" && op.attempts == 0 {
		op.key = key
	}
}

// Given returns the key that the user chose for the operation, or "".
func (op *Op) Given() string {
	if op.decl == nil {
		return ""
	}
	return op.decl.given
}

// GivenUnasked notes that the user did not choose the key, so no body can hold
// it before [Op.ReadKey].
func (op *Op) GivenUnasked() { op.decl.keyUnread.Store(true) }

// BodyKey returns the key that the user has promised to put in a body, or "".
func (op *Op) BodyKey() string {
	if op.decl == nil || op.decl.keyUnread.Load() {
		return ""
	}
	return op.decl.given
}

// ForbidLookups notes that a lookup could not speak of all the operation's doubt.
func (op *Op) ForbidLookups() {
	op.mu.Lock()
	defer op.mu.Unlock()
	op.blind = true
}

// unlock ends a change to the record.
func (op *Op) unlock() {
	op.announce()
	op.mu.Unlock()
}
