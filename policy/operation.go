package policy

import (
	"cmp"
	"context"
	"errors"

	"github.com/saferetry/saferetry/internal/operation"
)

// Operation is one write with one key, however often it is tried. It spans
// every call made with its context, so it sees an SDK's own retries: doubt from
// one call sticks to the next, and an unsafe repeat is refused before it leaves.
// Reads pass freely. It is safe for concurrent use.
type Operation struct {
	op *operation.Op
}

// Begin starts an operation that has never been tried. If key is "", its first
// write brings a key or is given one.
func Begin(ctx context.Context, key string) (context.Context, *Operation) {
	ctx, op := operation.Begin(ctx, key, false)
	return ctx, &Operation{op: op}
}

// Resume takes up an operation that an earlier process may have sent under key.
// It starts [Unknown], so its write leaves only if a repeat is harmless.
func Resume(ctx context.Context, key string) (context.Context, *Operation) {
	ctx, op := operation.Begin(ctx, key, true)
	return ctx, &Operation{op: op}
}

// Key returns the operation's key, and makes one if it has none yet. Hand it to
// an SDK that would otherwise make its own. It is "" if the write may have gone
// out under a key that is not known.
func (o *Operation) Key() string { return o.op.ReadKey() }

// KeyOf returns the key of the operation of ctx, or "" if it has none.
func KeyOf(ctx context.Context) string {
	if op := operation.From(ctx); op != nil {
		return op.ReadKey()
	}
	return ""
}

// Report says what became of the operation, given the error that the work ended
// with. If a write passed through the chain, the chain's record decides.
// Otherwise [OutcomeOf] does, except that under [Resume] any error is [Unknown].
func (o *Operation) Report(err error) Report {
	s := o.op.Summary()
	rep := Report{
		Outcome:    Outcome(s.Outcome),
		Key:        s.Key,
		Attempts:   s.Attempts,
		Request:    s.Label,
		Status:     s.Status,
		Cause:      cmp.Or(err, s.Cause),
		RetryAfter: cmp.Or(delayOf(err), s.RetryAfter),
		Reason:     Reason(s.Reason),
	}
	if !s.Wrote {
		rep.Outcome = o.outcomeWithoutWrite(err)
		if failed, ok := errors.AsType[*Error](err); ok {
			read := failed.Report
			rep.Attempts, rep.Request, rep.Status, rep.Reason = read.Attempts, read.Request, read.Status, read.Reason
		}
	} else if mark, ok := errors.AsType[*markedError](err); ok && notApplied(rep.Outcome) && !notApplied(mark.outcome) {
		rep.Outcome = Unknown // the caller knows of something that the chain did not see
	}
	return rep
}

func (o *Operation) outcomeWithoutWrite(err error) Outcome {
	outcome := OutcomeOf(err)
	if err != nil && o.op.Resumed() {
		return Unknown
	}
	if notApplied(outcome) && (o.op.InDoubt() || o.op.NestedAtRisk()) {
		return Unknown
	}
	if _, marked := errors.AsType[*markedError](err); err != nil && outcome == Succeeded && !marked {
		return Unknown // what succeeded was some other operation
	}
	return outcome
}

func notApplied(o Outcome) bool {
	return o == Transient || o == Permanent
}
