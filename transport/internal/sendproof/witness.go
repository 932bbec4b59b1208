// Package sendproof proves that a write was not sent, and stops net/http from
// sending it twice.
//
// An error's type proves nothing: a deadline looks the same before and after
// the write. The evidence is net/http's client trace. A base that fires no trace
// gives none, and its errors leave the write in doubt.
package sendproof

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/textproto"
	"sync"
	"sync/atomic"
)

// ErrResendStopped is the cause of an attempt that net/http tried to repeat.
var ErrResendStopped = errors.New("the connection or stream broke before the answer")

// Target is the attempt that a witness stops.
type Target interface {
	Abort(cause error)
	// Traced says that the base has asked for the trace, as net/http does first of all.
	Traced()
	// Connected hears of each connection that the attempt is about to use.
	Connected(httptrace.GotConnInfo)
	// Writing hears that the headers are written. HTTP/1 still holds them in its buffer.
	Writing()
}

// Write describes the attempt that is watched.
type Write struct {
	direct    bool // the base is an *http.Transport, with nothing around it
	hasBody   bool
	bulky     bool // its body may take more than one write to the connection
	cleartext bool
	read      bool // it changes nothing, so only its connection is noted
}

// Describe describes an attempt of req.
func Describe(req *http.Request, direct, read bool) Write {
	const writeBuffer = 4 << 10
	hasBody := req.Body != nil && req.Body != http.NoBody
	return Write{
		direct: direct, hasBody: hasBody, bulky: hasBody && (req.ContentLength <= 0 || req.ContentLength > writeBuffer/2),
		cleartext: req.URL.Scheme == "http", read: read,
	}
}

// Witness watches one attempt. Its hooks run on net/http's goroutines.
type Witness struct {
	target Target
	trace  httptrace.ClientTrace // filled in when it is first asked for
	conn   net.Conn              // the latest; mu guards it
	hooked sync.Once
	asked  atomic.Bool
	write  Write

	mu        sync.Mutex
	sends     int32 // requests whose headers were written
	answers   int32
	traced    bool // the base asked for a connection
	connected bool
	reused    bool
	wrote     bool // the headers were written to conn
	interim   bool // an answer began with a 1xx, after which HTTP/2 may still repeat the request
	http2     bool
	doubt     bool
	dismissed bool
	gaveUp    bool // it timed out while it waited for a connection
	withheld  bool // it was stopped between getting its connection and using it
	sealed    bool // the attempt has been reported as not sent

	restoresLinger bool // see [Witness.DropUnsentOnClose]
}

// Init says which attempt the witness watches.
func (w *Witness) Init(target Target, write Write) { w.target, w.write = target, write }

// Join returns a context whose trace is the witness's, composed with that of ctx.
func (w *Witness) Join(ctx context.Context) context.Context {
	w.hooked.Do(w.hook)
	return httptrace.WithClientTrace(ctx, &w.trace)
}

// IsTraceKey reports whether a context is being asked for its trace. One that
// answers with [Witness.Trace] saves a context.
func IsTraceKey(key any) bool { return key == traceKey }

// Trace returns the trace, for the base.
func (w *Witness) Trace() *httptrace.ClientTrace {
	w.hooked.Do(w.hook)
	if !w.asked.Swap(true) {
		w.target.Traced()
	}
	return &w.trace
}

func (w *Witness) hook() {
	w.trace = httptrace.ClientTrace{GetConn: w.getConn, GotConn: w.gotConn, WroteHeaders: w.wroteHeaders}
	if w.write.bulky && !w.write.cleartext {
		w.trace.WroteRequest = w.wroteRequest
	}
	if w.write.read {
		return
	}
	// A layer or a dialer may make a request of its own with this context, which
	// only its answer tells from a first send.
	w.trace.GotFirstResponseByte = w.gotAnswer
	if w.write.direct && w.write.hasBody {
		return // without GetBody, net/http cannot repeat it
	}
	w.trace.Got1xxResponse = w.gotInterimAnswer
	if w.write.cleartext {
		w.trace.WroteHeaderField = w.wroteField
	}
}

// traceKey is the key under which httptrace looks for a trace.
var traceKey = func() any {
	var spy keySpy
	httptrace.ContextClientTrace(&spy)
	return spy.key
}()

type keySpy struct {
	context.Context
	key any
}

func (s *keySpy) Value(key any) any {
	s.key = key
	return nil
}

func (w *Witness) getConn(string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.traced = true
}

// gotConn after an unanswered send means that net/http is about to repeat it.
// After a verdict of "not sent", it means that a base has left the request running.
func (w *Witness) gotConn(info httptrace.GotConnInfo) {
	w.mu.Lock()
	w.traced, w.connected = true, true
	resend := (w.sends > w.answers || w.interim) && !w.dismissed
	w.doubt = w.doubt || resend
	sealed, http2 := w.sealed, w.http2
	if !resend { // the connection that matters is the one that broke
		w.conn, w.reused, w.wrote = info.Conn, info.Reused, false
	}
	w.mu.Unlock()
	if !resend && !sealed {
		w.target.Connected(info)
		return
	}
	w.target.Abort(ErrResendStopped)

	// HTTP/2 checks the context before it writes, and shares its connection.
	// HTTP/1 races the context, and a request that was left running ignores it.
	if secure, ok := info.Conn.(*tls.Conn); ok {
		http2 = secure.ConnectionState().NegotiatedProtocol == "h2"
	}
	if info.Conn != nil && (sealed || !http2) {
		_ = info.Conn.Close()
	}
}

