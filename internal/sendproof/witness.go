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
	"net/http/httptrace"
	"net/textproto"
	"sync"
)

// ErrResendStopped is the cause of an attempt that net/http tried to repeat.
var ErrResendStopped = errors.New("the connection or stream broke before the answer")

// Target is the attempt that a witness stops.
type Target interface {
	Abort(cause error)
}

// Witness watches one attempt. Its hooks run on net/http's goroutines.
type Witness struct {
	target Target
	direct bool
	trace  httptrace.ClientTrace

	mu         sync.Mutex
	traced     bool // the base asked for a connection
	connected  bool
	sends      int // requests whose headers were written
	answers    int
	unanswered bool
	doubt      bool
	dismissed  bool
}

// Watch starts the watch, and returns a context that carries the trace, or nil
// if [Witness.Value] suffices. direct says that the base is an *http.Transport,
// with nothing around it that might send requests of its own.
func (w *Witness) Watch(ctx context.Context, target Target, direct, hasBody bool) context.Context {
	w.target, w.direct = target, direct
	w.trace.GetConn, w.trace.GotConn, w.trace.WroteHeaders = w.getConn, w.gotConn, w.wroteHeaders
	if !direct {
		w.trace.GotFirstResponseByte = w.gotAnswer
		if !hasBody {
			w.trace.Got1xxResponse = w.gotInterimAnswer
		}
	}
	if httptrace.ContextClientTrace(ctx) == nil {
		return nil
	}
	return httptrace.WithClientTrace(ctx, &w.trace) // composes it with the caller's
}

// Value answers a context's look-up of the trace, which saves a context.
func (w *Witness) Value(key any) (*httptrace.ClientTrace, bool) {
	return &w.trace, w.target != nil && key == traceKey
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
func (w *Witness) gotConn(info httptrace.GotConnInfo) {
	w.mu.Lock()
	w.traced, w.connected = true, true
	resend := w.unanswered && !w.dismissed
	w.doubt = w.doubt || resend
	w.mu.Unlock()
	if !resend {
		return
	}
	w.target.Abort(ErrResendStopped)

	// HTTP/2 checks the context before it writes. HTTP/1 races it, so its
	// connection must go too. Cleartext HTTP/2 cannot be told from HTTP/1 here.
	if secure, ok := info.Conn.(*tls.Conn); ok && secure.ConnectionState().NegotiatedProtocol == "h2" {
		return
	}
	if info.Conn != nil {
		_ = info.Conn.Close()
	}
}

func (w *Witness) wroteHeaders() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.sends++
	w.unanswered = w.sends > w.answers // on HTTP/2 the answer can overtake this hook
}

func (w *Witness) gotAnswer() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.answers++
	w.unanswered = false
}

// gotInterimAnswer takes back gotAnswer: HTTP/2 repeats a request after a 103.
func (w *Witness) gotInterimAnswer(int, textproto.MIMEHeader) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.unanswered = true
	return nil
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

// SawNothing reports whether no request was seen to get a connection. That alone is no proof.
func (w *Witness) SawNothing() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return !w.doubt && !w.connected
}

// NotSent reports whether an attempt that failed with err provably left the
// downstream untouched. interrupted says that it was cancelled or timed out.
func (w *Witness) NotSent(err error, interrupted bool) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	switch {
	case w.doubt || w.answers > 0 || w.sends > 1:
		return false
	case !w.traced:
		return rejectedUnsent(err)
	case !w.connected:
		return true
	case w.direct && w.sends == 0 && !interrupted:
		// Only a cancelled request is returned while its headers may still be written.
		return true
	}
	return unprocessed(err)
}
