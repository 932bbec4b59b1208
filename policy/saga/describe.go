package saga

import (
	"errors"
	"fmt"
	"net/url"
	"path"
	"runtime"
	"strconv"
	"strings"
	"unicode"

	"github.com/saferetry/saferetry/policy"
)

// maxTextBytes bounds each error and note in a state.
const maxTextBytes = 1000

// describe returns the text to store for an error. It drops the query that
// net/http quotes, which may hold a secret, and the chain's own verdict, which
// covers one run where the saga's covers them all.
func describe(err error) string {
	text := err.Error()
	reported, isReport := errors.AsType[*policy.Error](err)
	if isReport {
		text = strings.Replace(text, reported.Error(), brief(reported.Report), 1)
	}
	if call, ok := errors.AsType[*url.Error](err); ok {
		bare := withoutSecrets(call.URL)
		text = strings.ReplaceAll(text, strconv.Quote(call.URL), strconv.Quote(bare))
	}
	return clip(text)
}

func brief(rep policy.Report) string {
	if rep.Cause == nil {
		return fmt.Sprintf("status %d", rep.Status)
	}
	return describe(rep.Cause)
}

func withoutSecrets(address string) string {
	u, err := url.Parse(address)
	if err != nil {
		return "a malformed URL"
	}
	return (&url.URL{Scheme: u.Scheme, Host: u.Host, Path: u.Path}).String()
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
	return &panicError{fmt.Sprintf("panic at %s:%d: %v", path.Base(frame.File), frame.Line, value)}
}
