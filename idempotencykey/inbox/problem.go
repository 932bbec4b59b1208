package inbox

import (
	"encoding/json"
	"fmt"
	"net/http"
)

// problem is an answer of the inbox's own (RFC 9457). A client takes a 4xx other
// than 408 or 409 as "this request was not applied", so whatever leaves room for
// doubt is a 5xx.
type problem struct {
	Type   string `json:"type"`
	Title  string `json:"title"`
	Status int    `json:"status"`
	Detail string `json:"detail"`
}

const problemPrefix = "urn:saferetry:inbox:"

var (
	keyMissing = problem{problemPrefix + "key-missing", "The idempotency key is missing", http.StatusBadRequest,
		"Send an Idempotency-Key header, with a new value for each operation and the same one on its retries."}
	callerUnknown = problem{problemPrefix + "caller-unknown", "The caller is not authenticated", http.StatusUnauthorized,
		"Keys are kept for each caller, and this request names none."}
	requestUnreadable = problem{problemPrefix + "request-unreadable", "The request's body is broken", http.StatusBadRequest,
		"The body could not be read to its end, so this request did not run."}
	requestTooSlow = problem{problemPrefix + "request-too-slow", "The request's body came too slowly", http.StatusRequestTimeout,
		"This request did not run. Send it again with the same key."}
	inProgress = problem{problemPrefix + "in-progress", "A request with this key is in progress", http.StatusConflict,
		"Send the request again with the same key to get its answer."}
	keyReused = problem{problemPrefix + "key-reused", "The key belongs to another request", http.StatusUnprocessableEntity,
		"This key was first used with another method, path, query or body. Use a new key for a new operation."}
	outcomeUnknown = problem{problemPrefix + "outcome-unknown", "The outcome is unknown", http.StatusInternalServerError,
		"A request with this key may have taken effect. Look the operation up before repeating or undoing it."}
	storeUnavailable = problem{problemPrefix + "store-unavailable", "The key could not be checked", http.StatusServiceUnavailable,
		"This request did not run. Send it again with the same key."}
	notRecorded = problem{problemPrefix + "not-recorded", "The outcome could not be recorded", http.StatusServiceUnavailable,
		"The request may have taken effect. Send it again with the same key to find out."}
)

func keyInvalid(cause error) problem {
	return problem{problemPrefix + "key-invalid", "The idempotency key is malformed", http.StatusBadRequest, cause.Error()}
}

func requestTooLarge(limit int64) problem {
	return problem{problemPrefix + "request-too-large", "The request's body is too large", http.StatusRequestEntityTooLarge,
		fmt.Sprintf("The limit is %d bytes.", limit)}
}

func (p problem) write(w http.ResponseWriter) {
	w.Header().Set("Content-Type", "application/problem+json")
	if p.Status == http.StatusConflict || p.Status == http.StatusServiceUnavailable {
		w.Header().Set("Retry-After", "1")
	}
	w.WriteHeader(p.Status)
	_ = json.NewEncoder(w).Encode(p) // it fails only if the client has left
}
