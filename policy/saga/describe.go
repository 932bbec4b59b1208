package saga

import (
	"errors"
	"fmt"
	"path"
	"runtime"
	"strings"
	"unicode"

	"github.com/saferetry/saferetry/internal/redact"
	"github.com/saferetry/saferetry/policy"
)

// maxTextBytes bounds each error and note in a state.
const maxTextBytes = 1000

// describe returns the text to store for an error. It drops each URL's query and
// user, which may hold a secret, and the chain's own verdict, which covers one
// run where the saga's covers them all.
func describe(err error) string {
	text := err.Error()
	if reported, ok := errors.AsType[*policy.Error](err); ok {
		text = strings.Replace(text, reported.Error(), brief(reported.Report), 1)
	}
	return clip(redact.Text(text))
}

func brief(rep policy.Report) string {
	if rep.Cause == nil {
		return fmt.Sprintf("status %d", rep.Status)
	}
	return describe(rep.Cause)
}

// clip makes one bounded line of text that may quote a downstream.
func clip(text string) string {
	if len(text) > maxTextBytes {
		text = text[:maxTextBytes] + "..."
	}
	return strings.Map(func(r rune) rune {
		if unicode.IsControl(r) {
			return ' '
		}
		return r
	}, strings.ToValidUTF8(text, "?"))
}

// panicError does not unwrap, as a mark on the value says nothing of how far
// the function had got.
type panicError struct {
	text string
}

func (e *panicError) Error() string { return e.text }

// newPanicError must be called by the deferred function that recovered.
func newPanicError(value any) *panicError {
	if err, ok := value.(error); ok {
		value = describe(err)
	}
	var callers [16]uintptr
	frames := runtime.CallersFrames(callers[:runtime.Callers(3, callers[:])])
	frame, more := frames.Next()
	for more && (strings.HasPrefix(frame.Function, "runtime.") || strings.HasPrefix(frame.Function, "internal/runtime/")) {
		frame, more = frames.Next()
	}
	return &panicError{redact.Text(fmt.Sprintf("panic at %s:%d: %v", path.Base(frame.File), frame.Line, value))}
}
