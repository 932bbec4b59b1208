package inbox

import (
	"io"
	"net/http"
)

// A framework's own writer may tell of an answer that was given in front of the inbox, or past it.

// outerStatus returns the status that has been given to a framework's own writer, such
// as gin's or chi's, or 0. It is negative until it has been written.
func outerStatus(w http.ResponseWriter) int {
	if counting, ok := w.(countingWriter); ok {
		return counting.Status()
	}
	outer, ok := w.(interface {
		Status() int
		Written() bool
	})
	if !ok {
		return 0
	}
	// A writer that buffers may report its body only by its size.
	if sized, ok := w.(interface{ Size() int }); outer.Written() || ok && sized.Size() > 0 {
		return outer.Status()
	}
	return -outer.Status()
}

// hasRefused reports whether w, or a writer that it wraps, is known to have answered with
// a status under which no work is committed. The server's own writer does not tell.
func hasRefused(w http.ResponseWriter) bool {
	for {
		status := outerStatus(w)
		if r, ok := w.(*recorder); ok {
			status = r.status
		}
		if endingOf(status, nil) != applied {
			return true
		}
		wrapper, ok := w.(interface{ Unwrap() http.ResponseWriter })
		if !ok {
			return false
		}
		w = wrapper.Unwrap()
	}
}

// countingWriter is the writer of chi's logger. Its status is 0 until one has been written.
// Tee tells it from other writers that count bytes, whose status may be only a default.
type countingWriter interface {
	Status() int
	BytesWritten() int
	Tee(io.Writer)
}

// adoptOuter reports whether the handler has answered on a framework's writer and not
// on this one. That answer is beyond recall, so the record follows its status.
func (r *recorder) adoptOuter(before int) bool {
	status := outerStatus(r.w)
	if r.status != 0 || status == before || status == 0 {
		return false
	}
	r.live = r.w.Header().Clone()
	r.WriteHeader(max(status, -status))
	r.sent, r.size = true, r.limit+1
	return true
}

// asksForUpgrade reports whether chi's recovery would take the connection for hijacked, and
// set no status. A proxy that is set up for WebSockets may send this with every request.
func asksForUpgrade(h http.Header) bool {
	values := h["Connection"]
	return len(values) > 0 && values[0] == "Upgrade"
}
