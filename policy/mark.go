package policy

import (
	"errors"
	"slices"
	"time"
)

// Mark returns err with an outcome attached, for [OutcomeOf] and [Do] to read.
// Mark an error [Transient] or [Permanent] only if nothing was applied. The
// text and the chain of err are kept, and nil stays nil.
func Mark(err error, outcome Outcome) error {
	if err == nil {
		return nil
	}
	if outcome > Permanent {
		outcome = Unknown
	}
	return &markedError{error: err, outcome: outcome}
}

type markedError struct {
	error
	outcome Outcome
}

func (e *markedError) Unwrap() error { return e.error }

// errMarkedNotApplied matches an error that holds a Transient or Permanent mark at any depth.
var errMarkedNotApplied = errors.New("marked as not applied")

func (e *markedError) Is(target error) bool {
	return target == errMarkedNotApplied && notApplied(e.outcome)
}

// OutcomeOf returns what err says of its operation: [Succeeded] for nil, the
// outermost [Mark] or [*Error] if there is one, and otherwise [Unknown]. Joined
// errors are [Unknown] unless each of them is marked and they agree on whether
// it was applied.
func OutcomeOf(err error) Outcome {
	switch e := err.(type) { //nolint:errorlint // walks the chain itself, as errors.As stops at a join's first match
	case nil:
		return Succeeded
	case *markedError:
		return e.outcome
	case *Error:
		return e.Report.Outcome
	case interface{ Unwrap() error }:
		if inner := e.Unwrap(); inner != nil {
			return OutcomeOf(inner)
		}
	case interface{ Unwrap() []error }:
		return outcomeOfAll(e.Unwrap())
	}
	return Unknown
}

// tellsOfWrite reports whether err says that a write may have been applied: by a
// mark, or by the report of another write than the one with that key and request.
func tellsOfWrite(err error, key, request string) bool {
	switch e := err.(type) { //nolint:errorlint // as in OutcomeOf
	case *markedError:
		return !notApplied(e.outcome)
	case *Error:
		if rep := e.Report; rep.Request != "" && (rep.Key != key || rep.Request != request) {
			return !notApplied(rep.Outcome)
		}
		return tellsOfWrite(e.Report.Cause, key, request)
	case dialAfterDoubt:
		return tellsOfWrite(e.cause, key, request)
	case interface{ Unwrap() error }:
		return tellsOfWrite(e.Unwrap(), key, request)
	case interface{ Unwrap() []error }:
		return slices.ContainsFunc(e.Unwrap(), func(err error) bool { return tellsOfWrite(err, key, request) })
	}
	return false
}

func outcomeOfAll(errs []error) Outcome {
	var seen [Permanent + 1]bool
	for _, err := range errs {
		if err != nil {
			seen[min(OutcomeOf(err), Permanent)] = true
		}
	}
	failed := seen[Transient] || seen[Permanent]
	switch {
	case seen[Unknown] || seen[Succeeded] == failed:
		return Unknown
	case seen[Succeeded]:
		return Succeeded
	case seen[Permanent]:
		return Permanent
	}
	return Transient
}

// RetryAfter returns err with a delay that [Do] waits at least before it runs
// the function again. The outcome of err is kept, and nil stays nil.
func RetryAfter(err error, delay time.Duration) error {
	if err == nil {
		return nil
	}
	return &delayedError{error: err, delay: max(delay, 0)}
}

type delayedError struct {
	error
	delay time.Duration
}

func (e *delayedError) Unwrap() error { return e.error }

func delayOf(err error) time.Duration {
	if delayed, ok := errors.AsType[*delayedError](err); ok {
		return delayed.delay
	}
	if reported, ok := errors.AsType[*Error](err); ok {
		return reported.Report.RetryAfter
	}
	return 0
}
