package classify

import (
	"bytes"
	"net/http"
	"regexp"
	"strings"

	"github.com/saferetry/saferetry/internal/keyrecord"
	"github.com/saferetry/saferetry/policy"
)

// use is what a rejection says of another request with the same key. That request
// may be this very write, so the rejection does not prove that nothing was applied.
type use uint8

const (
	keyUnused use = iota
	keyInProgress
	keyReused
)

// No standard gives these answers a status of their own, so they are known by
// their words. A wrong match costs an Unknown; a missed one is a false verdict.
var (
	aboutTheKey = regexp.MustCompile(`idempoten|key.reused|duplicate.request|previous.request|request.id[^"]{0,60}(used|duplicate)|` +
		`\b(the|this|same) (request |client )?(key|token)\b[^"]{0,60}(used|in use|in progress|belongs)|` +
		`request[^"]{0,40}(already processed|in progress|being processed)|"errorcode" *: *"?704\b`)
	badKey   = regexp.MustCompile(`key.(is.)?(missing|invalid|malformed|required|too.long)|(missing|invalid|malformed).{0,3}(an.)?idempotency`)
	takenKey = regexp.MustCompile(`reus|already|in.use|in.progress|different|mismatch|same param`)
	keyField = regexp.MustCompile(`"(x-)?idempoten[ct][a-z]*.?(key|token)"`)
	running  = regexp.MustCompile(`in.progress|key.in.use|being processed|outstanding|"errorcode" *: *"?704\b`)

	// "Already used" is not enough, since some APIs say that to every repeat. Increase's error type is only for another request.
	otherRequest = regexp.MustCompile(`(different|modified|changed)\W(\w+\W)?(request|payload|body|param|argument|content|input)|` +
		`(payload|body|param\w*|arguments|content|fingerprint)\W(\w+\W){0,3}(differ|not match|mismatch)|same param|` +
		`(idempotency|key|request|parameters?|payload).?mismatch|invalid idempotent request|idempotency key already used error`)
)

// NamesOtherRequest reports whether a rejection of a key that is taken says that its holder
// differs from this request. The status may be the one that also means "in progress".
func NamesOtherRequest(status int, key string, d Details) bool {
	if status/100 != 4 {
		return false
	}
	words := bytes.ReplaceAll(wordsIn(d, key), []byte("_"), []byte(" ")) // an error's code may be all that there is
	return otherRequest.Match(words) && !running.Match(words)
}

// wordsIn returns a body in lower case and without the key, which may hold any of the words.
func wordsIn(d Details, key string) []byte {
	return bytes.ToLower(bytes.ReplaceAll(d.Body(), []byte(`"`+key+`"`), nil))
}

func keyUse(answers *policy.Answers, a Attempt, status int, h http.Header, record keyrecord.State, d Details) use {
	listed, conflict := answers.InProgress.Has(status), status == http.StatusConflict
	if answers.InProgress == (policy.StatusSet{}) {
		listed = a.Keyed && conflict
	}
	listed = listed && !answers.Final.Has(status)

	switch {
	case record == keyrecord.Running:
		return keyInProgress
	case a.Read || a.Key == "" || a.NewKey && !a.Ticketed:
		return keyUnused
	case listed && !a.SaidNew:
		return keyInProgress
	case listed && conflict && (answers.InProgress.Has(status) && !a.NewKey || h["Retry-After"] != nil):
		return keyInProgress // the policy or the answer contradicts the user
	case !listed && !conflict && status != http.StatusBadRequest && status != http.StatusUnprocessableEntity:
		return keyUnused
	}

	words := append(wordsIn(d, a.Key), strings.ToLower(strings.Join(h["Link"], " "))...)
	if !takenKey.Match(words) {
		words = keyField.ReplaceAll(words, nil) // a validation error may echo the request's fields
	}
	switch {
	case !aboutTheKey.Match(words), badKey.Match(words) && !takenKey.Match(words):
		return keyUnused
	case running.Match(words), listed && conflict:
		return keyInProgress
	}
	return keyReused
}
