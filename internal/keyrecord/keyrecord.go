// Package keyrecord spells the headers by which a client and an inbox settle
// doubt about a key. docs/protocol.md specifies them.
package keyrecord

import (
	"net/http"
	"strconv"
	"time"
)

const (
	// Header marks a response with what the server has on record for the key.
	Header = "Idempotent-Record"
	// CloseHeader asks the server to close the request's key. Its value is the
	// key's age: see [FormatAge].
	CloseHeader = "Idempotent-Close"
	// BodyOmittedHeader marks a replay whose body the server did not store.
	BodyOmittedHeader = "Idempotent-Body-Omitted"
)

// State is what a server has on record for a key.
type State string

const (
	// Stored means that this response is the key's record, so every request with
	// the key gets the same one.
	Stored State = "stored"
	// Closed means that no request with the key took effect, and none ever will.
	Closed State = "closed"
	// Running means that a request with the key is in progress.
	Running State = "running"
	// Unknown means that the server cannot tell what became of the key.
	Unknown State = "unknown"
)

// Format returns the value of [Header]. It names the status and the key, so a
// marker that is relayed from another request's response does not fit.
func Format(state State, status int, key string) string {
	b := append(append(make([]byte, 0, 128), state...), ";status="...)
	b = append(strconv.AppendInt(b, int64(status), 10), `;key="`...)
	for i := range len(key) { // as idempotencykey.Quote does, without its allocation
		if key[i] == '"' || key[i] == '\\' {
			b = append(b, '\\')
		}
		b = append(b, key[i])
	}
	return string(append(b, '"'))
}

// Read returns the state that a response gives for key, or "" if it has no
// marker that fits.
func Read(h http.Header, status int, key string) State {
	values := h[Header]
	if len(values) != 1 || key == "" {
		return ""
	}
	for _, state := range [...]State{Stored, Closed, Running, Unknown} {
		if values[0] == Format(state, status, key) {
			return state
		}
	}
	return ""
}

// FormatAge returns the value of [CloseHeader]: the time since the key was first
// sent, in whole milliseconds, rounded up.
func FormatAge(age time.Duration) string {
	return strconv.FormatInt(int64(max(age, 0)/time.Millisecond)+1, 10)
}
