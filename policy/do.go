package policy

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/saferetry/saferetry/internal/operation"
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

// Do runs fn as an operation, that of ctx or a new one, and retries it with the
// attempts, backoff and total time of p. The function reads its key with [KeyOf].
//
// Do repeats a [Transient] failure, and an [Unknown] one only if p is [Keyed] or
// [Idempotent]; an error without a [Mark] is Unknown. It never runs fn again
// after its write succeeded, nor after the chain gave up on that failure, so
// attempts do not multiply. It begins no run or wait past the total time, but
// never cancels the context of fn, so a stream that fn returns stays readable.
//
// Do returns the last value of fn. Its error is an [*Error] that wraps the last
// error of fn. If fn returns nil although its write failed, Do still fails.
func Do[T any](ctx context.Context, p Policy, fn func(context.Context) (T, error), options ...DoOption) (T, error) {
	var value T
	op := operation.From(ctx)
	if op == nil {
		ctx, op = operation.Begin(ctx, "", false)
	}
	r := runner{policy: p.WithDefaults(), operation: Operation{op: op}, record: op.Runs(), start: time.Now()}
	for _, option := range options {
		if option == nil {
			return value, r.fail(r.operation.Report(Mark(errors.New("an option is nil"), Permanent)), ReasonPermanent)
		}
		option(&r)
	}
	if reason, err := r.mayStart(ctx); err != nil {
		return value, r.fail(r.operation.Report(err), reason)
	}

	for {
		callsBefore, _ := op.LastCall()
		rep, err := r.run(func() (err error) {
			value, err = fn(ctx)
			return err
		})
		if err == nil && rep.Outcome == Succeeded {
			return value, nil
		}
		if reason, stop := r.mustStop(rep, err, callsBefore); stop {
			return value, r.fail(rep, reason)
		}
		if reason := r.wait(ctx, rep); reason != "" {
			if ctx.Err() != nil && !errors.Is(err, ctx.Err()) {
				rep.Cause = fmt.Errorf("%w; before that: %w", ctx.Err(), err)
			}
			return value, r.fail(rep, reason)
		}
	}
}

// runner holds one use of Do.
type runner struct {
	policy      Policy
	operation   Operation
	record      operation.Runs
	start       time.Time
	runs        int
	shouldRetry func(error) bool
	onRetry     func(Report, time.Duration)
}

func (r *runner) mayStart(ctx context.Context) (Reason, error) {
	if err := r.policy.Validate(); err != nil {
		return ReasonPermanent, Mark(fmt.Errorf("policy: %w", err), Permanent)
	}
	if err := ctx.Err(); err != nil {
		return reasonFor(err), Mark(err, Transient)
	}
	op := r.operation.op
	if op.RanNestedWrite() {
		return ReasonUnsafe, errors.New("not run: an earlier run made the write of a nested operation, which may have been applied")
	}
	if op.InDoubt() && !r.policy.Keyed {
		return ReasonUnsafe, errors.New("not run: the operation may have been applied, and the policy is not Keyed")
	}
	if op.InDoubt() && op.Key() == "" {
		return ReasonUnsafe, errors.New("not run: the operation may have been applied, and its key is not known")
	}
	return "", nil
}

func (r *runner) run(fn func() error) (Report, error) {
	r.runs++
	err := errors.New("panicked")
	func() {
		defer func() { r.record.Ended(operation.Outcome(OutcomeOf(err))) }()
		err = fn()
	}()
	rep := r.operation.Report(err)
	rep.Attempts = max(rep.Attempts, r.runs)
	return rep, err
}

func (r *runner) mustStop(rep Report, err error, callsBefore uint64) (Reason, bool) {
	op := r.operation.op
	switch {
	case rep.Outcome == Succeeded:
		return "", true
	case err == nil || r.gaveUp(err, callsBefore):
		return "", true
	case OutcomeOf(err) == Permanent:
		return ReasonPermanent, true
	case op.NestedAtRisk() || op.Applied(), rep.Outcome == Unknown && !r.policy.Keyed:
		return ReasonUnsafe, true
	case r.runs >= r.policy.Retry.MaxAttempts:
		return ReasonAttempts, true
	case r.shouldRetry != nil && !r.shouldRetry(err):
		return ReasonVetoed, true
	}
	return "", false
}

// gaveUp reports whether the chain, or a Do inside this one, has already had its
// attempts at the failure. An SDK may have replaced the error that says so.
func (r *runner) gaveUp(err error, callsBefore uint64) bool {
	if _, reported := errors.AsType[*Error](err); reported {
		return true
	}
	op := r.operation.op
	if s := op.Summary(); s.Wrote && s.Outcome != operation.Succeeded {
		return true
	}
	calls, last := op.LastCall()
	if calls == callsBefore || last == operation.Succeeded {
		return false
	}
	// A function may expect a 404 and go on to fail at something else.
	_, marked := errors.AsType[*markedError](err)
	return last != operation.Permanent || !marked
}

func (r *runner) wait(ctx context.Context, rep Report) Reason {
	wait, ok := r.policy.Retry.Wait(r.runs, rep.RetryAfter)
	switch {
	case ctx.Err() != nil:
		return reasonFor(ctx.Err())
	case !ok:
		return ReasonRetryAfter
	case wait >= r.timeLeft(ctx):
		return ReasonDeadline
	}
	if r.onRetry != nil {
		r.onRetry(rep, wait)
	}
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
	rep.Reason = cmp.Or(reason, rep.Reason)
	return &Error{Report: rep}
}

func reasonFor(contextErr error) Reason {
	if errors.Is(contextErr, context.DeadlineExceeded) {
		return ReasonDeadline
	}
	return ReasonCanceled
}
