package policy

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"reflect"
	"time"

	"github.com/saferetry/saferetry/internal/operation"
	"github.com/saferetry/saferetry/internal/remark"
	"github.com/saferetry/saferetry/internal/safety"
)

// DoOption adjusts one use of [Do].
type DoOption func(*runner)

// RetryIf lets shouldRetry veto a retry. It cannot force an unsafe one.
func RetryIf(shouldRetry func(err error) bool) DoOption {
	return func(r *runner) { r.shouldRetry = shouldRetry }
}

// OnRetry calls hook before each wait, with the report so far.
func OnRetry(hook func(rep Report, wait time.Duration)) DoOption {
	return func(r *runner) { r.onRetry = hook }
}

// Do runs fn as an operation, and retries it with the attempts, backoff and total
// time of p. The function reads its key with [KeyOf].
//
// The operation is that of ctx, or a new one. While that of ctx is Unknown or
// Transient, fn is taken for its repeat and gets its key. Once it has had its write,
// fn runs as an operation of its own, or is refused if it could be repeating that
// write. It shares the verdict only of a write that it makes itself.
//
// Do repeats a [Transient] failure, and an [Unknown] one only if p is [Keyed] or
// [Idempotent]; an error without a [Mark] is Unknown. It never runs fn again
// after its write succeeded, nor after the chain gave up on that failure, so
// attempts do not multiply. It begins no run or wait past the total time, but
// never cancels the context of fn, so a stream that fn returns stays readable.
//
// Do returns the last value of fn. Its error is an [*Error] that wraps the last
// error of fn. If fn returns nil although its write failed, Do still fails.
func Do[T any](ctx context.Context, p Policy, fn func(context.Context) (T, error), options ...DoOption) (value T, err error) {
	ctx, record := operation.BeginRun(ctx, operation.Function{Code: reflect.ValueOf(fn).Pointer(), Basis: p.basis(), Harmless: p.Keyed && p.Harmless && p.Key.Retention == 0})
	r := runner{policy: p.WithDefaults(), record: record, start: time.Now(), result: reflect.ValueOf(&value).Elem()}
	failed := true // also if fn panics
	defer func() { record.Finish(failed) }()
	if err := r.configure(options); err != nil {
		return value, r.fail(r.report(Mark(err, Permanent)), ReasonPermanent)
	}
	err = r.loop(ctx, func() (err error) {
		value, err = fn(ctx)
		return err
	})
	failed = err != nil
	return value, err
}

// runner holds one use of Do.
type runner struct {
	policy      Policy
	record      *operation.Run
	start       time.Time
	runs        int
	reached     bool          // a run has ended Unknown, and not at a dial or a limit
	foundFailed bool          // the lookup has found the write declined or cancelled
	result      reflect.Value // the value that Do returns, for a lookup to set
	shouldRetry func(error) bool
	onRetry     func(Report, time.Duration)
	lookup      func(context.Context) (Finding, reflect.Value)
	badOption   error

	// These explain a failure that stays Unknown.
	refusal string
	heard   remark.Lookup
}

func (r *runner) configure(options []DoOption) error {
	for _, option := range options {
		if option == nil {
			return errors.New("an option is nil")
		}
		option(r)
	}
	if err := r.policy.Validate(); err != nil {
		return fmt.Errorf("policy: %w", err)
	}
	return r.badOption
}

func (r *runner) loop(ctx context.Context, fn func() error) error {
	var last error
	for {
		rep, reason, err := r.try(ctx, fn, last)
		if err == nil && rep.Outcome == Succeeded {
			return nil
		}
		if reason == "" {
			if reason = r.pause(ctx, rep, err); reason == "" {
				last = err
				continue
			}
		}

		switch r.settle(ctx) {
		case Applied:
			return nil
		case Failed:
			r.foundFailed = true
		case NotFound:
			unapplied := Mark(cmp.Or(err, errNotFound), Transient)
			if reason = r.pause(ctx, r.report(unapplied), unapplied); reason == "" {
				last = err
				continue
			}
		}
		if stopped := ctx.Err(); stopped != nil && err != nil && !errors.Is(err, stopped) && reason == reasonFor(stopped) {
			rep = r.report(err)
			rep.Cause = fmt.Errorf("%w; before that: %w", stopped, err)
			return r.fail(rep, reason)
		}
		return r.fail(r.report(err), reason)
	}
}

