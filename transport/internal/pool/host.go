// Package pool keeps attempts off connections that have proved dead or wrong.
//
// net/http cannot tell that a NAT has forgotten its idle HTTP/1 connections, or
// that an HTTP/2 connection swallows every byte, so it would hand them out again.
// Nothing here sends a request, or says whether one was sent.
package pool

import (
	"crypto/tls"
	"net"
	"net/http"
	"net/url"
	"reflect"
	"slices"
	"sync/atomic"
	"time"
)

// Host is what is known about the connections to one host. The zero value is
// ready, and is safe for concurrent use.
type Host struct {
	answers  atomic.Uint32
	renewals atomic.Uint32
	trouble  atomic.Pointer[trouble] // nil until the first renewal
	doubt    atomic.Pointer[doubt]
	moved    atomic.Pointer[time.Time] // when an upload was last seen to move
}

// Mark is a host's counts at one moment.
type Mark struct{ answers, renewals uint32 }

// Mark returns the counts as they are now.
func (h *Host) Mark() Mark { return Mark{h.answers.Load(), h.renewals.Load()} }

// Begin comes before each attempt goes to the base, and acts on a suspicion that
// still stands.
func (h *Host) Begin() Mark {
	if d := h.doubt.Load(); d != nil && !time.Now().Before(d.from) {
		h.settle(d)
	}
	return h.Mark()
}

// Answered notes that the host has answered an attempt.
func (h *Host) Answered() { h.answers.Add(1) }

// Moved notes that an upload to the host is moving.
func (h *Host) Moved() { h.moved.Store(new(time.Now())) }

// uploading reports whether an upload has moved lately. A slow one blocks an
// HTTP/2 connection for seconds at a time, though the connection is alive.
func (h *Host) uploading() bool {
	const lately = 10 * time.Second
	at := h.moved.Load()
	return at != nil && time.Since(*at) < lately
}

// SilentSince reports whether the host has answered no attempt since m.
func (h *Host) SilentSince(m Mark) bool { return h.answers.Load() == m.answers }

// Use is one attempt's use of a connection.
type Use struct {
	Base   http.RoundTripper
	URL    *url.URL
	Began  Mark
	Conn   net.Conn // nil if the attempt got none, or the base does not tell
	Reused bool
	Stuck  bool // not even the request's headers could be written
}

// IsHTTP2 reports whether the connection is known to carry HTTP/2.
func (u Use) IsHTTP2() bool {
	if secure, ok := u.Conn.(*tls.Conn); ok {
		return secure.ConnectionState().NegotiatedProtocol == "h2"
	}
	base, ok := u.Base.(*http.Transport)
	return ok && base.Protocols != nil && base.Protocols.UnencryptedHTTP2() && !base.Protocols.HTTP1()
}

type trouble struct {
	// turn guards the rest. It is a channel because it is held during a wait, and
	// a wait for a mutex stops the clock of testing/synctest.
	turn chan struct{}

	renewed time.Time
	retired []net.Conn // the last few HTTP/2 connections

	death   Mark // just after the first renewal since the host last answered
	counted bool // a failure has been blamed on the host for that death
}

// retiredLimit is how many retired connections are remembered. Forgetting one
// costs only a needless probe.
const retiredLimit = 4

func (h *Host) lock() *trouble {
	if h.trouble.Load() == nil {
		h.trouble.CompareAndSwap(nil, &trouble{turn: make(chan struct{}, 1)})
	}
	t := h.trouble.Load()
	t.turn <- struct{}{}
	return t
}

func (t *trouble) unlock() { <-t.turn }

// Dead says that an attempt got no answer over its connection. It sees to it
// that the next attempt takes a new one, and leaves running requests alone.
//
// Connections that die together are one failure of their host. Dead reports
// whether an earlier attempt has stood for that failure already.
func (h *Host) Dead(u Use) (counted bool) {
	if !u.leavesSuspects() {
		return false
	}
	t := h.lock()
	defer t.unlock()
	h.renew(t, u)
	if u.Reused && u.Began.answers == t.death.answers && u.Began.renewals < t.death.renewals {
		counted, t.counted = t.counted, true
	}
	return counted
}

// suspectEvery keeps an impatient caller from costing the others their connections.
const suspectEvery = time.Second

type doubt struct {
	use  Use
	from time.Time
}

// Suspect is [Host.Dead] for weaker evidence: the attempt is still waiting, or
// its caller gave up. It takes effect only if another attempt begins, after at
// least grace, and the host has answered nothing by then.
func (h *Host) Suspect(u Use, grace time.Duration) {
	if old := h.doubt.Load(); u.leavesSuspects() && h.stands(u) && (old == nil || !h.stands(old.use)) {
		h.doubt.CompareAndSwap(old, &doubt{use: u, from: time.Now().Add(grace)})
	}
}

// stands reports whether nothing has been answered or renewed since u began.
func (h *Host) stands(u Use) bool { return u.Began == h.Mark() }

func (h *Host) settle(d *doubt) {
	if h.stands(d.use) {
		t := h.lock()
		defer t.unlock()
		if h.stands(d.use) {
			if time.Since(t.renewed) < suspectEvery {
				return
			}
			h.renew(t, d.use)
		}
	}
	h.doubt.CompareAndSwap(d, nil)
}

// Wrong says that the connection leads to a server that does not serve the host.
// An HTTP/1 connection must be idle by now.
func (h *Host) Wrong(u Use) {
	if u.Conn != nil {
		t := h.lock()
		defer t.unlock()
		t.drop(u, false)
	}
}

// leavesSuspects is false for a new HTTP/1 connection. net/http has closed it,
// and dialled it only because none was idle.
func (u Use) leavesSuspects() bool { return u.Conn != nil && (u.Reused || u.IsHTTP2()) }

func (h *Host) renew(t *trouble, u Use) {
	first := h.renewals.Load() == u.Began.renewals
	if first || u.IsHTTP2() {
		t.drop(u, u.Stuck && h.SilentSince(u.Began) && !h.uploading())
	}
	if !first {
		return
	}
	h.renewals.Add(1)
	t.renewed = time.Now()
	if now := h.Mark(); now.answers != t.death.answers {
		t.death, t.counted = now, false
	}
}

// drop takes the connection of u, or those that were idle beside it, out of the pool.
func (t *trouble) drop(u Use, mayClose bool) {
	base, direct := u.Base.(*http.Transport)
	if !direct || !u.IsHTTP2() || !reflect.ValueOf(u.Conn).Comparable() {
		CloseIdle(u.Base)
		return
	}
	if slices.Contains(t.retired, u.Conn) {
		return
	}
	queues := base.HTTP2 != nil && base.HTTP2.StrictMaxConcurrentRequests // so a healthy connection holds requests back
	if blocked := retire(base, u.URL, u.Conn); blocked && mayClose && !queues {
		_ = u.Conn.Close() // it can write nothing, so it cannot even be marked
	} else if blocked {
		return
	}
	t.retired = append(t.retired[max(len(t.retired)+1-retiredLimit, 0):], u.Conn)
}

// CloseIdle closes the idle connections of base, if it has that method.
func CloseIdle(base http.RoundTripper) {
	if closer, ok := base.(interface{ CloseIdleConnections() }); ok {
		closer.CloseIdleConnections()
	}
}
