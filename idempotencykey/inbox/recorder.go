package inbox

import (
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/saferetry/saferetry/internal/keyrecord"
)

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
	marker [1]string // room for the header's values, to save an allocation
	memory string    // Idempotent-Memory, if the response is a stored rejection or a 202

	rpc        *rpc // nil unless the real status comes last
	unreadable bool // that status could not be read
	wentOn     bool // the handler has written a success after its refusal, so it may have done the work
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
		if (r.end == refused || r.end == rejected) && status >= 200 && endingOf(status, r.live) == applied {
			r.wentOn = true
		}
		return
	}
	if status < 100 || status > 999 {
		panic(fmt.Sprintf("invalid WriteHeader code %d", status)) // as the server would, but before the commit
	}
	if status < 200 {
		return
	}
	r.mergeOuterHeaders()
	r.status, r.fields = status, make([]field, 0, len(r.live))
	r.end, r.rpc = endingOf(status, r.live), rpcOf(status, r.live)
	// Streaming must not let an RPC's status out before its record.
	r.mayStream = r.mayStream && r.end == applied && (r.rpc == nil || !r.rpc.text()) && !r.holdsRPCStatus()
	for name, values := range r.live {
		if !isMarker(name) && !strings.HasPrefix(name, http.TrailerPrefix) {
			r.fields = append(r.fields, field{name, values})
		}
	}
}

// streams reports whether what has been written may leave now.
func (r *recorder) streams() bool { return r.mayStream && (r.sent || !r.holdsRPCStatus()) }

// holdsRPCStatus reports whether the handler has set an RPC's status, as a header or as a
// trailer. Either would leave with the headers.
func (r *recorder) holdsRPCStatus() bool {
	if r.rpc == nil {
		return false
	}
	for name, values := range r.live {
		if isRPCStatus(name, values) {
			return true
		}
	}
	return false
}

func (r *recorder) implyOK() {
	if r.status == 0 {
		r.WriteHeader(http.StatusOK)
	}
}

// mergeOuterHeaders takes in what has been set on the outer writer since the work began.
// Middleware in front may keep that writer, as a session library does for its cookie.
// If the handler has set the same header, its value stands, except that cookies add up.
func (r *recorder) mergeOuterHeaders() {
	for name, values := range r.w.Header() {
		before := r.outer[name]
		switch {
		case slices.Equal(values, before):
		case slices.Equal(r.live[name], before):
			r.live[name] = slices.Clone(values)
		case name == "Set-Cookie":
			for _, cookie := range values {
				if !slices.Contains(before, cookie) && !slices.Contains(r.live[name], cookie) {
					r.live.Add(name, cookie)
				}
			}
		}
	}
}

// Write never fails for a client that has left, so that the handler finishes and
// the whole answer is recorded.
func (r *recorder) Write(p []byte) (int, error) {
	r.implyOK()
	n := len(p)
	if r.rpc != nil {
		p = r.rpc.cut(p)
	}
	r.size += int64(len(p))
	if r.size > r.limit && r.streams() {
		r.send("")
		r.body = nil
	} else {
		r.body = append(r.body, p...)
	}
	if r.sent {
		_, _ = r.w.Write(p)
	}
	return n, nil
}

func (r *recorder) Flush() {
	r.implyOK()
	if r.streams() {
		r.send("")
		_ = http.NewResponseController(r.w).Flush()
	}
}

// SetWriteDeadline serves [http.ResponseController]. There is no Unwrap, which
// would let a handler answer before the commit.
func (r *recorder) SetWriteDeadline(deadline time.Time) error {
	return http.NewResponseController(r.w).SetWriteDeadline(deadline)
}

// beginsJob reports whether the answer leaves the work to a job, which may yet fail.
func (r *recorder) beginsJob() bool { return keyrecord.BeginsJob(r.status, r.live) }

// conclude settles what the response says of the work, once the handler has returned.
func (r *recorder) conclude(request http.Header) error {
	r.implyOK()
	if r.rpc == nil && r.size == 0 {
		// A grpc.Server that is stopped returns without a word, and that is no 200.
		r.rpc = rpcOf(r.status, request)
	}
	if exhaustedByConnect(r.status, r.live, r.body) {
		r.end = failed
	}
	if r.rpc == nil {
		return nil
	}
	end, err := r.rpc.ending(r.fields, r.live)
	r.end, r.unreadable = end, err != nil
	return err
}

// misleads reports whether the client could take the response of failed work for a
// success, or for a rejection though nothing has undone the work.
func (r *recorder) misleads(rolledBack bool) bool {
	denies := r.status == statusClientClosed || r.status == http.StatusTooManyRequests
	return r.unreadable || r.end == failed && (r.wentOn || denies && !rolledBack)
}

// send passes on what has been written so far, with the marker if there is one.
func (r *recorder) send(marker string) {
	if r.sent {
		return
	}
	r.sent = true
	header := r.w.Header()
	clear(header)
	if marker != "" {
		r.marker[0] = marker
		header[keyrecord.Header] = r.marker[:]
	} else if r.beginsJob() {
		r.memory = keyrecord.FormatMemory(0) // with no record, its job speaks for no earlier run
	}
	if r.memory != "" {
		header.Set(keyrecord.MemoryHeader, r.memory)
	}
	for name, values := range r.live {
		// HTTP/1 makes room for trailers only if it sees one now, or after a flush.
		if strings.HasPrefix(name, http.TrailerPrefix) && !isMarker(name) {
			header[name] = values
		}
	}
	answer{status: r.status, fields: r.fields, body: r.body}.write(r.w)
}

// finish sends the rest of the response, which is at least its trailers.
func (r *recorder) finish(marker string) {
	r.send(marker)
	if held := r.heldFrame(); held != nil {
		_, _ = r.w.Write(held)
	}
	for name, values := range r.live {
		if r.isTrailer(name) {
			r.w.Header()[name] = values
		}
	}
}

// drop leaves the answer to the inbox's caller, with the headers that the handler set
// other than those of its body.
func (r *recorder) drop() {
	if !r.sent {
		r.mergeOuterHeaders()
		maps.DeleteFunc(r.live, func(name string, _ []string) bool { return isMarker(name) || describesBody(name) })
		maps.Copy(r.w.Header(), r.live)
	}
}

// heldFrame returns what Write has kept out of the body.
func (r *recorder) heldFrame() []byte {
	if r.rpc == nil {
		return nil
	}
	return r.rpc.held
}

func (r *recorder) isTrailer(name string) bool {
	return (strings.HasPrefix(name, http.TrailerPrefix) || listed(r.live["Trailer"], name)) && !isMarker(name)
}
