// Package heldback has the errors by which our own limits keep an attempt from leaving.
// A caller takes each of them to mean that nothing was sent.
package heldback

import (
	"errors"
	"slices"

	"github.com/saferetry/saferetry/internal/trip"
)

// Package transport exports and documents these.
var (
	ErrRateLimited  = errors.New("held back by the rate limit")
	ErrBulkheadFull = errors.New("too many attempts in flight")
)

var all = []error{trip.ErrOpen, ErrRateLimited, ErrBulkheadFull}

// In reports whether err matches one of them, or an open breaker.
func In(err error) bool {
	return slices.ContainsFunc(all, func(refusal error) bool { return errors.Is(err, refusal) })
}
