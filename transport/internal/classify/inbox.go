package classify

import (
	"net/http"
	"regexp"
	"strings"
)

var (
	inboxDoubt = regexp.MustCompile(`"urn:saferetry:inbox:(outcome-unknown|not-recorded|key-reused)"`)
	inboxHold  = regexp.MustCompile(`"urn:saferetry:inbox:(in-progress|key-closed)"`)
	anyType    = regexp.MustCompile(`"type"\s*:\s*"[^"]*"`)
)

// InboxDoubts reports whether a response is one of an inbox's own, and says that a request
// with the key may have taken effect. Its status may be one that the handler uses too.
// A problem that breaks off before its type may have said so.
func InboxDoubts(h http.Header, d Details) bool {
	if !isProblem(h) {
		return false
	}
	body := d.Body()
	return inboxDoubt.Match(body) || !anyType.Match(body) && d.BodyIsCut()
}

// InboxHoldsKey reports whether a response is an inbox's own 409 or 410, which says that the
// key is in progress or closed. It needs no marker, which an old inbox or a gateway leaves out.
func InboxHoldsKey(status int, h http.Header, d Details) bool {
	return (status == http.StatusConflict || status == http.StatusGone) && isProblem(h) && inboxHold.Match(d.Body())
}

func isProblem(h http.Header) bool {
	return strings.HasPrefix(h.Get("Content-Type"), "application/problem+json")
}
