// Package job reads the answers about work that a downstream has accepted with a
// 202. It holds no state, and touches no clock or socket.
package job

import (
	"net/http"
	"regexp"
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
}

// Read returns what an answer says of the job, and whether the job is over. One that
// still runs, or whose answer is not understood, is Undecided.
func (m Monitor) Read(a Answer) (_ policy.Finding, ended bool) {
	s := signsIn(a)
	unclear := s.has(strange) && !m.IsResult || s.has(unreadable)
	switch {
	case s.has(running), unclear && !s.has(failed|calledOff):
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
	case s.has(partOff) && !callsOff.MatchString(a.WritePath), s.has(envelope) && s.has(partStrange|otherStatus):
		return policy.Undecided, s.has(succeeded) && !s.has(envelope)
	case s.has(succeeded), !m.HasStatus && !s.has(partUnsure) && (m.IsResult || !s.has(otherStatus)):
		return policy.Applied, true
	}
	return policy.Undecided, false
}

var (
	namesJob = regexp.MustCompile(`(?i)job|task|operation|queue`)
	// callsOff matches the path of a write whose very purpose is a status such as "cancelled".
	callsOff = regexp.MustCompile(`(?i)cancel|reject|declin|void`)
)

// speaksOfJob reports whether a status of failure is the job's. A Location may
// instead name the resource that the write changes, and "cancelled" is then just
// what a write to /orders/9/cancel was meant to bring about.
func (m Monitor) speaksOfJob(a Answer, s signs) bool {
	isTarget := strings.HasPrefix(a.WritePath+"/", strings.TrimSuffix(a.Path, "/")+"/")
	switch {
	case m.IsResult:
		return false
	case m.HasStatus:
		return true
	}
	return !isTarget && (!s.has(calledOff) || namesJob.MatchString(a.Path))
}
