package property_test

import (
	"bytes"
	"context"
	"io"
	"log"
	"net"
	"net/http"
	"sync"
	"syscall"
	"time"
)

type dial string

const (
	connects dial = "connects"
	refused  dial = "refused"
	stalls   dial = "connects after the client has given up"
)

type baseKind string

const (
	direct  baseKind = "http.Transport"
	wrapped baseKind = "a wrapper"
	signing baseKind = "a wrapper that sets GetBody"
)

// network joins net/http's client and server by pipes, which a synctest bubble
// can wait on. It is also the server's listener.
type network struct {
	client *http.Transport
	server *http.Server
	conns  chan net.Conn

	mu    sync.Mutex
	dials []dial
	once  sync.Once
}

func connect(s *scenario, handler http.Handler) *network {
	protocols := new(http.Protocols)
	protocols.SetHTTP1(!s.HTTP2)
	protocols.SetUnencryptedHTTP2(s.HTTP2)
	n := &network{conns: make(chan net.Conn), dials: s.Dials}
	n.client = &http.Transport{DialContext: n.dial, Protocols: protocols}
	n.server = &http.Server{Handler: handler, Protocols: protocols, ErrorLog: log.New(io.Discard, "", 0)}
	go func() { _ = n.server.Serve(n) }()
	return n
}

func (n *network) dial(context.Context, string, string) (net.Conn, error) {
	next := connects
	n.mu.Lock()
	if len(n.dials) > 0 {
		next, n.dials = n.dials[0], n.dials[1:]
	}
	n.mu.Unlock()
	switch next {
	case refused:
		return nil, &net.OpError{Op: "dial", Net: "tcp", Err: syscall.ECONNREFUSED}
	case stalls:
		time.Sleep(attemptTimeout*3/2 + time.Millisecond)
	}
	near, far := net.Pipe()
	n.conns <- far
	return near, nil
}

func (n *network) Accept() (net.Conn, error) {
	if conn, ok := <-n.conns; ok {
		return conn, nil
	}
	return nil, net.ErrClosed
}

func (n *network) Close() error   { n.once.Do(func() { close(n.conns) }); return nil }
func (n *network) Addr() net.Addr { return &net.UnixAddr{Name: "pipe"} }

func (n *network) stop() {
	n.client.CloseIdleConnections()
	_ = n.server.Close()
}

func (n *network) base(kind baseKind) http.RoundTripper {
	switch kind {
	case wrapped:
		return roundTripFunc(n.client.RoundTrip)
	case signing:
		return roundTripFunc(func(req *http.Request) (*http.Response, error) {
			signed, err := buffered(req)
			if err != nil {
				return nil, err
			}
			return n.client.RoundTrip(signed)
		})
	}
	return n.client
}

// buffered returns a copy of req whose body is in memory, with a GetBody.
func buffered(req *http.Request) (*http.Request, error) {
	copied := req.Clone(req.Context())
	if req.Body == nil || req.Body == http.NoBody {
		return copied, nil
	}
	defer req.Body.Close()
	body, err := io.ReadAll(req.Body)
	copied.GetBody = func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(body)), nil }
	copied.Body, _ = copied.GetBody()
	return copied, err
}
