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
	finding, stated := statusIn(body)
	switch {
	case status == http.StatusAccepted && !m.HasStatus && finding == policy.Applied:
		return policy.Undecided // the two contradict each other
	case stated || m.HasStatus || status == http.StatusAccepted:
		return finding
	}
	return policy.Applied
}

// statusIn reads the "status" and "state" of a JSON object, which may be cut short.
// If they disagree, the job is Undecided.
func statusIn(body []byte) (finding policy.Finding, stated bool) {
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
		var word string
		if name, _ := token.(string); !strings.EqualFold(name, "status") && !strings.EqualFold(name, "state") || json.Unmarshal(value, &word) != nil {
			continue
		}
		if f, known := meaningOf(word); known && stated && f != finding {
			return policy.Undecided, true
		} else if known {
			finding, stated = f, true
		}
	}
	return finding, stated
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
