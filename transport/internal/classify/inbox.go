package classify

import (
	"net/http"
	"regexp"
	"strings"
)

var inboxDoubt = regexp.MustCompile(`"urn:saferetry:inbox:(outcome-unknown|not-recorded|key-reused)"`)

// InboxDoubts reports whether a response is one of an inbox's own, and says that a request
// with the key may have taken effect. Its status may be one that the handler uses too.
func InboxDoubts(h http.Header, d Details) bool {
	return strings.HasPrefix(h.Get("Content-Type"), "application/problem+json") && inboxDoubt.Match(d.Body())
}
