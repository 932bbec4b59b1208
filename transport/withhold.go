package transport

import (
	"bytes"
	"errors"
	"io"
	"net"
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
	return r.looksUnapplied() || r.retryFailedToDial() || r.heldBack()
}

// looksUnapplied reports whether the result, taken by itself, would read as "not applied".
func (r *result) looksUnapplied() bool {
	return r.Outcome == policy.Transient || r.Outcome == policy.Permanent || r.KeyTaken && r.statusMeant()/100 == 4
}

// heldBack reports whether one of our own limits kept the retry from leaving.
func (r *result) heldBack() bool {
	return r.resp == nil && heldback.In(r.err)
}

// retryFailedToDial reports whether the error holds the failed dial of a token's fetch
// or of a limiter, which kept the retry from leaving.
func (r *result) retryFailedToDial() bool {
	network, ok := errors.AsType[*net.OpError](r.err)
	return ok && r.resp == nil && (network.Op == "dial" || network.Op == "proxyconnect") && (r.Stop == policy.ReasonToken || r.Stop == policy.ReasonRateLimit)
}

// withhold returns an error in place of such a result.
func (r *receipt) withhold() error {
	failed := &policy.Error{Report: r.report()}
	if resp := r.result.resp; resp != nil {
		body, _ := peek.Ahead(resp, time.Second).Start()
		_ = resp.Body.Close()
		resp.Body, resp.Request = io.NopCloser(bytes.NewReader(body)), &r.request
		failed.Response = resp
	} else if _, network := errors.AsType[*net.OpError](r.result.err); network || r.result.heldBack() {
		failed.Report.Cause = r.result.explained(lastOfSeveral{r.result.err})
	}
	return failed
}

// lastOfSeveral has the text of a network error or a refusal, and hides its type.
type lastOfSeveral struct{ cause error }

func (e lastOfSeveral) Error() string { return "the last attempt met: " + e.cause.Error() }

// Is matches all that the cause matches, except for a refusal and what lies inside the network's error.
func (e lastOfSeveral) Is(target error) bool {
	network, isNetwork := errors.AsType[*net.OpError](e.cause)
	return errors.Is(e.cause, target) && !heldback.In(target) &&
		(!isNetwork || network.Timeout() || !errors.Is(network, target))
}
