package gininbox

import (
	"bufio"
	"io"
	"net"
	"net/http"

	"github.com/gin-gonic/gin"
)

const unwritten = -1

// writer is a gin writer in front of the inbox's. As in gin's own, a status can be
// changed until something is written.
type writer struct {
	gin.ResponseWriter // the outer one, only for Pusher

	to        http.ResponseWriter
	status    int
	statusSet bool
	size      int
	goesOn    func(status int) bool // this second status would mean that the guarded work went on after its answer
	hasError  func() bool           // the guarded work has called c.Error
}

func (w *writer) Header() http.Header { return w.to.Header() }
func (w *writer) Size() int           { return w.size }
func (w *writer) Written() bool       { return w.size != unwritten }

// Status returns the status that has been written, or that a write would send now.
func (w *writer) Status() int {
	if !w.Written() && !w.statusSet && w.status == http.StatusOK && w.hasError() {
		return http.StatusInternalServerError // nobody has chosen this 200, as under gin.ErrorLogger
	}
	return w.status
}

func (w *writer) WriteHeader(status int) {
	if status > 0 && !w.Written() {
		w.status, w.statusSet = status, true
	} else if status > 0 && w.goesOn(status) {
		w.to.WriteHeader(status) // it changes no answer, but tells the inbox if the chain went on after a refusal
	}
}

func (w *writer) WriteHeaderNow() {
	if w.Written() {
		return
	}
	w.status = w.Status()
	w.size = 0
	w.to.WriteHeader(w.status)
}

func (w *writer) Write(p []byte) (int, error) {
	if len(p) == 0 && !w.statusSet {
		return 0, nil // no answer: gin-contrib/gzip writes its empty buffer after a handler that gave none
	}
	w.WriteHeaderNow()
	n, err := w.to.Write(p)
	w.size += n
	return n, err
}

func (w *writer) WriteString(s string) (int, error) {
	w.WriteHeaderNow()
	n, err := io.WriteString(w.to, s)
	w.size += n
	return n, err
}

func (w *writer) Flush() {
	w.WriteHeaderNow()
	_ = http.NewResponseController(w.to).Flush() // gin's Flush has no error to give
}

// CloseNotify never fires. Otherwise c.Stream would stop halfway when the client leaves,
// and that half be recorded as a success.
func (*writer) CloseNotify() <-chan bool { return nil }

// Hijack fails, since the handler could answer before the commit.
func (*writer) Hijack() (net.Conn, *bufio.ReadWriter, error) { return nil, nil, http.ErrNotSupported }

func (w *writer) Unwrap() http.ResponseWriter { return w.to }

// passing is the writer for a request of which the inbox keeps no record. It holds nothing
// back and reports the outer writer's state, which an inbox further in relies on.
type passing struct {
	gin.ResponseWriter

	to        http.ResponseWriter // the inbox's, which removes markers and writes to the outer one
	statusSet bool
}

func (p *passing) WriteHeader(status int) {
	if status > 0 {
		p.statusSet = true
		p.to.WriteHeader(status)
	}
}

// WriteHeaderNow does not call the outer one, which would go past a writer that buffers.
func (p *passing) WriteHeaderNow() { _, _ = p.to.Write(nil) }

func (p *passing) Write(b []byte) (int, error) {
	if len(b) == 0 && !p.statusSet {
		return 0, nil // no answer, as in [writer.Write]
	}
	return p.to.Write(b)
}

func (p *passing) WriteString(s string) (int, error) { return io.WriteString(p.to, s) }

func (p *passing) Flush() { _ = http.NewResponseController(p.to).Flush() }

func (p *passing) Unwrap() http.ResponseWriter { return p.to }

// noting remembers the status that the inbox gives. A writer that buffers may not report it.
type noting struct {
	gin.ResponseWriter
	status int
}

func (n *noting) WriteHeader(status int) {
	n.status = status
	n.ResponseWriter.WriteHeader(status)
}

func (n *noting) Unwrap() http.ResponseWriter { return n.ResponseWriter }

// answered keeps the status of an answer that middleware in front has buffered. Only that
// middleware may send it: gin's own writer has neither the status nor the final headers yet.
type answered struct {
	gin.ResponseWriter
	status int
}

func (answered) Written() bool { return true }

// WriteHeader repeats the inbox's status, since the caller may be the middleware that sends it.
func (a answered) WriteHeader(int) { a.ResponseWriter.WriteHeader(a.status) }
