package transport

import (
	"errors"
	"io"
	"sync/atomic"

	"github.com/saferetry/saferetry/transport/internal/sendproof"
)

// A write goes to net/http without GetBody, with which it would resend the write
// by itself, and hide why an HTTP/2 stream ended. But a base that signs requests
// needs GetBody to hash the body. So a base that is not net/http gets one that
// serves only that purpose, until it has shown that it has no use for it.

// getBodyUse is what a host's base has done with the GetBody of a write.
type getBodyUse struct{ used, ignored atomic.Bool }

var errGetBodyTooLate = errors.New("a base may call a write's GetBody only once, before it reads or sends the body, " +
	"since a second send could apply the write twice; use transport.WithAttemptLayers")

// guardGetBody returns the GetBody for a write that goes to the base.
func (a *attempt) guardGetBody() func() (io.ReadCloser, error) {
	x := a.x
	use, getBody := &x.host.getBody, x.req.GetBody
	if a.below == netHTTP || getBody == nil || x.body.Empty() || use.ignored.Load() && !use.used.Load() {
		return nil
	}
	var called atomic.Bool
	return func() (io.ReadCloser, error) {
		if a.witness().ForbidsResend() {
			return nil, sendproof.ErrResendStopped
		}
		if called.Swap(true) || a.witness().Link().Wrote || !x.body.Unread(a.sent) {
			return nil, errGetBodyTooLate
		}
		use.used.Store(true)
		if x.body.CanCopy() {
			return x.body.Copy(), nil
		}
		return getBody()
	}
}

// Traced takes GetBody away as net/http begins on the request, which works
// unless the base has made a copy of it. A base that signs keeps it, as it may
// first fetch a token with the same context.
func (a *attempt) Traced() {
	if a.link.send != nil && !a.x.call.read && a.req.GetBody != nil && !a.x.host.getBody.used.Load() {
		a.req.GetBody = nil
	}
}

// noteGetBodyUse follows a write's response.
func (a *attempt) noteGetBodyUse() {
	if use := &a.x.host.getBody; !a.x.call.read && a.x.req.GetBody != nil && !a.x.body.Empty() && !use.ignored.Load() {
		use.ignored.Store(true)
	}
}
