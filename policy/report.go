package policy

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/saferetry/saferetry/idempotencykey"
	"github.com/saferetry/saferetry/internal/operation"
	"github.com/saferetry/saferetry/internal/redact"
	"github.com/saferetry/saferetry/internal/remark"
)

// Report says what became of an operation.
type Report struct {
	Outcome  Outcome
	Key      string // the idempotency key, without quotes; "" if there was none
	Attempts int    // attempts handed to the base, or runs of a function
	Request  string // such as "POST api.example.com/v1/charges"; never the query

	// The last attempt ended with a Status, or else with the error in Cause. Both are
	// set if there is more to say of a status, such as that a lookup failed.
	Status int
	Cause  error

	// RetryAfter is the delay that the downstream last asked for.
	RetryAfter time.Duration

	// Reason says why no further attempt was made. It is "" after a success.
	Reason Reason

	// Replayed says that the last answer came from the key's record, so an earlier
	// request with this key, perhaps by another process, did the work.
	Replayed bool
	// SettledBy says what settled the doubt. It is "" if there was never any, or
	// if the outcome is still Unknown.
	SettledBy Settlement

	// Fallback says that a read failed, and its response is the fallback's. Status
	// is then that response's, and the other fields describe the failure.
	Fallback bool
}

// Reason says why a failure was not retried. There are few of them, so a reason
// can label a metric; later releases may add more.
type Reason string

// The reasons.
const (
	ReasonPermanent  Reason = "a repeat would not help"
	ReasonUnsafe     Reason = "a repeat could apply it twice"
	ReasonOperation  Reason = "its operation refused it"
	ReasonRedirect   Reason = "it was redirected"
	ReasonAttempts   Reason = "no attempts left"
	ReasonDeadline   Reason = "no time left"
	ReasonBudget     Reason = "no retry budget left"
	ReasonRetryAfter Reason = "asked to wait too long"
	ReasonBody       Reason = "the body cannot be sent again"
	ReasonCanceled   Reason = "cancelled by the caller"
	ReasonVetoed     Reason = "vetoed by the caller"
	ReasonAdvice     Reason = "the downstream advises against a repeat"
	ReasonBreaker    Reason = "the breaker is open"
	ReasonRateLimit  Reason = "held back by the rate limit"
	ReasonBulkhead   Reason = "the bulkhead is full"
	ReasonKeyReused  Reason = "the key belongs to another request"
	ReasonToken      Reason = "it has no valid access token"
	ReasonPending    Reason = "the RPC's status has not been read"
	ReasonTicket     Reason = "its ticket could not be saved"
	ReasonAccepted   Reason = "its job has not been seen to end"
)

// Decision says what to do now that retries are over: [Continue], [Compensate]
// or [Halt].
func (r Report) Decision() Decision {
	return Decide(Situation{Outcome: r.Outcome})
}

// Err returns nil if the operation succeeded, and otherwise an [*Error].
func (r Report) Err() error {
	if r.Outcome == Succeeded {
		return nil
	}
	return &Error{Report: r}
}

// Error carries a report and unwraps to its cause. Its outcome is [Succeeded]
// if the write was applied and something failed afterwards.
type Error struct {
	Report Report

	// Response is the last answer to a call without an operation, if by itself it
	// would read as "not applied" although the outcome is Unknown. After a job has
	// failed, it is the answer that said so. Its body is in memory, up to 64 KiB, and
	// need not be closed. Otherwise Response is nil.
	Response *http.Response

	harmless bool // the work is a function that was said to be harmless to repeat
}

// causeText leaves out the verdict and the advice of an earlier report that a close has overtaken.
func (r Report) causeText() string {
	earlier, ok := errors.AsType[*Error](r.Cause)
	if !ok || r.SettledBy != SettledByClose {
		return r.Cause.Error()
	}
	met := fmt.Sprintf("status %d", earlier.Report.Status)
	if earlier.Report.Cause != nil {
		met = earlier.Report.Cause.Error()
	}
	return strings.Replace(r.Cause.Error(), earlier.Error(), met, 1)
}

