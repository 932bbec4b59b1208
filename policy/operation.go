package policy

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/saferetry/saferetry/internal/operation"
	"github.com/saferetry/saferetry/internal/remark"
	"github.com/saferetry/saferetry/internal/safety"
)

// Operation is one write with one key, however often it is tried. It spans
// every call made with its context, so it sees an SDK's own retries: doubt from
// one call sticks to the next, and an unsafe repeat is refused before it leaves.
// Reads pass freely. It is safe for concurrent use.
type Operation struct {
	op   *operation.Op
	sent bool // its ticket says that its write has been sent through the chain
}

// Begin starts an operation that has never been tried. If key is "", its first
// write brings a key or is given one.
//
// If the code may run again for the same write, as a redelivered job does, use
// [Resume] or [Restore].
func Begin(ctx context.Context, key string) (context.Context, *Operation) {
	ctx, op := operation.Begin(ctx, key)
	return ctx, &Operation{op: op}
}

// Resume takes up an operation that an earlier process may have sent under key.
// It starts [Unknown], so its write leaves only if a repeat is harmless.
//
// It cannot know how old the key is, or what the earlier process saw. Where the
// key may outlive the downstream's retention, use [Restore].
func Resume(ctx context.Context, key string) (context.Context, *Operation) {
	ctx, op := operation.Resume(ctx, safety.Memory{Protection: safety.Protection{Key: key}}, true, time.Now())
	return ctx, &Operation{op: op}
}

// Restore is [Resume] from an [Operation.Ticket]. It also knows the key's age, the
// host that the write went to, and whether the key still protects a repeat.
//
// If the ticket cannot be read, the error says why, and the operation that comes
// with it is Unknown and refuses every write.
func Restore(ctx context.Context, ticket string) (context.Context, *Operation, error) {
	memory, given, err := operation.DecodeTicket(ticket)
	if err != nil {
		memory, err = safety.Memory{Sent: true}, fmt.Errorf("policy.Restore: %w", err)
	}
	ctx, op := operation.Restore(ctx, memory, given)
	if err != nil {
		op.ForbidLookups()
	}
	return ctx, &Operation{op: op, sent: memory.Sent}, err
}

// Key returns the operation's key, and makes one if it has none yet. Hand it to
// an SDK that would otherwise make its own. It is "" if the write may have gone
// out under a key that is not known.
func (o *Operation) Key() string { return o.op.ReadKey() }

// KeyOf returns the key of the operation of ctx, or "" if it has none.
func KeyOf(ctx context.Context) string {
	if scope := operation.ScopeOf(ctx); scope.Op() != nil {
		return scope.ReadKey()
	}
	return ""
}

// Ticket returns the text that [Restore] needs to take the operation up in another
// process. It holds the key, its age, its host, its tenant, a sum of its method and path,
// and the policy's Key.Store, Key.Retention and Timeout.Settle. It holds nothing else of
// the request. Every later release can read it.
//
// A ticket tells only what had happened when it was taken, so keep the newest.
// [Operation.OnTicket] does that for you.
func (o *Operation) Ticket() string { return o.op.Ticket() }

// OnTicket has save called with the operation's ticket before each attempt of its
// write leaves, and before each run by [Do]. If save fails, nothing is sent. So
// when no ticket is stored, the write has certainly not been sent with this context.
// Calling OnTicket again adds another hook, and each runs in turn.
//
// save is called once more when an answer changes the ticket, as a 500 does under
// [Key.SuccessOnly]. An error from that call has nothing to stop, and is dropped,
// so store [Operation.Ticket] once more when the write ends Unknown.
func (o *Operation) OnTicket(save func(ctx context.Context, ticket string) error) {
	o.op.OnTicket(save)
}

// Settle tells the operation what you have found out about it: [Applied] makes it
// Succeeded, and [Failed] makes it Permanent. [Undecided] settles nothing.
//
// Failed is your word that no request will still take effect. A search that finds nothing
// shows that only if it began after the policy's Timeout.Settle had passed.
//
// It refuses a finding that contradicts what the chain saw. It also refuses
// [NotFound], because it cannot know whether a request was still on its way when
// you looked; give the lookup to [Do] or to the transport instead.
//
// After a 202 it accepts Failed, since the job may fail later. But if another attempt
// may have had a job of its own, the first Failed is refused, and the operation is Unknown.
func (o *Operation) Settle(finding Finding) error {
	if err := o.op.Settle(safety.Finding(finding)); err != nil {
		return fmt.Errorf("the operation cannot be settled as %v: %w", finding, err)
	}
	return nil
}

