// Package relay stands between a client and a server, and fails as a network does.
package relay

import (
	"context"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"testing"
)

// Dialer is a DialContext for http.Transport.
type Dialer = func(ctx context.Context, network, address string) (net.Conn, error)

// A Relay passes bytes on, until it is told otherwise. The client's side of each
// connection is a pipe, so a relay also works in a testing/synctest bubble.
type Relay struct {
	dial    Dialer
	running sync.WaitGroup

	mu      sync.Mutex
	links   []*link
	cuts    []int64
	trickle bool
}

type link struct {
	client, server net.Conn
	forgotten      atomic.Bool
	resets         atomic.Bool
	closed         atomic.Bool
}

// New returns a relay to what dial reaches. It is closed when the test ends.
func New(t testing.TB, dial Dialer) *Relay {
	r := &Relay{dial: dial}
	t.Cleanup(func() {
		r.HangUp()
		r.running.Wait()
	})
	return r
}

// Dial makes a connection through the relay.
func (r *Relay) Dial(ctx context.Context, network, address string) (net.Conn, error) {
	server, err := r.dial(ctx, network, address)
	if err != nil {
		return nil, err
	}
	near, far := net.Pipe()
	l := &link{client: far, server: server}

	r.mu.Lock()
	defer r.mu.Unlock()
	r.links = append(r.links, l)
	var answers io.Reader = server
	if len(r.cuts) > 0 {
		answers, r.cuts = io.LimitReader(server, r.cuts[0]), r.cuts[1:]
	}
	size := 32 << 10
	if r.trickle {
		size = 7
	}
	r.running.Go(func() { l.pass(server, far, size, true) })
	r.running.Go(func() { l.pass(far, answers, size, false) })
	return near, nil
}

func (l *link) pass(to io.Writer, from io.Reader, size int, fromClient bool) {
	defer l.close()
	for buffer := make([]byte, size); ; {
		n, err := from.Read(buffer)
		if l.forgotten.Load() {
			if err != nil || fromClient && l.resets.Load() {
				return
			}
			continue
		}
		if n > 0 {
			if _, err := to.Write(buffer[:n]); err != nil {
				return
			}
		}
		if err != nil {
			return
		}
	}
}

func (l *link) close() {
	l.closed.Store(true)
	_ = l.client.Close()
	_ = l.server.Close()
}

// Forget makes every connection so far swallow all bytes, as a NAT does that has
// dropped it. With reset, the client's next bytes end the connection instead.
// New connections work.
func (r *Relay) Forget(reset bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, l := range r.links {
		l.resets.Store(reset)
		l.forgotten.Store(true)
	}
}

// HangUp closes every connection so far.
func (r *Relay) HangUp() {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, l := range r.links {
		l.close()
	}
}

// CutAnswers ends each of the next connections after so many bytes from the server.
func (r *Relay) CutAnswers(after ...int64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.cuts = after
}

// Trickle makes new connections pass a few bytes at a time.
func (r *Relay) Trickle() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.trickle = true
}

// Connections returns how many connections have been made, and how many are open.
func (r *Relay) Connections() (made, open int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, l := range r.links {
		if !l.closed.Load() {
			open++
		}
	}
	return len(r.links), open
}
