package rawhttp2

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"
	"testing"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"
)

// Arrival is one request whose headers reached the server.
type Arrival struct {
	Key, Body string
}

// Server plays one reply for each request, and then applies the rest with a 201.
type Server struct {
	URL string

	trust *tls.Config // nil in cleartext

	mu       sync.Mutex
	script   []Reply
	arrivals []Arrival
	applied  int
	held     []func()
}

// Start starts a server that stops when the test ends.
func Start(t *testing.T, secure bool, script ...Reply) *Server {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	s := &Server{URL: "http://" + listener.Addr().String(), script: script}
	if secure {
		certificate, roots := identity()
		s.URL, s.trust = "https://"+listener.Addr().String(), &tls.Config{RootCAs: roots}
		listener = tls.NewListener(listener, &tls.Config{Certificates: certificate, NextProtos: []string{"h2"}})
	}
	var running sync.WaitGroup
	running.Go(func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			context.AfterFunc(t.Context(), func() { _ = conn.Close() })
			running.Go(func() { s.serve(conn) })
		}
	})
	t.Cleanup(func() {
		_ = listener.Close()
		running.Wait()
	})
	return s
}

// identity borrows httptest's certificate for 127.0.0.1.
var identity = sync.OnceValues(func() ([]tls.Certificate, *x509.CertPool) {
	lender := httptest.NewTLSServer(nil)
	defer lender.Close()
	roots := x509.NewCertPool()
	roots.AddCert(lender.Certificate())
	return lender.TLS.Certificates, roots
})

// Base returns a net/http transport that reaches the server.
func (s *Server) Base() *http.Transport {
	base := &http.Transport{TLSClientConfig: s.trust.Clone(), Protocols: new(http.Protocols)}
	base.Protocols.SetHTTP2(true)
	base.Protocols.SetUnencryptedHTTP2(true)
	return base
}

// XNetBase returns an x/net transport that reaches the server.
//
//nolint:staticcheck // deprecated, and still in use as a base
func (s *Server) XNetBase() http.RoundTripper {
	if s.trust != nil {
		return &http2.Transport{TLSClientConfig: s.trust.Clone()}
	}
	return &http2.Transport{AllowHTTP: true, DialTLSContext: func(ctx context.Context, network, address string, _ *tls.Config) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, network, address)
	}}
}

// Arrivals returns the requests so far.
func (s *Server) Arrivals() (arrivals []Arrival) {
	s.update(func() { arrivals = slices.Clone(s.arrivals) })
	return arrivals
}

// Applied returns how many of them took effect.
func (s *Server) Applied() (applied int) {
	s.update(func() { applied = s.applied })
	return applied
}

// Release runs the steps that [Hold] put off.
func (s *Server) Release() {
	var held []func()
	s.update(func() { held, s.held = s.held, nil })
	for _, run := range held {
		run()
	}
}

func (s *Server) update(change func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change()
}

type connection struct {
	server  *Server
	conn    net.Conn
	framer  *http2.Framer
	writing sync.Mutex
}

type stream struct {
	*connection
	id      uint32
	arrival int
	reply   Reply
}

func (s *Server) serve(conn net.Conn) {
	defer conn.Close()
	if _, err := io.CopyN(io.Discard, conn, int64(len(http2.ClientPreface))); err != nil {
		return
	}
	c := &connection{server: s, conn: conn, framer: http2.NewFramer(conn, conn)}
	c.framer.ReadMetaHeaders = hpack.NewDecoder(4096, nil)
	const window = 1 << 30 // so that flow control needs no more thought
	_ = c.framer.WriteSettings(http2.Setting{ID: http2.SettingInitialWindowSize, Val: window})
	_ = c.framer.WriteWindowUpdate(0, window)

	streams := map[uint32]*stream{}
	for frame, err := c.framer.ReadFrame(); err == nil; frame, err = c.framer.ReadFrame() {
		switch f := frame.(type) {
		case *http2.SettingsFrame:
			if !f.IsAck() {
				c.writing.Lock()
				_ = c.framer.WriteSettingsAck()
				c.writing.Unlock()
			}
		case *http2.MetaHeadersFrame:
			opened := c.open(f)
			streams[f.StreamID] = opened
			if opened.reply.Early || f.StreamEnded() {
				opened.run(opened.reply.Steps)
			}
		case *http2.DataFrame:
			open := streams[f.StreamID]
			s.update(func() { s.arrivals[open.arrival].Body += string(f.Data()) })
			if !open.reply.Early && f.StreamEnded() {
				open.run(open.reply.Steps)
			}
		}
	}
}

func (c *connection) open(f *http2.MetaHeadersFrame) *stream {
	opened := &stream{connection: c, id: f.StreamID, reply: After(Apply, Status(http.StatusCreated))}
	var arrival Arrival
	for _, field := range f.RegularFields() {
		if field.Name == "idempotency-key" {
			arrival.Key = field.Value
		}
	}
	s := c.server
	s.update(func() {
		opened.arrival, s.arrivals = len(s.arrivals), append(s.arrivals, arrival)
		if len(s.script) > 0 {
			opened.reply, s.script = s.script[0], s.script[1:]
		}
	})
	return opened
}
