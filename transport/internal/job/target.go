package job

import (
	"net/http"
	"net/url"
	"path"
	"regexp"
	"strings"
)

// plural matches the ending that "orders", "batches" or "policies" may not share with its singular.
var plural = regexp.MustCompile(`(i?e)?s$`)

// isTarget reports whether the monitor is the resource that the write changes. That
// answers 200 before the job has run, and whatever becomes of it.
func (a Answer) isTarget() bool {
	resource, write := resourceAt(a.Path), resourceAt(a.WritePath)
	if strings.HasPrefix(write+"/", resource+"/") || strings.HasPrefix(write, resource+":") { // as in /orders/9:cancel
		return true
	}
	// The write may name it elsewhere, as /refunds?payment_id=9 names /v1/payments/9.
	kind, id := plural.ReplaceAllString(path.Base(path.Dir(resource)), ""), path.Base(resource)
	words := strings.FieldsFunc(write+"?"+strings.ToLower(a.WriteQuery), func(r rune) bool { return strings.ContainsRune("/?&=:", r) })
	for at := 1; at < len(words); at++ {
		unescaped, _ := url.QueryUnescape(words[at])
		if (words[at] == id || strings.EqualFold(unescaped, id)) && strings.HasPrefix(words[at-1], kind) {
			return true
		}
	}
	return false
}

// actsOnTarget reports whether the write is an action on the monitor's job, as /jobs/9:cancel
// is. A PUT or POST to the job's own path may instead have created it.
func (a Answer) actsOnTarget() bool {
	creates := a.WriteMethod == http.MethodPut || a.WriteMethod == http.MethodPost
	return a.isTarget() && (!creates || resourceAt(a.Path) != plainPath(a.WritePath))
}

// resourceAt returns the resource that a path speaks of, as /orders/9/status does of /orders/9.
// A path such as /api/v1/status has no id, and speaks of the job in its query.
func resourceAt(p string) string {
	p = plainPath(p)
	if before, cut := strings.CutSuffix(p, "/status"); cut && endsInID(before) {
		return before
	}
	return p
}

var version = regexp.MustCompile(`^v\d`)

// endsInID reports whether a path ends in an id: a segment with a digit, or one that
// follows a plural, as in /shops/acme.
func endsInID(p string) bool {
	parent, last := path.Split(p)
	return (strings.ContainsAny(last, "0123456789") || strings.HasSuffix(parent, "s/")) && !version.MatchString(last)
}

// plainPath returns a path without what routers commonly ignore: its case, and a final slash or format.
func plainPath(p string) string {
	p = strings.TrimSuffix(strings.ToLower(p), "/")
	return strings.TrimSuffix(strings.TrimSuffix(p, ".json"), ".xml")
}

// speaksOfJob reports whether a status of failure is the job's. Whatever its path, a
// Location may instead answer with the resource that the write has changed, and
// "cancelled" may then be just what the write was meant to bring about.
func (m Monitor) speaksOfJob(a Answer, s signs) bool {
	switch {
	case m.IsResult:
		return false
	case m.HasStatus: // a PUT to a job may cancel it
		return !a.actsOnTarget() && (!a.isTarget() || !s.has(calledOff))
	}
	return !a.isTarget() && !s.has(calledOff)
}
