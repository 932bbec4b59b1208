// Package job reads the answers about work that a downstream has accepted with a
// 202. It holds no state, and touches no clock or socket.
package job

import (
	"net/http"
	"regexp"

	"github.com/saferetry/saferetry/internal/keyrecord"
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
	if location := keyrecord.Monitor(h); location != "" {
		return Monitor{Location: location, HasStatus: true}
	}
	return Monitor{Location: h.Get("Location")}
}

// Answer is a 2xx answer to a poll.
type Answer struct {
	Status      int
	ContentType string
	AsyncResult string // the header in which OData gives the status of the work
	Body        []byte
	Whole       bool // Body is all of it
	IsError     bool // a classifier or an error format has found an error in it

	// OutOfTime, which may be nil, ends the reading of a long body. That then decides nothing.
	OutOfTime func() bool

	Path, WritePath string // the monitor's, and that of the write
	WriteQuery      string
	WriteMethod     string
}

// NeedsAll reports whether the rest of an answer that starts so could change what it
// says, as an error after a long log does. A job's product, such as a file, is left unread.
func (m Monitor) NeedsAll(start []byte) bool { return !m.IsResult && isJSON(trimmed(start)) }

var statusLine = regexp.MustCompile(`^HTTP/\d(?:\.\d)? (\d{3})`)

// enclosesError reports whether the work has a status of its own, which is not a 2xx. An OData
// monitor answers 200 however the work has ended. It gives that status in a header, or
// encloses the whole response in its body.
func (a Answer) enclosesError() bool {
	status := a.AsyncResult
	if line := statusLine.FindSubmatch(trimmed(a.Body)); line != nil {
		status = string(line[1])
	}
	return status != "" && status[0] != '2'
}

// Read returns what an answer says of the job, and whether the job is over. One that
// still runs, or whose answer is not understood, is Undecided.
func (m Monitor) Read(a Answer) (_ policy.Finding, ended bool) {
	s := signsIn(a)
	if a.IsError && !s.has(finished) || a.enclosesError() {
		s |= trouble
	}
	unclear := s.has(strange) && !m.IsResult || s.has(unreadable)
	mayGoOn := s.has(nextTry) || s.has(notFinal) && !m.IsResult
	switch {
	case s.has(running), unclear && !s.has(failed|calledOff), s.has(retried|nextTry|notFinal) && s.has(failed|calledOff),
		mayGoOn && !s.has(finished),
		s.has(failed) && s.has(envelope) && !s.has(named|succeeded):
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
	case !m.HasStatus && !s.has(succeeded|partUnsure|page) && (m.IsResult || !s.has(otherStatus|partStrange|wrapped)):
		return policy.Applied, true
	}
	return policy.Undecided, false
}
