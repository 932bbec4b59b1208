package transport

import (
	"context"
	"errors"
	"net"
	"net/http"
	"net/http/httptrace"
	"sync/atomic"
	"time"

	"github.com/saferetry/saferetry/circuit"
	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport/internal/deadline"
	"github.com/saferetry/saferetry/transport/internal/drain"
	"github.com/saferetry/saferetry/transport/internal/pool"
	"github.com/saferetry/saferetry/transport/internal/replay"
	"github.com/saferetry/saferetry/transport/internal/sendproof"
)

// link is what the attempt nearest the base keeps about its connection. It
// serves the pool, the clock and the host's health.
type link struct {
	send  *send // nil for an attempt that a lower one will take over
	began pool.Mark
}

// watch is what an attempt needs only if its base traces it, or it fails.
type watch struct {
	sendproof.Witness
	upload atomic.Pointer[drain.Watch]
}

// witness returns the attempt's watch, and makes it at its first use.
func (a *attempt) witness() *watch {
	if a.watch.Load() == nil {
		w := new(watch)
		w.Init(a, a.write)
		a.watch.CompareAndSwap(nil, w)
	}
	return a.watch.Load()
}

// wasRepeated is [sendproof.Witness.Repeated].
func (a *attempt) wasRepeated() bool {
	w := a.watch.Load()
	return w != nil && w.Repeated()
}

const (
	// A connection that was idle for longIdle, and is then silent for idleDoubt,
	// may have been forgotten by a NAT, and so may those idle beside it. They are
	// closed before more writes go into them, since an unkeyed one would be lost.
	longIdle  = 5 * time.Second
	idleDoubt = 250 * time.Millisecond

	// longSilence is how long a caller must have waited for its cancellation to
	// cast doubt on the connection.
	longSilence = time.Second
)

// attach begins the link, just before the attempt goes to the base.
func (a *attempt) attach(s *send) {
	if !a.tentative {
		a.link.send, a.link.began = s, a.x.host.pool.Begin()
	}
}

func (a *attempt) use() pool.Use {
	l := a.witness().Link()
	return pool.Use{Base: a.link.send.next, URL: a.req.URL, Began: a.link.began, Conn: l.Conn, Reused: l.Reused, Stuck: !l.Wrote}
}

// stopIfLate stops a write whose time is up by the clock, and reports whether it did.
func (a *attempt) stopIfLate() bool {
	if a.link.send == nil || a.x.call.read || !a.isLate() {
		return false
	}
	a.witness().Withhold(deadline.After(0, max(a.x.call.clock.Now()-a.began, 1).Round(time.Millisecond)).Err(), a.use().IsHTTP2())
	return true
}

// Writing is the last moment at which a write that is late can be stopped. A process may
// have been frozen since [attempt.Connected], while the request waited for the goroutine
// that writes it.
func (a *attempt) Writing() {
	if !a.marks.has(returned) {
		a.stopIfLate()
	}
}

// Connected is the last moment at which a late write can be stopped and proved unsent. It
// also keeps a write from outliving its connection, notes a connection that has been
// idle for long, and begins to watch an upload that may wait in its buffers.
func (a *attempt) Connected(info httptrace.GotConnInfo) {
	if a.marks.has(returned) {
		return // the base has left the request running
	}
	if a.stopIfLate() {
		return
	}
	if op := a.x.call.op; a.link.send != nil && op != nil && (op.Declared() || a.x.longestSettle() > 0) { // a lookup may follow
		a.witness().DropUnsentOnClose(a.use().IsHTTP2() || a.req.Header["Expect"] != nil)
	}
	if a.link.send == nil || !a.isBulky() && info.IdleTime < longIdle {
		return
	}
	use, host := a.use(), &a.x.host.pool
	if info.IdleTime >= longIdle && !use.IsHTTP2() {
		host.Suspect(use, idleDoubt)
	}
	if !a.isBulky() {
		return
	}
	timeout := a.deadline.Left(a.began)
	a.witness().upload.Swap(drain.Start(drain.Upload{
		Conn: info.Conn, HTTP2: use.IsHTTP2(), Clock: &a.x.call.clock, Every: min(max(timeout/8, time.Millisecond), time.Second),
		Given: a.reader().Given, Moved: host.Moved, Alone: func() bool { return host.SilentSince(use.Began) },
	})).Stop()
	if a.marks.has(returned) {
		a.settleLink()
	}
}

// isBulky reports whether the request's body may be more than a socket takes at once.
func (a *attempt) isBulky() bool {
	return a.reader() != nil && (a.req.ContentLength <= 0 || a.req.ContentLength > replay.SmallBody)
}

// settleLink says that the base has returned.
func (a *attempt) settleLink() {
	a.marks.add(returned)
	if w := a.watch.Load(); w != nil {
		w.upload.Load().Stop()
	}
}

// suspect notes that an attempt, which goes on waiting, has had no answer for long.
func (a *attempt) suspect() {
	if a.link.send != nil {
		use := a.use()
		use.Stuck = false // it still needs the connection
		a.x.host.pool.Suspect(use, 0)
	}
}

// answered tells the pool of a response.
func (a *attempt) answered(resp *http.Response) {
	if a.link.send == nil {
		return
	}
	host := &a.x.host.pool
	host.Answered()
	a.noteGetBodyUse()
	if resp.StatusCode == http.StatusMisdirectedRequest { // RFC 9110, 15.5.20
		use := a.use()
		afterClose(resp, func() { host.Wrong(use) })
	}
}

// unanswered keeps the next attempt off a connection that may have caused r,
// and spares the host's breaker what says nothing more about the host.
func (a *attempt) unanswered(r *result, interrupted bool) {
	if a.link.send == nil || r.Outcome == policy.Permanent || a.reader().Failed() {
		return
	}
	use, host := a.use(), &a.x.host.pool
	_, ourTimeout := errors.AsType[*deadline.Error](r.err)
	switch {
	case a.witness().Link().Waiting:
		// The dial goes on, and may serve the retry: net.Dialer gives a dead first
		// address 15 s. If the retry cannot connect either, that one counts.
		if ourTimeout && a.x.defaultAttempt && a.x.call.sends.Load() == 1 && a.x.timeLeft() > 0 && a.x.canSpend() {
			r.health = circuit.Ignored
		}
	case interrupted && !ourTimeout && !errors.Is(r.err, sendproof.ErrResendStopped):
		if errors.Is(r.err, context.DeadlineExceeded) || a.x.call.clock.Now()-a.began >= longSilence {
			host.Suspect(use, 0)
		}
	case isTimeout(r.err) || !use.IsHTTP2(): // any other error of HTTP/2 came from a live peer, or ended the connection
		if host.Dead(use) {
			r.health = circuit.Ignored
		}
	}
}

func isTimeout(err error) bool {
	timeout, ok := errors.AsType[net.Error](err)
	return ok && timeout.Timeout()
}
