// Package dialect reads the errors of APIs that do not speak through the status
// alone. It says only what an answer means. Package classify makes a verdict of that.
package dialect

import (
	"bytes"
	"encoding/json"
	"net/http"
	"time"
)

// Meaning is what an answer says about its request.
type Meaning uint8

const (
	// AsStatus means that the answer adds nothing to its status.
	AsStatus Meaning = iota
	// Applied means that the write has been applied, by this request or an earlier one.
	Applied
	// Rejected means that nothing ran, and that a repeat would not help.
	Rejected
	// Declined is Rejected, in an answer that the downstream keeps for the key.
	Declined
	// Refused means that nothing ran, and that a repeat may work.
	Refused
	// Throttled is Refused, by a downstream that wants fewer requests.
	Throttled
	// Faulted means that the downstream failed, perhaps after applying something.
	Faulted
	// Partial means that some of the request failed, and would fail again.
	Partial
	// Failed means that the request failed and would fail again, perhaps after
	// applying something.
	Failed
	// InProgress means that an earlier request with this key is still running.
	InProgress
	// Unadvised means that the downstream has not asked for a repeat, as it would
	// if this were a key in progress.
	Unadvised
	// KeyReused means that the downstream has seen this key before, and will not
	// say what became of it.
	KeyReused
	// Cut means that the part of the body that tells did not arrive, or lies
	// beyond what is read ahead.
	Cut
)

// Reading is the meaning of an answer, and the wait that its body asks for.
type Reading struct {
	Meaning    Meaning
	RetryAfter time.Duration
	// Gaps says that the answer lacks a part, or all, because the downstream failed or refused to look.
	Gaps bool
	// MayHaveRun says that the rejection or refusal may be of a later step, after a write had taken effect.
	MayHaveRun bool
}

// Answer is a response to read.
type Answer struct {
	*http.Response
	// Start reads ahead, and returns the start of the body, and whether that is all of it.
	Start func() (start []byte, whole bool)
}

// readers has an entry for each policy.ErrorFormat.
var readers = map[string]func(Answer) Reading{
	"adyen":      adyen,
	"aws":        aws,
	"github":     gitHub,
	"gocardless": goCardless,
	"graphql":    graphQL,
	"jsonrpc":    jsonRPC,
	"oasis":      oasis,
	"openai":     openAI,
	"slack":      slack,
}

// Read returns the meaning of an answer in the named format. It reads the body
// only for a status under which that format can hide something.
func Read(format string, a Answer) Reading {
	if read := readers[format]; read != nil {
		return read(a)
	}
	return Reading{}
}

func means(m Meaning) Reading { return Reading{Meaning: m} }

// cutUnless is the reading of a body in which nothing was found.
func cutUnless(whole bool) Reading {
	if whole {
		return Reading{}
	}
	return means(Cut)
}

func (a Answer) successful() bool { return a.StatusCode/100 == 2 }

// object is the members of a JSON object, still encoded.
type object map[string]json.RawMessage

// object returns the members that arrived whole, and whether they are all. A body
// that is not a JSON object has no members.
func (a Answer) object() (members object, all bool) { return objectIn(a.Start()) }

func objectIn(start []byte, whole bool) (members object, all bool) {
	if start = trimStart(start); len(start) == 0 || start[0] != '{' {
		return nil, whole || len(start) > 0
	}
	members = object{}
	decoder := json.NewDecoder(bytes.NewReader(start))
	_, _ = decoder.Token() // the opening brace
	for decoder.More() {
		token, err := decoder.Token()
		name, isName := token.(string)
		var value json.RawMessage
		if err != nil || !isName || decoder.Decode(&value) != nil {
			return members, false
		}
		members[name] = value
	}
	end, _ := decoder.Token()
	return members, end == json.Delim('}')
}

func trimStart(body []byte) []byte {
	return bytes.TrimLeft(bytes.TrimPrefix(body, []byte("\uFEFF")), " \t\r\n")
}

// has reports whether a member is present, and neither null nor an empty list.
func (o object) has(name string) bool {
	value := bytes.Trim(o[name], "[] \t\r\n")
	return len(value) > 0 && string(value) != "null"
}

// member decodes one member. What is absent, or has another type, is left zero.
func member[T any](o object, name string) (value T) {
	_ = json.Unmarshal(o[name], &value)
	return value
}
