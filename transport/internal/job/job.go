// Package job reads the answers about work that a downstream has accepted with a
// 202. It holds no state, and touches no clock or socket.
package job

import (
	"net/http"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/saferetry/saferetry/policy"
)

// Monitor is where a job can be asked about.
type Monitor struct {
	Location string // as the header has it
	// HasStatus says that only the status in the body tells how the job stands.
	// Otherwise a 202 means that it runs, and another 2xx that it is done.
	HasStatus bool
	// IsResult says that the job has ended, and has led here. A status is then
	// the result's own, and not the job's.
	IsResult bool
}

// MonitorOf returns the monitor that a 202 names. Its Location is "" if there is none.
func MonitorOf(h http.Header) Monitor {
	for _, name := range []string{"Operation-Location", "Azure-Asyncoperation"} {
		if location := h.Get(name); location != "" {
			return Monitor{Location: location, HasStatus: true}
		}
	}
	return Monitor{Location: h.Get("Location")}
}

// Answer is a 2xx answer to a poll.
type Answer struct {
	Status      int
	ContentType string
	Body        []byte
	Whole       bool // Body is all of it

	Path, WritePath string // the monitor's, and that of the write
	WriteQuery      string
}

// Read returns what an answer says of the job, and whether the job is over. One that
// still runs, or whose answer is not understood, is Undecided.
func (m Monitor) Read(a Answer) (_ policy.Finding, ended bool) {
	s := signsIn(a)
	unclear := s.has(strange) && !m.IsResult || s.has(unreadable)
	switch {
	case s.has(running), unclear && !s.has(failed|calledOff), s.has(failed) && s.has(envelope) && !s.has(named|succeeded):
		return policy.Undecided, false
	case s.has(failed | calledOff):
		if unclear || s.has(succeeded) || !m.speaksOfJob(a, s) {
			return policy.Undecided, true
		}
		return policy.Failed, true
	case a.Status == http.StatusAccepted && !m.HasStatus:
		return policy.Undecided, false
	case s.has(trouble):
		return policy.Undecided, s.has(succeeded) // it may have failed only in part
	case s.has(partOff), a.isTarget() && !m.HasStatus && !m.IsResult, m.HasStatus && a.actsOnTarget():
		return policy.Undecided, !s.has(envelope)
	case s.has(succeeded) && (!s.has(envelope) || !s.has(partStrange|otherStatus)):
		return policy.Applied, true
	case !m.HasStatus && !s.has(succeeded|partUnsure|page) && (m.IsResult || !s.has(otherStatus|partStrange)):
		return policy.Applied, true
	}
	return policy.Undecided, false
}

// isTarget reports whether the monitor is the resource that the write changes. That
// answers 200 before the job has run, and whatever becomes of it.
func (a Answer) isTarget() bool {
	resource, write := resourceAt(a.Path), resourceAt(a.WritePath)
	if strings.HasPrefix(write+"/", resource+"/") || strings.HasPrefix(write, resource+":") { // as in /orders/9:cancel
		return true
	}
	// The write may name it elsewhere, as /refunds?payment_id=9 names /v1/payments/9.
	kind, id := strings.TrimSuffix(path.Base(path.Dir(resource)), "s"), path.Base(resource)
	words := strings.FieldsFunc(write+"?"+strings.ToLower(a.WriteQuery), func(r rune) bool { return strings.ContainsRune("/?&=:", r) })
	at := slices.Index(words, id)
	return at > 0 && strings.HasPrefix(words[at-1], kind)
}

// actsOnTarget reports whether the write is an action on the monitor's job, as /jobs/9:cancel
// is. A write to the monitor's own path may instead have created that job.
func (a Answer) actsOnTarget() bool {
	return a.isTarget() && resourceAt(a.Path) != resourceAt(a.WritePath)
}

// resourceAt returns the resource that a path speaks of: the path without its case, and
// without a final slash, format or /status.
func resourceAt(p string) string {
	p = strings.TrimSuffix(strings.ToLower(p), "/")
	return strings.TrimSuffix(strings.TrimSuffix(strings.TrimSuffix(p, ".json"), ".xml"), "/status")
}

var namesJob = regexp.MustCompile(`(?i)job|task|operation|queue`)

// speaksOfJob reports whether a status of failure is the job's. A Location may
// instead name the resource that the write changes, and "cancelled" is then just
// what a write to /orders/9/cancel was meant to bring about.
func (m Monitor) speaksOfJob(a Answer, s signs) bool {
	switch {
	case m.IsResult:
		return false
	case m.HasStatus: // a DELETE of a job may cancel it
		return !a.actsOnTarget() && !(a.isTarget() && s.has(calledOff))
	}
	return !a.isTarget() && (!s.has(calledOff) || namesJob.MatchString(a.Path))
}
