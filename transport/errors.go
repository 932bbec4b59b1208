package transport

import (
	"github.com/saferetry/saferetry/internal/heldback"
	"github.com/saferetry/saferetry/internal/operation"
)

// These are the local refusals, for [errors.Is]; the breaker's is
// [github.com/saferetry/saferetry/circuit.ErrOpen]. Each says that one
// attempt was not sent. Only the report says whether an earlier one was. So that
// nobody sends it again, a write without an operation that may have been applied
// matches none of the limits' errors, and its report's Reason names the limit.
var (
	// ErrRateLimited means that the wait for the rate limit, or for the time
	// that the downstream named, would have outlasted the call.
	ErrRateLimited = heldback.ErrRateLimited

	// ErrBulkheadFull means that too many attempts were in flight.
	ErrBulkheadFull = heldback.ErrBulkheadFull

	// ErrOperation means that the request's operation refused it, as a different
	// write, a different key or an unsafe repeat. Its text says what to do.
	ErrOperation = operation.ErrRefused
)
