// Package heldback knows the errors that a caller takes to mean that nothing was sent:
// the refusals of our own limits, and a failed dial.
package heldback

import (
	"errors"
	"net"
	"slices"

	"github.com/saferetry/saferetry/internal/trip"
)

// Package transport exports and documents these.
var (
	ErrRateLimited  = errors.New("held back by the rate limit")
	ErrBulkheadFull = errors.New("too many attempts in flight")
)

var all = []error{trip.ErrOpen, ErrRateLimited, ErrBulkheadFull}

// In reports whether err is a refusal by the rate limit, the bulkhead or the breaker.
func In(err error) bool {
	return slices.ContainsFunc(all, func(refusal error) bool { return errors.Is(err, refusal) })
}

// FailedDial returns the failed dial in err, to a server or to a proxy, or nil.
func FailedDial(err error) *net.OpError {
	if network, ok := errors.AsType[*net.OpError](err); ok && (network.Op == "dial" || network.Op == "proxyconnect") {
		return network
	}
	return nil
}
