// Package drain sees an upload move after its bytes have left the request's body.
//
// Megabytes can wait in the socket's buffer or in an HTTP/2 window, where no Read
// of the body shows that the server is still taking them. The kernel's counters do.
package drain

import (
	"net"
	"sync"
	"syscall"
	"time"

	"github.com/saferetry/saferetry/transport/internal/deadline"
	"github.com/saferetry/saferetry/transport/internal/replay"
)

// Upload describes one attempt's upload.
type Upload struct {
	Conn  net.Conn
	HTTP2 bool
	Clock *deadline.Clock
	Every time.Duration // the time between two looks

	Given func() int64 // the number of bytes read from the body so far
	Alone func() bool  // whether no other answer can have come over the connection
	Moved func()       // hears of each move
}

// counters are those of a TCP socket, in bytes.
type counters struct {
	acked    uint64
	queued   uint64 // written, and not yet acknowledged
	received uint64
	window   uint64 // the room that the peer offers past acked
}

// An HTTP/2 server tells that it has read on only by small frames, which are
// encrypted. These bounds keep other traffic from passing for them for long.
const (
	bodyPerFrameByte = 32      // the least of the body that one received byte stands for
	slowestRate      = 8 << 10 // bytes a second
)

// Watch credits a clock with the time in which its upload moves.
type Watch struct {
	upload Upload
	socket syscall.RawConn

	mu      sync.Mutex
	timer   *time.Timer // nil once it is stopped
	looked  time.Duration
	moved   time.Duration
	last    counters
	given   int64
	end     uint64 // the count of acked at which the body's bytes so far have all arrived
	frames  uint64 // received bytes that were taken for progress
	guessed time.Duration

	hasLooked bool
}

// Start begins to watch. It returns nil if the connection has no counters to read.
func Start(u Upload) *Watch {
	socket := socketOf(u.Conn)
	if socket == nil {
		return nil
	}
	now, ok := countersOf(socket)
	if !ok {
		return nil
	}
	w := &Watch{upload: u, socket: socket, last: now, looked: u.Clock.Elapsed()}
	w.moved = w.looked
	w.mu.Lock()
	defer w.mu.Unlock()
	w.timer = time.AfterFunc(u.Every, w.look)
	return w
}

func socketOf(conn net.Conn) syscall.RawConn {
	for {
		switch c := conn.(type) {
		case syscall.Conn:
			socket, _ := c.SyscallConn() // nil after an error
			return socket
		case interface{ NetConn() net.Conn }:
			conn = c.NetConn()
		default:
			return nil
		}
	}
}

// Stop ends the watch. A nil watch ignores it.
func (w *Watch) Stop() {
	if w == nil {
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.timer != nil {
		w.timer.Stop()
		w.timer = nil
	}
}

func (w *Watch) look() {
	w.mu.Lock()
	defer w.mu.Unlock()
	now, ok := countersOf(w.socket)
	if w.timer == nil || !ok {
		return
	}
	clock := w.upload.Clock
	if given := w.upload.Given(); given != w.given {
		w.given, w.end = given, now.acked+now.queued
	}
	if w.hasMoved(now, clock.Elapsed()-w.looked) {
		// The first look sees every upload move, even one that took no time, and a
		// small body never waits. To credit those would take a slow server for a slow upload.
		if w.hasLooked && w.given > replay.SmallBody {
			w.moved = clock.Uploaded(w.moved)
		}
		w.upload.Moved()
	}
	w.last, w.looked, w.hasLooked = now, clock.Elapsed(), true
	w.timer.Reset(w.upload.Every)
}

func (w *Watch) hasMoved(now counters, since time.Duration) bool {
	if !w.upload.HTTP2 {
		return now.acked+now.window > w.last.acked+w.last.window || now.acked > w.last.acked
	}
	if now.acked > w.last.acked && w.last.acked < w.end {
		return true
	}
	if now.received == w.last.received || !w.upload.Alone() {
		return false
	}
	w.frames += now.received - w.last.received
	w.guessed += since
	given := uint64(w.given) //nolint:gosec // a count
	return w.frames <= given/bodyPerFrameByte && w.guessed.Seconds() <= float64(given)/slowestRate
}