// GiveUp says that you will not try the write again, and returns the final report.
//
// If the write is in doubt and its policy is [Key.Closable], its key is closed
// first: the last request is sent once more, to learn that it was applied or to
// make sure that it never will be. That needs a body that can be sent again and a
// key whose age is known, which it is not under [Resume]. ctx must not have ended,
// and after [Restore] the write must have been sent once in this process. If no
// close can be sent, the report's error says why.
func (o *Operation) GiveUp(ctx context.Context) Report {
	why := o.op.WhyNoClose(ctx)
	if why == "" {
		why = o.op.GiveUp(ctx)
	}
	var err error
	if !o.op.Summary().Recorded {
		err = errors.New("given up")
	}
	rep := o.Report(err)
	if why != "" && rep.Outcome == Unknown {
		rep.Cause = remark.Add(rep.Cause, rep.Status, "no close was sent: "+why)
	}
	return rep
}

// Report says what became of the operation, given the error that the work ended
// with. If a write passed through the chain, the chain's record decides.
// Otherwise [OutcomeOf] does, with these exceptions, which last until a [Lookup] or
// [Operation.Settle] ends the doubt. Under [Resume] any error is [Unknown], and so is nil
// once Settle has been given [Undecided] or [NotFound] and no work has been seen to succeed.
// After [Restore], a write that has been sent is Unknown. So is the failure of a request
// that had the operation's key but not its context.
func (o *Operation) Report(err error) Report {
	s := o.op.Summary()
	if s.Label == "" && s.SettledBy == operation.ByLookup && s.Outcome.NotApplied() && !notApplied(OutcomeOf(err)) {
		s.Outcome = safety.Unknown // the work has gone on since Do returned that finding
	}
	return reportOf(s, err, o.sent)
}

// reportOf weighs an operation's record against the error that the work ended with.
// sent says that an earlier process is known to have sent the write.
func reportOf(s operation.Summary, err error, sent bool) Report {
	rep := Report{
		Outcome:    Outcome(s.Outcome),
		Key:        s.Key,
		Attempts:   s.Attempts,
		Request:    s.Label,
		Status:     s.Status,
		Cause:      cmp.Or(err, s.Cause),
		RetryAfter: cmp.Or(delayOf(err), s.RetryAfter),
		Reason:     Reason(s.Reason),
		Replayed:   s.Replayed,
	}
	if !s.Recorded {
		rep.Outcome = outcomeWithoutWrite(s, err, sent)
		if failed, ok := errors.AsType[*Error](err); ok {
			read := failed.Report
			rep.Attempts, rep.Request, rep.Status, rep.Reason = read.Attempts, read.Request, read.Status, read.Reason
		}
	} else if unseenWrite(s, err) {
		rep.Outcome = Unknown
	}
	if rep.Outcome != Unknown {
		rep.SettledBy = Settlement(s.SettledBy.String())
	}
	return rep
}

// unseenWrite reports whether the work's result may speak of another write than the
// one on record, and contradicts that record.
func unseenWrite(s operation.Summary, err error) bool {
	if s.Outcome == safety.Succeeded {
		if s.Job && errors.Is(err, errMarkedNotApplied) && OutcomeOf(err) != Succeeded {
			return true // the work may have followed the job, and seen it fail
		}
		// A write that has lost its context may be the one that the operation was meant for.
		return err != nil && (s.Doubted || errors.Is(err, operation.ErrRequired)) && !s.Found
	}
	return !s.Found && tellsOfWrite(err, s.Key, s.Label)
}

func outcomeWithoutWrite(s operation.Summary, err error, sent bool) Outcome {
	outcome := OutcomeOf(err)
	_, marked := errors.AsType[*markedError](err)
	switch {
	case err == nil && (!sent || s.Redone) && !s.Undecided:
	case s.Resumed, notApplied(outcome) && (s.InDoubt || s.Done):
		return Unknown
	case outcome == Succeeded && !marked:
		return Unknown // what succeeded was some other operation
	case lostContext(s, err):
		return Unknown
	}
	return outcome
}

// lostContext reports whether err says "not applied" of a request that had the operation's
// key but not its context. The operation cannot see such requests, so an earlier one may
// have been applied.
func lostContext(s operation.Summary, err error) bool {
	if !s.NoWrite || s.Key == "" || !notApplied(OutcomeOf(err)) {
		return false
	}
	if errors.Is(err, operation.ErrRequired) {
		return false // the chain has refused the earlier ones too
	}
	failed, _ := errors.AsType[*Error](err)
	for failed != nil {
		rep := failed.Report
		failed, _ = errors.AsType[*Error](rep.Cause)
		// An operation's report has its own key, and names the request of the report inside it.
		if rep.Key == s.Key && rep.Request != "" && (failed == nil || failed.Report.Request != rep.Request) {
			return true
		}
	}
	return false
}

func notApplied(o Outcome) bool { return safety.Outcome(o).NotApplied() }