// theChainsReason ends the runs, and leaves the reason to the report.
const theChainsReason Reason = "-"

// try runs the function once, if it may. It returns a reason if no retry may follow.
func (r *runner) try(ctx context.Context, fn func() error, last error) (Report, Reason, error) {
	if reason, err := r.admit(ctx); err != nil {
		if last != nil {
			err = Mark(fmt.Errorf("%w; before that: %w", err, last), OutcomeOf(err))
		}
		return r.report(err), reason, err
	}
	callsBefore, _ := r.record.LastCall()
	r.runs++
	err := errors.New("panicked")
	func() {
		defer func() {
			s := r.record.Summary()
			outcome := OutcomeOf(err)
			if lostContext(s, err) {
				outcome, r.reached = Unknown, true
			}
			r.record.Ended(safety.Outcome(outcome), tellsOfWrite(err, s.Key, s.Label))
		}()
		err = fn()
	}()
	if op := r.record.Op(); op.Unprotected() {
		_ = op.SaveTickets(context.WithoutCancel(ctx)) // the ticket has changed, and there is no run to stop
	}
	r.reached = r.reached || OutcomeOf(err) == Unknown && !looksUnsent(err)
	rep := r.report(err)
	if err == nil || rep.Outcome == Succeeded || r.gaveUp(err, callsBefore) {
		return rep, theChainsReason, err
	}
	return rep, "", err
}

func (r *runner) admit(ctx context.Context) (Reason, error) {
	firstSent, _ := r.record.Op().State().FirstSent() // zero if this run starts the key's age
	if err := r.record.Admit(r.attemptAt(time.Now()), r.policy.Timeout.Settle); err != nil {
		return ReasonUnsafe, fmt.Errorf("not run: %w", err)
	}
	reason, err := ReasonTicket, r.record.Op().SaveTickets(ctx)
	if err == nil {
		// The clock is read too, as a process that was frozen wakes before its timers.
		if deadline, ok := ctx.Deadline(); ctx.Err() == nil && ok && !time.Now().Before(deadline) {
			err = context.DeadlineExceeded
		}
		err = cmp.Or(ctx.Err(), err)
		reason = reasonFor(err)
	}
	if err == nil && !firstSent.IsZero() {
		// The key may have grown too old while the ticket was saved.
		if refusal := r.record.Refuses(r.attemptAt(time.Now())); refusal != nil {
			reason, err = ReasonUnsafe, fmt.Errorf("not run: %w", refusal)
		}
	}
	if err != nil {
		r.record.Ended(safety.Transient, false)
	}
	return reason, Mark(err, Transient)
}

// attemptAt describes a run to the state machine.
func (r *runner) attemptAt(when time.Time) safety.Attempt {
	return safety.Attempt{
		Protection: safety.Protection{Basis: r.policy.basis(), Store: r.policy.Key.Store}, Now: when,
		Takes: min(r.policy.Timeout.Attempt, r.policy.Timeout.Total), Retention: r.policy.Key.Retention,
	}.Settling(r.policy.Timeout.Settle)
}

// basis says how the policy protects a repeat of a function.
func (p *Policy) basis() safety.Basis {
	switch {
	case !p.Keyed:
		return safety.Nothing
	case p.Key.SuccessOnly:
		return safety.KeyOnSuccess
	}
	return safety.Key
}

func (r *runner) report(err error) Report {
	rep := reportOf(r.record.Summary(), err, false)
	rep.Attempts = max(rep.Attempts, r.runs)
	return rep
}

// gaveUp reports whether the chain, or a Do inside this one, has already had its
// attempts at the failure. An SDK may have replaced the error that says so.
func (r *runner) gaveUp(err error, callsBefore uint64) bool {
	if _, reported := errors.AsType[*Error](err); reported {
		return true
	}
	if s := r.record.Summary(); s.Recorded && !s.Found && s.Outcome != safety.Succeeded {
		return true
	}
	calls, last := r.record.LastCall()
	if calls == callsBefore || last == safety.Succeeded {
		return false
	}
	// A function may expect a 404 and go on to fail at something else.
	_, marked := errors.AsType[*markedError](err)
	return last != safety.Permanent || !marked
}

