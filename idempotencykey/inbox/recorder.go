package inbox

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"
)

// maxStoredHeaderBytes bounds the names and values of one answer's headers.
const maxStoredHeaderBytes = 64 << 10

// recorder holds a handler's response back until its record is safe. If it may
// stream, it lets a success go as soon as the handler flushes or passes the limit.
type recorder struct {
	w         http.ResponseWriter
	limit     int64
	mayStream bool

	outer  http.Header // as middleware in front left it, which it will do again on a replay
	live   http.Header // the handler's own map
	fields []field     // live, when the status was written
	status int
	end    ending // what the status says of the work
	body   []byte // all that was written, or nothing if it is both sent and too large
	size   int64
	sent   bool
}

func (r *recorder) start(w http.ResponseWriter, limit int64, mayStream bool) {
	*r = recorder{w: w, limit: limit, mayStream: mayStream}
	if len(w.Header()) > 0 {
		r.outer, r.live = w.Header().Clone(), w.Header().Clone()
	} else {
		r.live = http.Header{}
	}
}

func (r *recorder) Header() http.Header { return r.live }

// WriteHeader drops a 1xx, which is only a hint of the answer.
func (r *recorder) WriteHeader(status int) {
	if r.status != 0 {
		return
	}
	if status < 100 || status > 999 {
		panic(fmt.Sprintf("invalid WriteHeader code %d", status)) // as the server would, but before the commit
	}
	if status < 200 {
		return
	}
	r.status, r.fields = status, make([]field, 0, len(r.live))
	r.end = endingOf(status, r.live)
	r.mayStream = r.mayStream && r.end == applied
	for name, values := range r.live {
		// A marker copied from a downstream would speak for a record that is not ours.
		if !strings.EqualFold(name, replayedHeader) {
			r.fields = append(r.fields, field{name, values})
		}
	}
}

// Write never fails for a client that has left, so that the handler finishes and
// the whole answer is recorded.
func (r *recorder) Write(p []byte) (int, error) {
	r.WriteHeader(http.StatusOK)
	r.size += int64(len(p))
	if r.size > r.limit && r.mayStream {
		r.send()
		r.body = nil
	} else {
		r.body = append(r.body, p...)
	}
	if r.sent {
		_, _ = r.w.Write(p)
	}
	return len(p), nil
}

func (r *recorder) Flush() {
	r.WriteHeader(http.StatusOK)
	if r.mayStream {
		r.send()
		_ = http.NewResponseController(r.w).Flush()
	}
}

// SetWriteDeadline serves [http.ResponseController]. There is no Unwrap, which
// would let a handler answer before the commit.
func (r *recorder) SetWriteDeadline(deadline time.Time) error {
	return http.NewResponseController(r.w).SetWriteDeadline(deadline)
}

// send passes on what has been written so far.
func (r *recorder) send() {
	if r.sent {
		return
	}
	r.sent = true
	clear(r.w.Header())
	answer{status: r.status, fields: r.fields, body: r.body}.write(r.w)
}

// finish sends the rest of the response, which is at least its trailers.
func (r *recorder) finish() {
	r.send()
	for name, values := range r.live {
		if strings.HasPrefix(name, http.TrailerPrefix) || listed(r.live["Trailer"], name) {
			r.w.Header()[name] = values
		}
	}
}

// answer returns the part of the response that a repeat gets.
func (r *recorder) answer(unstored []string) answer {
	dropped := func(f field) bool { return !r.stores(f.name, f.values, unstored) }
	a := answer{status: r.status, fields: without(r.fields, dropped), body: r.body}
	size := 0
	for _, f := range a.fields {
		size += len(f.name)
		for _, value := range f.values {
			size += len(value)
		}
	}
	switch {
	case size > maxStoredHeaderBytes:
		a.fields = nil // and a body cannot be read without them
	case r.size > r.limit:
		a.fields = without(a.fields, func(f field) bool { return describesBody(f.name) })
	default:
		return a
	}
	return answer{status: a.status, fields: append(a.fields, field{bodyOmittedHeader, []string{"true"}})}
}

// without copies fields only if it must drop one. Appending to its result leaves
// fields as it is.
func without(fields []field, drop func(field) bool) []field {
	if !slices.ContainsFunc(fields, drop) {
		return slices.Clip(fields)
	}
	return slices.DeleteFunc(slices.Clone(fields), drop)
}

func (r *recorder) stores(name string, values, unstored []string) bool {
	if outer, ok := r.outer[name]; ok && slices.Equal(outer, values) {
		return false
	}
	return describesResult(name) && !listed(unstored, name) &&
		!listed(r.live["Connection"], name) && !listed(r.live["Trailer"], name)
}
