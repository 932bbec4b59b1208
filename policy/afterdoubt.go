package policy

import (
	"context"
	"errors"
	"net/http"
	"reflect"

	"github.com/saferetry/saferetry/internal/heldback"
)

// looksUnsent reports whether a caller would take err to mean that nothing was sent.
func looksUnsent(err error) bool { return heldback.FailedDial(err) != nil || heldback.In(err) }

// looksRejected reports whether a caller would take status to mean that nothing was applied.
func looksRejected(status int) bool {
	const clientClosed = 499
	return status/100 == 4 && status != http.StatusRequestTimeout && status != clientClosed
}

// afterDoubt returns the cause of a write in doubt, without what a caller would take to
// mean that nothing was applied. rejected says that the last answer was a rejection, and that
// no other Do is around this one. Inside another, the operation still guards a repeat.
func afterDoubt(rep Report, rejected bool) error {
	switch {
	case rejected && rep.Cause != nil:
		// The function's own error for it would have the caller write again, as after renewing a token.
		return rejectedAfterDoubt{rep.Cause}
	case looksUnsent(rep.Cause):
		return dialAfterDoubt{rep.Cause}
	}
	return rep.Cause
}

// rejectedAfterDoubt has the text of a run's error, and matches only an end of the context in it.
type rejectedAfterDoubt struct{ cause error }

func (e rejectedAfterDoubt) Error() string { return "the last run met: " + e.cause.Error() }

func (e rejectedAfterDoubt) Is(target error) bool {
	return (errors.Is(target, context.Canceled) || errors.Is(target, context.DeadlineExceeded)) && errors.Is(e.cause, target)
}

// dialAfterDoubt has the text of a run's error, and hides the failed dial or the limit's refusal in it.
type dialAfterDoubt struct{ cause error }

func (e dialAfterDoubt) Error() string { return "the last run met: " + e.cause.Error() }

// Is matches all that the cause matches, except for a limit's refusal and what lies inside the dial's error.
func (e dialAfterDoubt) Is(target error) bool {
	dial := heldback.FailedDial(e.cause)
	return errors.Is(e.cause, target) && !heldback.In(target) && (dial == nil || dial.Timeout() || !errors.Is(dial, target))
}

// As finds all that the cause holds, with the same exception.
func (e dialAfterDoubt) As(target any) bool {
	dial := heldback.FailedDial(e.cause)
	probe := reflect.New(reflect.TypeOf(target).Elem()).Interface()
	return (dial == nil || !errors.As(dial, probe)) && errors.As(e.cause, target)
}
