package operation

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"time"

	"github.com/saferetry/saferetry/internal/safety"
)

// ErrRefused is matched by every refusal of this package.
var ErrRefused = errors.New("refused to send")

// ErrRequired refuses a write that has lost its operation's context.
var ErrRequired = fmt.Errorf("%w: the policy requires an operation, and the request's context has none; "+
	"pass http.NewRequestWithContext the context from policy.Begin, or, if the work can be delivered again, "+
	"from policy.Resume with a derived key", ErrRefused)

// Write identifies the request that an operation stands for. The host is no part
// of that: the state machine says where a write may go.
type Write struct {
	Method, Path, Query string
	Host, Store         string // Store is the host's key store
	Label               string // for messages: it holds no query and no password
	Key                 string // the one in the caller's header, if any

	// Digest is that of the body. A stream has none, as reading it uses it up.
	Digest   [sha256.Size]byte
	Digested bool
	// Content equals Digest, except that a multipart body is hashed without its boundary
	// or the order of its parts.
	Content [sha256.Size]byte
}

func (w *Write) sameURL(other *Write) bool {
	return w.Method == other.Method && w.Path == other.Path && w.Query == other.Query
}

// sameDownstream reports whether both go to one key store. A new policy may give a host's another name.
func (w *Write) sameDownstream(other *Write) bool {
	return w.Store == other.Store || w.Host == other.Host
}

// sum stands for the method and the path in a ticket. It is never 0.
func (w *Write) sum() uint32 {
	digest := sha256.Sum256([]byte(w.Method + " " + w.Path))
	return binary.BigEndian.Uint32(digest[:]) | 1
}

// hasSum reports whether a ticket's sum is this write's. A stored one may spell the path "/" as "".
func (w *Write) hasSum(sum uint32) bool {
	return sum == w.sum() || w.Path == "/" && sum == (&Write{Method: w.Method}).sum()
}

func (w *Write) comparable(other *Write) bool { return w.Digested && other.Digested }

// mayHaveBodyOf reports whether nothing shows the two bodies to be those of two writes.
func (w *Write) mayHaveBodyOf(other *Write) bool {
	return !w.comparable(other) || w.Content == other.Content
}

// Ending is how a call ended, taken by itself.
type Ending struct {
	Outcome    safety.Outcome
	Rejected   bool // its answer would read as "not applied", even if the status is 200
	Status     int
	Cause      error
	RetryAfter time.Duration
	Reason     string
}

// Enter begins a call that goes on with the operation's write, or a bare call.
// [Op.Leave] must end it.
func (op *Op) Enter() {
	op.mu.Lock()
	op.calls++
	op.unlock()
	op.updateSiblings()
}

// Bind begins a call of w, and returns the operation that it belongs to. That
// operation's [Op.Leave] must end the call, even after an error.
func (op *Op) Bind(ctx context.Context, w *Write) (*Op, error) {
	scope, owner := ScopeOf(ctx), op.ownerOf(w)
	err := owner.bind(scope, w)
	op.credit(scope, owner)
	if err == nil {
		owner.inheritDoubt(w)
		owner.outgrow("")
	}
	return owner, err
}

// bind ties the operation to its first write, and refuses any other.
func (op *Op) bind(scope *Scope, w *Write) error {
	op.mu.Lock()
	defer op.unlock()
	op.addressTo(w.Host)
	d, busy := op.decl, op.busy()
	op.calls++
	switch first := d.write; {
	case d.readOnly:
		return op.refusal("a lookup must not write; mark a request that changes nothing with transport.AsRead")
	case d.resumedForTwo() && scope.run != nil:
		return op.refusal(resumedForTwo)
	case first == nil && d.target != 0 && !w.hasSum(d.target):
		op.strayed = true
		return op.refusal("the ticket is that of a write with another method or path; " + d.eachItsOwn())
	case first == nil && op.state.Applied():
		op.strayed = true
		return op.refusal("the operation's write has been found applied, and this request cannot be shown to be the same; " +
			d.eachItsOwn())
	case first == nil && d.runs.foundBy != nil && !scope.inside(d.runs.foundBy):
		op.strayed = true
		return op.refusal("the operation is bound to the write of a function, whose lookup has spoken of it; " +
			d.eachItsOwn() + "; send it with the context that policy.Do passes in")
	case first == nil:
	case !w.sameURL(first), w.comparable(first) && w.Digest != first.Digest:
		op.strayed = op.strayed || busy || d.resumed // an earlier process may have sent this one
		return op.refusal("the operation is bound to another write (" + first.Label + ", with its query and body); " +
			d.eachItsOwn() + "; or mark a request that changes nothing with transport.AsRead")
	case !w.comparable(first) && busy:
		op.strayed = op.strayed || op.state.Applied()
		return op.refusal("the write may have been applied, and a streamed body cannot be shown to be the same; set Request.GetBody")
	case busy:
		d.otherHost = w.Host != first.Host
		d.fannedOut = d.fannedOut || !w.sameDownstream(first) && (op.calls > 1 || op.state.Applied())
		return nil
	}
	if d.write == nil {
		op.resumeUnderKeyOf(w)
	}
	d.write, d.found, d.otherHost = w, safety.Undecided, false
	return nil
}

// eachItsOwn is the advice for a second write. Work that can be delivered again would
// make that write on each delivery if it took a plain Begin.
func (d *declaration) eachItsOwn() string {
	if d.resumed || d.ticketed || d.hooks != nil {
		return "give each write its own ticket or, if the downstream honours keys, its own policy.Resume with a derived key"
	}
	return "give each write its own policy.Begin, outside any loop that retries it"
}

// busy reports whether the write is at risk, or may be so at any moment.
func (op *Op) busy() bool { return op.state.AtRisk() || op.calls > 0 }

// Leave ends a call, and returns the operation's state as it does.
func (op *Op) Leave(end Ending) Summary {
	op.mu.Lock()
	op.calls--
	if op.decl != nil {
		op.decl.last = end
	}
	s := op.summary(end, op.calls)
	op.unlock()
	op.updateSiblings()
	return s
}

// Refusal returns an error that matches [ErrRefused].
func (op *Op) Refusal(why string) error {
	op.mu.Lock()
	defer op.mu.Unlock()
	return op.refusal(why)
}

// refusal keeps what the earlier call met, which an SDK would otherwise drop.
func (op *Op) refusal(why string) error {
	var earlier Ending
	if op.decl != nil {
		earlier = op.decl.last
	}
	kept := &earlierError{cause: earlier.Cause}
	switch {
	case errors.Is(earlier.Cause, ErrRefused):
		// A run of refusals must not grow the error.
		if kept, _ = errors.AsType[*earlierError](earlier.Cause); kept == nil {
			kept = &earlierError{}
		}
	case earlier.Cause == nil && earlier.Status != 0:
		kept.cause = fmt.Errorf("status %d", earlier.Status)
	}
	return fmt.Errorf("%w: %s%w", ErrRefused, why, kept)
}

type earlierError struct{ cause error }

func (e *earlierError) Unwrap() error { return e.cause }

func (e *earlierError) Error() string {
	if e.cause == nil {
		return ""
	}
	return " (the earlier call met: " + e.cause.Error() + ")"
}
