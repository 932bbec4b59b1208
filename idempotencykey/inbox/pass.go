package inbox

import (
	"bufio"
	"maps"
	"net"
	"net/http"
	"slices"

	"github.com/saferetry/saferetry/idempotencykey"
)

// guard says which requests of a method the inbox runs once.
type guard int

const (
	guardNever   guard = iota
	guardIfKeyed       // a request without a key passes through
	guardAlways        // a request without a key is refused, unless keys are optional
)

// guardOf follows the sender, which adds a key to every method that is neither a read
// nor idempotent, and then repeats it. Methods are case-sensitive there too.
func (s *settings) guardOf(method string) guard {
	if slices.Contains(s.methods, method) {
		return guardAlways
	}
	switch {
	case method == http.MethodPost, method == http.MethodPatch:
		return guardAlways
	case method == http.MethodPut, method == http.MethodDelete, changesNothing(method):
		return guardNever
	}
	return guardIfKeyed
}

// changesNothing is true of reads, and of CONNECT, which only opens a tunnel.
func changesNothing(method string) bool {
	switch method {
	case "", http.MethodGet, http.MethodHead, http.MethodOptions, http.MethodTrace, "QUERY", http.MethodConnect:
		return true
	}
	return false
}

// pass runs a request of which the inbox keeps no record.
func (x *exchange) pass() error {
	if x.closes() {
		x.key, _ = idempotencykey.FromHeader(x.r.Header) // without a key the answer has no marker
		x.turnAway(unguarded)
		return nil
	}
	if changesNothing(x.r.Method) && x.r.Header[idempotencykey.Header] == nil {
		return x.next(x.w, x.r)
	}
	w := &unmarked{ResponseWriter: x.w}
	defer w.unmark() // the handler may have written nothing, or set trailers
	return x.next(w, x.unread())
}

// unmarked passes a response on at once, without the markers that its handler set. It
// has the optional methods of the server's writer, which handlers assert.
type unmarked struct {
	http.ResponseWriter
	written bool
}

func (u *unmarked) unmark() {
	maps.DeleteFunc(u.Header(), func(name string, _ []string) bool { return isMarker(name) })
}

func (u *unmarked) beforeBody() {
	if !u.written {
		u.written = true
		u.unmark()
	}
}

func (u *unmarked) WriteHeader(status int) {
	u.unmark()
	u.ResponseWriter.WriteHeader(status)
}

func (u *unmarked) Write(p []byte) (int, error) {
	u.beforeBody()
	return u.ResponseWriter.Write(p)
}

func (u *unmarked) Flush() { _ = u.FlushError() }

func (u *unmarked) FlushError() error {
	u.beforeBody()
	return http.NewResponseController(u.ResponseWriter).Flush()
}

func (u *unmarked) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	return http.NewResponseController(u.ResponseWriter).Hijack()
}

func (u *unmarked) CloseNotify() <-chan bool {
	if notifier, ok := u.ResponseWriter.(interface{ CloseNotify() <-chan bool }); ok {
		return notifier.CloseNotify()
	}
	return nil
}

func (u *unmarked) Unwrap() http.ResponseWriter { return u.ResponseWriter }
