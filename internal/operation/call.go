package operation

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"time"
)

// ErrRefused is matched by every refusal of this package.
var ErrRefused = errors.New("refused to send")

// Write identifies the request that an operation stands for.
type Write struct {
	Method, URL string
	Label       string // for messages: it holds no query and no password

	// Digest is that of the body. A stream has none, as reading it uses it up.
	Digest   [sha256.Size]byte
	Digested bool
}

// Ending is how a call ended, taken by itself.
type Ending struct {
	Outcome    Outcome
	Status     int
	Cause      error
	RetryAfter time.Duration
	Reason     string
}

// Enter begins a call, which [Op.Leave] must end even if Enter fails. The
// operation is bound to its first write; a bare call passes nil.
func (op *Op) Enter(w *Write) error {
	op.mu.Lock()
	defer op.unlock()
	busy := op.atRisk() || op.calls > 0
	op.calls++
	if w == nil {
		return nil
	}
	if op.readOnly {
		return op.refusal("an inquiry must not write; mark a request that changes nothing with transport.AsRead")
	}
	if op.write == nil {
		op.write = w
		return nil
	}

	first := op.write
	canCompare := first.Digested && w.Digested
	switch {
	case w.Method != first.Method || w.URL != first.URL || canCompare && w.Digest != first.Digest:
		op.strayed = op.strayed || busy
		return op.refusal("the operation is bound to another write (" + first.Label + ", with its query and body); " +
			"give each write its own policy.Begin, or mark a request that changes nothing with transport.AsRead")
	case !canCompare && busy:
		op.strayed = op.strayed || op.applied
		return op.refusal("the write may have been applied, and a streamed body cannot be shown to be the same; set Request.GetBody")
	case !canCompare:
		op.write = w
	}
	return nil
}

// Follow is Enter for a call that follows a 307 or 308 from one host to another,
// or to the same.
func (op *Op) Follow(from, to string) error {
	op.mu.Lock()
	defer op.unlock()
	op.calls++
	if op.atRisk() && to != from && to != op.riskHost {
		return op.refusal("the write may have been applied, and a redirect leads to a host that cannot know its key")
	}
	return nil
}

// Leave ends a call, and returns the operation's state as it does.
func (op *Op) Leave(end Ending) Summary {
	op.mu.Lock()
	defer op.unlock()
	op.calls--
	if op.declared { // nothing asks a bare call's operation later
		op.last = new(end)
	}
	return op.summary(end, op.calls)
}

// lastEnding is zero until a call has ended.
func (op *Op) lastEnding() Ending {
	if op.last == nil {
		return Ending{}
	}
	return *op.last
}

// refusal keeps what the earlier call met, which an SDK would otherwise drop.
func (op *Op) refusal(why string) error {
	switch earlier := op.lastEnding(); {
	case errors.Is(earlier.Cause, ErrRefused):
		return fmt.Errorf("%w: %s%w", ErrRefused, why, earlierOf(earlier.Cause))
	case earlier.Cause != nil:
		return fmt.Errorf("%w: %s%w", ErrRefused, why, &earlierError{cause: earlier.Cause})
	case earlier.Status != 0:
		return fmt.Errorf("%w: %s%w", ErrRefused, why, &earlierError{cause: fmt.Errorf("status %d", earlier.Status)})
	}
	return fmt.Errorf("%w: %s", ErrRefused, why)
}

// earlierOf passes on what an earlier refusal kept, so that a run of refusals
// does not grow the error.
func earlierOf(refusal error) *earlierError {
	if kept, ok := errors.AsType[*earlierError](refusal); ok {
		return kept
	}
	return &earlierError{}
}

type earlierError struct{ cause error }

func (e *earlierError) Unwrap() error { return e.cause }

func (e *earlierError) Error() string {
	if e.cause == nil {
		return ""
	}
	return " (the earlier call met: " + e.cause.Error() + ")"
}