// Error says what happened, and what to do next.
func (e *Error) Error() string {
	r := e.Report
	if inner, ok := errors.AsType[*Error](r.Cause); ok && inner.Report.Outcome == r.Outcome && inner.Report.Request == r.Request {
		return redact.Text(r.Cause.Error()) + r.remark() // it tells the story already
	}
	var text strings.Builder
	if r.Request != "" {
		text.WriteString(r.Request + ": ")
	}
	switch r.Outcome {
	case Succeeded:
		text.WriteString("succeeded, but then failed")
	case Transient, Permanent:
		fmt.Fprintf(&text, "not applied (%s)", r.Outcome)
	default:
		text.WriteString("outcome unknown")
	}
	if r.Attempts == 1 {
		text.WriteString(" after 1 attempt")
	} else if r.Attempts > 1 {
		fmt.Fprintf(&text, " after %d attempts", r.Attempts)
	}
	if idempotencykey.Check(r.Key) == nil && !e.harmless {
		fmt.Fprintf(&text, " (key %s)", r.Key)
	}

	if r.Cause != nil {
		text.WriteString(": " + redact.Text(r.causeText()))
	} else if r.Status != 0 {
		fmt.Fprintf(&text, ": status %d", r.Status)
	}
	if r.Reason != "" && r.Reason != ReasonPermanent {
		text.WriteString("; not retried: " + string(r.Reason))
	}
	text.WriteString(r.remark() + r.aboutStatus())
	if r.RetryAfter > 0 {
		fmt.Fprintf(&text, "; come back in %v", r.RetryAfter.Round(time.Millisecond))
	}
	if r.Decision() == Halt && e.harmless {
		text.WriteString("; it is harmless to run it again")
	} else if r.Decision() == Halt {
		text.WriteString("; look the operation up before undoing it")
	}
	return text.String()
}

// remark returns the details that the reason cannot hold, in brackets, or "".
func (r Report) remark() string {
	if text := remark.Of(r.Cause); text != "" {
		return " (" + text + ")"
	}
	return ""
}

// neverFinal are the rejections that may come without a look at the key, or speak of the key itself.
var neverFinal = []int{http.StatusUnauthorized, http.StatusForbidden, http.StatusProxyAuthRequired, http.StatusConflict, http.StatusGone}

// aboutStatus explains a rejection that does not mean what it seems to, or is "".
func (r Report) aboutStatus() string {
	const doubt = "; an earlier attempt or process may have applied it, and this rejection "
	switch {
	case r.Outcome == Permanent && r.Status == http.StatusGone && r.SettledBy == SettledByClose && !r.Replayed:
		return "; the key was closed; send it again under a new key"
	case r.Outcome != Unknown || r.Reason != ReasonPermanent || r.Status/100 != 4 || errors.Is(r.Cause, operation.ErrRefused):
		return ""
	case r.Key == "", slices.Contains(neverFinal, r.Status):
		return doubt + "says nothing of that"
	}
	return fmt.Sprintf("%sis not marked as the key's record; if a %d always means that the key was never applied, list it in Answers.Final", doubt, r.Status)
}

// Unwrap returns the report's cause.
func (e *Error) Unwrap() error { return e.Report.Cause }

// Temporary gives the cause's answer to [net/url.Error], and makes e a [net.Error].
// It does not say that a repeat is safe; only the report does.
func (e *Error) Temporary() bool {
	cause, ok := errors.AsType[net.Error](e.Report.Cause)
	return ok && cause.Temporary() //nolint:staticcheck // callers of net/http still ask
}

// Timeout reports whether time ran out. [net/url.Error] asks it.
func (e *Error) Timeout() bool {
	if errors.Is(e.Report.Cause, context.DeadlineExceeded) {
		return true
	}
	cause, ok := errors.AsType[net.Error](e.Report.Cause)
	return ok && cause.Timeout()
}