func (w *Witness) wroteField(name string, _ []string) {
	if name == ":method" {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.http2 = true
	}
}

func (w *Witness) wroteHeaders() {
	w.mu.Lock()
	w.wrote = true
	if !w.write.read {
		w.sends++
	}
	conn, reused := w.conn, w.reused
	w.mu.Unlock()
	if !reused && writeFailed(conn) {
		awaitAlert(conn)
	}
	w.target.Writing()
}

func (w *Witness) wroteRequest(info httptrace.WroteRequestInfo) {
	if info.Err == nil {
		return
	}
	// HTTP/1 hides the error's type, and HTTP/2 has other writers.
	link := w.Link()
	if secure, ok := link.Conn.(*tls.Conn); ok && !link.Reused &&
		(is[*net.OpError](info.Err) || secure.ConnectionState().NegotiatedProtocol != "h2" && writeFailed(secure)) {
		awaitAlert(secure)
	}
}

func (w *Witness) gotAnswer() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.answers++
	w.restoreLinger()
}

func (w *Witness) gotInterimAnswer(int, textproto.MIMEHeader) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.interim = true
	return nil
}

// Link is what the trace has told of an attempt's connection.
type Link struct {
	Conn    net.Conn
	Waiting bool // it has asked for a connection, and has none yet
	Reused  bool
	Wrote   bool // its headers were written
}

// Link returns the attempt's latest connection.
func (w *Witness) Link() Link {
	w.mu.Lock()
	defer w.mu.Unlock()
	return Link{Conn: w.conn, Waiting: w.gaveUp || w.traced && !w.connected, Reused: w.reused, Wrote: w.wrote}
}

// GiveUpWaiting reports whether the attempt still has no connection. Once it has
// said so it always will, so that one which arrives just then is not used.
func (w *Witness) GiveUpWaiting() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.gaveUp = w.gaveUp || w.traced && !w.connected
	return w.gaveUp
}

// Explain returns the base's error, with its cause if net/http has lost that.
func (w *Witness) Explain(err error) error {
	link := w.Link()
	if alert := lateRefusal(link.Conn, link.Reused, err); alert != nil && !errors.Is(err, alert) {
		return fmt.Errorf("%w (%w)", alert, err)
	}
	return asClientTells(err)
}

// Withhold stops a write. From within [Target.Connected], that is before any of it leaves.
// HTTP/2 checks the context before it writes. HTTP/1 races it, so its connection is closed.
func (w *Witness) Withhold(cause error, http2 bool) {
	w.mu.Lock()
	w.withheld = w.withheld || w.sends == 0 && w.write.direct
	conn := w.conn
	w.mu.Unlock()
	w.target.Abort(cause)
	if conn != nil && !http2 {
		_ = conn.Close()
	}
}

// ForbidsResend reports whether the write has been sent and not answered.
func (w *Witness) ForbidsResend() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.sends > w.answers || w.interim
}

// Dismiss ends the guard, when a witness nearer the base takes over.
func (w *Witness) Dismiss() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.dismissed = true
}

// Doubt notes that something below may have sent the write unseen.
func (w *Witness) Doubt() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.doubt = true
}

// Repeated reports whether more than one request may have left, so that the
// last answer does not speak for the attempt.
func (w *Witness) Repeated() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.doubt || w.sends > 1
}

// Doubted reports whether [Witness.Doubt] was called, or a repeat stopped.
func (w *Witness) Doubted() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.doubt
}

// TakeOnTrust reports whether a base's own word that nothing was sent agrees
// with what was seen. If so, nothing can be sent later.
func (w *Witness) TakeOnTrust() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.sealed = !w.doubt && !w.connected
	return w.sealed
}

// NotSent reports whether an attempt that failed with err provably left the
// downstream untouched. If so, nothing can be sent later. interrupted says that
// it was cancelled or timed out.
func (w *Witness) NotSent(err error, interrupted bool) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.sealed = w.notSent(err, interrupted)
	return w.sealed
}

func (w *Witness) notSent(err error, interrupted bool) bool {
	switch {
	case w.doubt || w.answers > 0 || w.sends > 1:
		return false
	case !w.traced:
		return rejectedUnsent(err)
	case !w.connected, w.withheld, lateRefusal(w.conn, w.reused, err) != nil:
		return true
	case w.write.direct && w.sends == 0 && !interrupted:
		// Only a cancelled request is returned while its headers may still be written.
		return true
	}
	return unprocessed(err)
}
