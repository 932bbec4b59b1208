package transport

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"os"
	"slices"
	"time"

	"github.com/saferetry/saferetry/internal/heldback"
	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport/internal/peek"
)

// Code that wraps a client often resends after what looks like a clean failure: a
// 401, or a refused connection. Over plain net/http that is safe. Here the failure
// may be only the last of several attempts, and a new call gets a new key. So a
// bare call that ends Unknown must not look like a clean failure. An operation
// refuses such a repeat itself, so its calls need none of this.

// hidesDoubt reports whether the call's last result would read as "not applied",
// although the write may have been.
func (c *call) hidesDoubt(r *result) bool {
	op := c.op
	if c.followsWrite() && c.before.attempts > 1 {
		op = c.before.followed().call.op
	}
	// The caller of a Do with no operation around it is as unguarded, and sees only errors.
	if op == nil || op.Declared() && (!op.EndsWithDo() || r.resp != nil) || c.receipt.outcome != policy.Unknown || r.status()/100 == 3 {
		return false
	}
	for hop := c.before; hop != nil; hop = hop.call.before {
		r.follow(hop.result)
	}
	return r.looksUnapplied() || r.looksUnsent()
}

// follow notes that r is of a later attempt than earlier, in the same call or after a redirect.
func (r *result) follow(earlier *result) {
	inDoubt := earlier.Outcome == policy.Unknown
	r.followsDoubt = r.followsDoubt || earlier.followsDoubt || inDoubt && !earlier.failedToDial()
	r.followsSend = r.followsSend || earlier.followsSend || inDoubt && earlier.seenToLeave()
}

// followCall takes over the doubt behind what a layer has returned, if that is the result of
// a separate call. Under the layer's own operation, that call has hidden nothing.
func (r *result) followCall(resp *http.Response, err error) {
	if other := receiptOf(resp); other != nil && other.ofWrite {
		r.followsDoubt = other.result.followsDoubt
	} else if failed := errorOfACall(err); failed != nil && failed.Report.Outcome == policy.Unknown {
		retried := failed.Report.Attempts > 1 || failed.Report.Reason == policy.ReasonToken
		r.followsDoubt, r.followsSend = retried, retried
	}
}

// followCopies takes over the doubt of a layer's copies of the write, since the layer may have
// returned the clean failure of another. An answer stands if a copy may be another request,
// such as one to a mirror. err is what the layer has returned.
func (r *result) followCopies(below *heard, err error) {
	if !below.besideDoubt || r.resp != nil && !below.alike {
		return
	}
	r.followsDoubt = true
	returned := receiptOf(r.resp)
	if r.from != nil && (returned != nil && returned.result.looksUnapplied() || below.mayStandForCleanFailure(err)) {
		r.from.marks.add(overruled)
	}
}

// mayStandForCleanFailure reports whether a layer may have made err of one copy's clean failure,
// and returned it in place of the last copy's error.
func (h *heard) mayStandForCleanFailure(err error) bool {
	return h.unapplied && err != nil && h.delivered != nil && errorOfACall(err) != errorOfACall(h.delivered)
}

// noteOverruled remembers how the result read, before another request makes it Unknown.
func (r *result) noteOverruled() {
	if r.from != nil && r.looksUnapplied() {
		r.from.marks.add(overruled)
	}
}

// looksUnapplied reports whether the result, taken by itself, would read as "not applied".
// One that was overruled counts only after an attempt in doubt, since a plain client would
// have returned a first answer too.
func (r *result) looksUnapplied() bool {
	return r.Outcome == policy.Transient || r.Outcome == policy.Permanent || r.KeyTaken && r.statusMeant()/100 == 4 ||
		r.followsDoubt && r.from != nil && r.from.marks.has(overruled)
}

// looksUnsent reports whether the error says that a retry never left, although an attempt
// before it may have. So does the error of a layer or a base that stops the retry, as when
// it gets no token.
func (r *result) looksUnsent() bool {
	return r.resp == nil && (heldback.In(r.err) || r.Stop == policy.ReasonToken || r.Stop == policy.ReasonRateLimit ||
		r.followsDoubt && r.failedToDial() || r.followsSend && !r.seenToLeave())
}

// seenToLeave reports whether the attempt got an answer, or the trace shows that it was written.
func (r *result) seenToLeave() bool {
	a := r.from
	return a != nil && (a.result.resp != nil || !a.tentative && a.witness().Link().Wrote)
}

func (r *result) failedToDial() bool { return heldback.FailedDial(r.err) != nil }

// withhold returns an error in place of such a result.
func (r *receipt) withhold() error {
	failed := &policy.Error{Report: r.report()}
	if resp := r.result.resp; resp != nil {
		body, _ := peek.Ahead(resp, time.Second).Start()
		_ = resp.Body.Close()
		resp.Body, resp.Request = io.NopCloser(bytes.NewReader(body)), &r.request
		failed.Response = resp
	} else if r.result.err != nil {
		failed.Report.Cause = r.result.explained(lastOfSeveral{r.result.err})
	}
	return failed
}

// lastOfSeveral has the text of the last attempt's error, and hides which error it is.
type lastOfSeveral struct{ cause error }

func (e lastOfSeveral) Error() string { return "the last attempt met: " + e.cause.Error() }

// Is matches only a cancellation, a timeout or the operation's refusal in the cause.
func (e lastOfSeveral) Is(target error) bool {
	shown := []error{context.Canceled, context.DeadlineExceeded, os.ErrDeadlineExceeded, ErrOperation}
	return slices.Contains(shown, target) && errors.Is(e.cause, target)
}

// Timeout keeps the cause's answer, as that of a handshake which took too long.
func (e lastOfSeveral) Timeout() bool {
	cause, ok := errors.AsType[net.Error](e.cause)
	return ok && cause.Timeout()
}

// Temporary makes e a [net.Error].
func (e lastOfSeveral) Temporary() bool { return e.Timeout() }