// pause waits for the next run, or returns why there is none.
func (r *runner) pause(ctx context.Context, rep Report, err error) Reason {
	wait, short := r.policy.Retry.Wait(r.runs, rep.RetryAfter)
	next := safety.Situation{
		Outcome: safety.Outcome(OutcomeOf(err)), Attempts: r.runs, Max: r.policy.Retry.MaxAttempts,
		Wait: wait, TimeLeft: r.timeLeft(ctx),
	}
	if next.Outcome == safety.Succeeded {
		next.Outcome = safety.Unknown // the report did not believe it
	}
	if op := r.record.Op(); op.NestedAtRisk() || op.State().Applied() && r.record.Summary().Recorded {
		next.Refusal = safety.Unprotected
	} else if refusal := r.record.Refuses(r.attemptAt(time.Now().Add(wait))); refusal != nil {
		next.Refusal, r.refusal = safety.Unprotected, refusal.Error()
	}
	switch step := safety.Next(next); {
	case step == safety.Hopeless:
		return ReasonPermanent
	case step == safety.NoAttempts:
		return ReasonAttempts
	case step != safety.Again && step != safety.NoTime:
		return ReasonUnsafe
	case r.shouldRetry != nil && !r.shouldRetry(err):
		return ReasonVetoed
	case ctx.Err() != nil:
		return reasonFor(ctx.Err())
	case !short:
		return ReasonRetryAfter
	case step == safety.NoTime:
		return ReasonDeadline
	}
	if r.onRetry != nil {
		r.onRetry(rep, wait)
	}
	return r.sleep(ctx, wait)
}

// sleep waits, and returns a reason if the time ran out or the caller cancelled.
func (r *runner) sleep(ctx context.Context, wait time.Duration) Reason {
	timer := time.NewTimer(wait)
	defer timer.Stop()
	select {
	case <-timer.C:
	case <-ctx.Done():
	}
	if ctx.Err() != nil {
		return reasonFor(ctx.Err())
	}
	if r.timeLeft(ctx) <= 0 {
		return ReasonDeadline
	}
	return ""
}

func (r *runner) timeLeft(ctx context.Context) time.Duration {
	left := r.policy.Timeout.Total - time.Since(r.start)
	if deadline, ok := ctx.Deadline(); ok {
		left = min(left, time.Until(deadline))
	}
	return left
}

func (r *runner) fail(rep Report, reason Reason) error {
	if reason != theChainsReason {
		rep.Reason = reason
	}
	if safety.Outcome(rep.Outcome).NotApplied() && !r.record.Conclude() {
		rep.Outcome = Unknown
	}
	op := r.record.Op()
	query := r.runs > 0 && r.policy.Keyed && !r.record.TookKey() && !op.Used() && !op.Resumed() && !op.NestedAtRisk()
	if inner, ok := errors.AsType[*Error](rep.Cause); ok && !inner.harmless {
		query = false // it may be a write's, made on another context
	}
	// Once Do has returned, nothing refuses a caller who takes that failure for the only one.
	doubted := op.State().InDoubt() || r.reached && !query && !r.record.Harmless
	if doubted && rep.Outcome == Unknown && op.EndsWithDo() {
		rep.Cause = afterDoubt(rep, r.record.Owns() && (r.record.Summary().Rejected || looksRejected(rep.Status)))
	}
	if reason == ReasonUnsafe && r.policy.Keyed { // without a key, the reason itself says enough
		rep.Cause = remark.Add(rep.Cause, rep.Status, r.refusal)
	}
	switch {
	case rep.Outcome == Unknown:
		rep.Cause = remark.Add(rep.Cause, rep.Status, r.heard.Remark())
	case rep.SettledBy == SettledByClose:
		rep.Cause = remark.Add(rep.Cause, rep.Status, closeRemarks[rep.Outcome])
	case r.foundFailed:
		rep.Cause = remark.Add(rep.Cause, rep.Status, "the lookup has since found that it failed")
	}
	return &Error{Report: rep, harmless: query}
}

// closeRemarks correct the function's last error, which is older than the close.
var closeRemarks = map[Outcome]string{
	Succeeded: "closing its key has since shown that it was applied, so do not repeat or undo it; there is no value to return",
	Permanent: "closing its key has since shown that it was not applied, and never will be",
}

func reasonFor(contextErr error) Reason {
	if errors.Is(contextErr, context.DeadlineExceeded) {
		return ReasonDeadline
	}
	return ReasonCanceled
}
