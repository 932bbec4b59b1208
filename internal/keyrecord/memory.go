package keyrecord

import (
	"errors"
	"math"
	"net/http"
	"strconv"
	"time"
)

// MemoryHeader comes with [Closed], a 202, and a [Stored] answer that may be a rejection.
// It says how far back the server's records reach: see [FormatMemory].
const MemoryHeader = "Idempotent-Memory"

// FormatMemory returns the value of [MemoryHeader], in whole milliseconds, rounded down.
func FormatMemory(reach time.Duration) string {
	return strconv.FormatInt(max(reach, 0).Milliseconds(), 10)
}

// Remembers reports whether the server's records reach back to the key's first use. age
// is the key's age now that the response has arrived.
//
// The age in a close is out of date by the time that the close spent on its way,
// during which the server may have lost its records. Only the client can measure
// that. A server that sends no [MemoryHeader] has left a margin of its own.
func Remembers(h http.Header, age time.Duration) bool {
	values := h[MemoryHeader]
	if len(values) == 0 {
		return true
	}
	reach, ok := ParseMillis(values)
	return ok && age < reach
}

// ParseMillis reads the values of [CloseHeader] or [MemoryHeader], which must be one
// run of digits. A number too large for a duration is read as the longest duration.
func ParseMillis(values []string) (time.Duration, bool) {
	if len(values) != 1 {
		return 0, false
	}
	ms, err := strconv.ParseUint(values[0], 10, 64)
	if err != nil && !errors.Is(err, strconv.ErrRange) {
		return 0, false
	}
	return time.Duration(min(ms, uint64(math.MaxInt64/time.Millisecond))) * time.Millisecond, true
}

// AwaitMemory returns once a store that began at the given time can vouch for a new key.
// Ages are rounded against the store, and include an answer's way back, so a key that is
// sent in its first moments would seem older than it is. A test's first key would be one.
func AwaitMemory(began time.Time) {
	const margin = 10 * time.Millisecond
	time.Sleep(min(margin-time.Since(began), margin))
}
