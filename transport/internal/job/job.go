// Package job reads the answers about work that a downstream has accepted with a
// 202. It holds no state, and touches no clock or socket.
package job

import (
	"bytes"
	"encoding/json"
	"net/http"
	"strings"

	"github.com/saferetry/saferetry/policy"
)

// Monitor is where a job can be asked about.
type Monitor struct {
	Location string // as the header has it
	// HasStatus says that only the status in the body tells how the job stands.
	// Otherwise a 202 means that it runs, and another 2xx that it is done.
	HasStatus bool
	// IsResult says that the job has ended, and has led here. A status that we do
	// not know is then the result's own.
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

// Read returns what a 2xx answer of the monitor says of the job. A job that still
// runs is Undecided.
func (m Monitor) Read(status int, body []byte) policy.Finding {
	finding, stated := m.statusIn(body, maxWrappers)
	switch {
	case status == http.StatusAccepted && !m.HasStatus && finding == policy.Applied:
		return policy.Undecided // the two contradict each other
	case !stated && hasError(body):
		return policy.Undecided // it has ended badly, but perhaps only in part
	case stated || m.HasStatus || status == http.StatusAccepted:
		return finding
	}
	return policy.Applied
}

// maxWrappers is how many objects may stand around the one that has the status.
const maxWrappers = 2

func hasError(body []byte) bool {
	var job struct{ Error map[string]json.RawMessage }
	return json.Unmarshal(body, &job) == nil && len(job.Error) > 0
}

// statusIn reads the "status", "state" and "done" of a JSON object, which may be cut
// short, or of an object that wraps it. If they disagree, the job is Undecided.
func (m Monitor) statusIn(body []byte, wrappers int) (finding policy.Finding, stated bool) {
	in := json.NewDecoder(bytes.NewReader(bytes.TrimPrefix(body, []byte("\ufeff"))))
	if open, err := in.Token(); err != nil || open != json.Delim('{') {
		return policy.Undecided, false
	}
	for in.More() {
		token, err := in.Token()
		var value json.RawMessage
		if err != nil || in.Decode(&value) != nil {
			break
		}
		name, _ := token.(string)
		if f, known := m.field(strings.ToLower(name), value, wrappers); known && stated && f != finding {
			return policy.Undecided, true
		} else if known {
			finding, stated = f, true
		}
	}
	return finding, stated
}

func (m Monitor) field(name string, value json.RawMessage, wrappers int) (_ policy.Finding, known bool) {
	var word string
	switch name {
	case "status", "state":
		if json.Unmarshal(value, &word) == nil {
			f, known := meaningOf(word)
			return f, known || !m.IsResult
		}
	case "done":
		return policy.Undecided, string(value) == "false"
	case "job", "task", "operation", "data", "attributes":
		if wrappers > 0 {
			return m.statusIn(value, wrappers-1)
		}
	}
	return policy.Undecided, false
}

var separators = strings.NewReplacer("_", "", "-", "", " ", "")

func meaningOf(word string) (_ policy.Finding, known bool) {
	switch word = separators.Replace(strings.ToLower(word)); word {
	case "succeeded", "success", "successful", "completed", "complete", "done":
		return policy.Applied, true
	case "failed", "failure", "error", "errored", "canceled", "cancelled", "rejected", "declined":
		return policy.Failed, true
	case "notstarted", "accepted", "submitted", "scheduled", "queued", "started", "inprogress", "aborted", "expired", "timedout":
		return policy.Undecided, true
	}
	// Such as "running", "pending", "partially_succeeded" and "completed with errors".
	return policy.Undecided, strings.HasSuffix(word, "ing") || strings.HasPrefix(word, "pending") ||
		strings.Contains(word, "partial") || strings.Contains(word, "error") || strings.Contains(word, "fail")
}
