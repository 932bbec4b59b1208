// Package remark attaches an explanation to the cause in a report. A report's
// reason is one of a few fixed values, so it cannot hold the details.
package remark

import (
	"fmt"
	"strings"
	"time"

	"github.com/saferetry/saferetry/internal/operation"
	"github.com/saferetry/saferetry/internal/redact"
	"github.com/saferetry/saferetry/internal/safety"
)

// remarked has the text of its cause, and matches all that the cause matches.
type remarked struct {
	cause  error // nil if the last attempt got a response
	status int
	text   string
}

func (e *remarked) Unwrap() error { return e.cause }

func (e *remarked) Error() string {
	if e.cause == nil {
		return fmt.Sprintf("status %d", e.status)
	}
	return e.cause.Error()
}

// Add returns cause with a remark, or as it is if text is "". status stands for a
// cause that is nil.
func Add(cause error, status int, text string) error {
	if text == "" || cause == nil && status == 0 {
		return cause
	}
	if earlier, ok := cause.(*remarked); ok { //nolint:errorlint // see Of
		return &remarked{cause: earlier.cause, status: earlier.status, text: Join(earlier.text, text)}
	}
	return &remarked{cause: cause, status: status, text: text}
}

// Of returns the remark on cause, or "".
func Of(cause error) string {
	if e, ok := cause.(*remarked); ok { //nolint:errorlint // a remark further in speaks of another call
		return e.text
	}
	return ""
}

// Join returns two remarks as one. Stacked chains may each make the same remark.
func Join(first, second string) string {
	switch {
	case first == "":
		return second
	case strings.Contains(first, second):
		return first
	}
	return first + "; " + second
}

// Lookup is how the questions of a lookup ended, when none settled the write.
type Lookup struct {
	Settle time.Duration // the policy's Timeout.Settle

	asked   bool
	finding safety.Finding
	err     error
	flaw    operation.Flaw
	tooLong bool
}

// Heard notes the reply to a question.
func (l *Lookup) Heard(finding safety.Finding, err error) {
	l.asked, l.finding, l.err, l.flaw = true, finding, err, operation.NoFlaw
}

// Flawed notes why that reply proves nothing.
func (l *Lookup) Flawed(flaw operation.Flaw) { l.flaw = flaw }

// Waits notes how long it is until a request can no longer be on its way.
func (l *Lookup) Waits(wait, timeLeft time.Duration) { l.tooLong = wait > 0 && wait >= timeLeft }

// Remark says why the lookup has not settled the write.
func (l *Lookup) Remark() string {
	found := "the lookup found that it failed"
	switch {
	case !l.asked:
		return ""
	case l.err != nil:
		return "the lookup failed: " + redact.Text(l.err.Error())
	case l.flaw != operation.NoFlaw:
		return "the lookup is not believed, because " + string(l.flaw)
	case l.finding == safety.NotFound:
		found = "the lookup found no trace of it"
	case l.finding != safety.Failed:
		return "the lookup did not settle it"
	}
	switch {
	case l.Settle == 0:
		return found + ", which is not believed without Timeout.Settle"
	case l.tooLong:
		return fmt.Sprintf("%s, but Timeout.Settle (%v) is longer than the time left", found, l.Settle)
	}
	return found + ", but the write may still be on its way"
}
