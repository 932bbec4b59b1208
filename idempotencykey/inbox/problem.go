package inbox

import (
	"encoding/json"
	"fmt"
	"net/http"

	"github.com/saferetry/saferetry/internal/keyrecord"
)

// problem is an answer of the inbox's own (RFC 9457). A client takes a 4xx other
// than 408 or 409 as "this request was not applied", so whatever leaves room for
// doubt is a 5xx.
type problem struct {
	Type   string `json:"type"`
	Title  string `json:"title"`
	Status int    `json:"status"`
	Detail string `json:"detail"`

	kind  EventKind
	state keyrecord.State // what it says of the key's record, if anything
}

func newProblem(status int, name, title, detail string) problem {
	return problem{Type: "urn:saferetry:inbox:" + name, Title: title, Status: status, Detail: detail, kind: EventInvalid}
}

func (p problem) means(kind EventKind, state keyrecord.State) problem {
	p.kind, p.state = kind, state
	return p
}

func (p problem) because(detail string) problem {
	p.Detail = detail
	return p
}

var (
	keyMissing = newProblem(http.StatusBadRequest, "key-missing", "The idempotency key is missing",
		"Send an Idempotency-Key header, with a new value for each operation and the same one on its retries.")
	closeInvalid = newProblem(http.StatusBadRequest, "close-invalid", "The Idempotent-Close header is malformed",
		"Send it once, with the key's age as a whole number of milliseconds.")
	callerUnknown = newProblem(http.StatusUnauthorized, "caller-unknown", "The caller is not authenticated",
		"Keys are kept for each caller, and this request names none.")
	requestUnreadable = newProblem(http.StatusBadRequest, "request-unreadable", "The request's body is broken",
		"The body could not be read to its end, so this request did not run.")
	requestTooSlow = newProblem(http.StatusRequestTimeout, "request-too-slow", "The request's body came too slowly",
		"This request did not run. Send it again with the same key.")
	inProgress = newProblem(http.StatusConflict, "in-progress", "A request with this key is in progress",
		"Send the request again with the same key to get its answer.").means(EventInProgress, keyrecord.Running)
	keyReused = newProblem(http.StatusUnprocessableEntity, "key-reused", "The key belongs to another request",
		"This key was first used with another method, path, query or body. Use a new key for a new operation.").means(EventKeyReused, "")
	keyClosed = newProblem(http.StatusGone, "key-closed", "The key is closed",
		"No request with this key took effect, and none will. Use a new key to try again.")
	storeUnavailable = newProblem(http.StatusServiceUnavailable, "store-unavailable", "The key could not be checked",
		"This request did not run. Send it again with the same key.")
	notRecorded = newProblem(http.StatusServiceUnavailable, "not-recorded", "The outcome could not be recorded",
		"The request may have taken effect. Send it again with the same key to find out.")
	outcomeUnknown = newProblem(http.StatusInternalServerError, "outcome-unknown", "The outcome is unknown",
		"A request with this key may have taken effect. Look the operation up before repeating or undoing it.")
	commitRolledBack = newProblem(http.StatusInternalServerError, "commit-rolled-back", "The request's work could not be kept",
		"The handler asked to keep its work, and then returned an error in place of an answer. The work was rolled back.")

	recordUnknown = outcomeUnknown.means(EventUnknown, keyrecord.Unknown)
	forgotten     = recordUnknown.because("The key is older than the server's records. Look the operation up before repeating or undoing it.")
	unguarded     = recordUnknown.because("The server keeps no record of requests with this method, so it cannot close the key.")
)

func (s *settings) keyMissing() problem {
	if s.keyOf != nil {
		return keyMissing.because("The request has no id in the place where this server looks for one.")
	}
	return keyMissing
}

func keyInvalid(cause error) problem {
	return newProblem(http.StatusBadRequest, "key-invalid", "The idempotency key is malformed", cause.Error())
}

func requestTooLarge(limit int64) *problem {
	return new(newProblem(http.StatusRequestEntityTooLarge, "request-too-large", "The request's body is too large",
		fmt.Sprintf("The limit is %d bytes.", limit)))
}

func (p problem) answer() answer {
	body, _ := json.Marshal(p) // strings and a number always encode
	a := answer{status: p.Status, fields: []field{{"Content-Type", []string{"application/problem+json"}}}, body: append(body, '\n')}
	if p.Status == http.StatusConflict || p.Status == http.StatusServiceUnavailable {
		return a.with(field{"Retry-After", []string{"1"}})
	}
	return a
}

func (p problem) write(w http.ResponseWriter) { p.answer().write(w) }
