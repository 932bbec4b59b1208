package inbox

import (
	"net/http"
	"slices"
	"strings"

	"github.com/saferetry/saferetry/internal/keyrecord"
)

const replayedHeader = "Idempotent-Replayed"

// isMarker reports whether a header or trailer speaks for a key's record. One that a
// handler sets, or copies from a downstream, speaks for a record that is not ours.
func isMarker(name string) bool {
	name = strings.TrimPrefix(name, http.TrailerPrefix)
	return strings.EqualFold(name, replayedHeader) ||
		strings.EqualFold(name, keyrecord.Header) || strings.EqualFold(name, keyrecord.MemoryHeader)
}

// A header describes the result unless its name, in lower case, says otherwise.
// A list of good names would lose every API's own headers, and only on a replay,
// where nobody is looking.
var (
	exchangeNames = []string{
		"age", "alt-svc", "connection", "content-length", "date", "keep-alive", "proxy-connection",
		"proxy-status", "retry-after", "server", "te", "trailer", "transfer-encoding", "upgrade", "via",
		"x-runtime", "cf-ray", "baggage",
	}
	exchangeParts = []string{
		"access-control-", "idempotent-", "trailer:", "request-id", "requestid", "correlation", "trace",
		"span-id", "spanid", "x-b3-", "ratelimit", "rate-limit", "retry", "timing", "response-time", "nonce",
	}
	credentialParts = []string{
		"authoriz", "authentic", "bearer", "cookie", "credential", "csrf", "xsrf", "jwt", "passw",
		"secret", "session", "signature", "token",
	}
	// These count only at the end of a word, so as to spare "author" and "keyword".
	credentialEndings = []string{"auth", "key", "otp"}
)

// describesResult reports whether a response header may be stored and replayed.
func describesResult(name string) bool {
	if name == "Content-Type" || name == "Location" {
		return true // spares the commonest headers the search
	}
	if name == keyrecord.BodyOmittedHeader {
		return true // the handler has relayed another inbox's replay, which lacked its body
	}
	name = strings.ReplaceAll(strings.ToLower(name), "_", "-")
	contains := func(part string) bool { return strings.Contains(name, part) }
	endsWord := func(ending string) bool { return strings.HasSuffix(name, ending) || contains(ending+"-") }
	return !slices.Contains(exchangeNames, name) &&
		!slices.ContainsFunc(exchangeParts, contains) &&
		!slices.ContainsFunc(credentialParts, contains) &&
		!slices.ContainsFunc(credentialEndings, endsWord)
}

// listed reports whether a header such as Connection or Trailer names another.
func listed(lists []string, name string) bool {
	for _, list := range lists {
		for item := range strings.SplitSeq(list, ",") {
			if strings.EqualFold(strings.TrimSpace(item), name) {
				return true
			}
		}
	}
	return false
}

// describesBody reports whether a header would mislead once the body is gone.
func describesBody(name string) bool {
	return strings.HasPrefix(name, "Content-") && name != "Content-Location"
}
