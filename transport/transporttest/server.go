package transporttest

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"testing"

	"github.com/saferetry/saferetry/idempotencykey"
)

// Config describes a [Server]. The zero Config is a faultless HTTP/1.1 server
// on a loopback port that honours keys.
type Config struct {
	Plan Plan

	// IgnoreKeys applies every write that arrives, whatever its key.
	IgnoreKeys bool

	// KeyHeader names the header that carries the key. Empty means Idempotency-Key.
	KeyHeader string

	// HTTP2 serves HTTP/2 over TLS, with a certificate that [Server.Base] trusts.
	HTTP2 bool

	// InMemory connects through pipes instead of sockets, so that the server
	// can run in a [testing/synctest] bubble, where hangs, timeouts and backoff
	// take no real time. Only [Server.Base] can reach it.
	InMemory bool
}

// A Server is a downstream that misbehaves to plan and keeps a ledger.
//
// It accepts any path. A read (GET, HEAD, OPTIONS, TRACE or QUERY) gets 200 and
// has no effect. Any other request is a write, answered with {"id":N}, where N
// counts the writes applied, and with 201 for a POST, else 200.
//
// Unless it ignores keys, it applies a keyed write once. A repeat gets the first
// answer again, with "Idempotent-Replayed: true", or 409 while the first is in
// progress; the same key on another method, path or body gets 422, and a
// malformed key 400. A body over 32 MiB gets 413 and stays out of the ledger.
type Server struct {
	// URL is the server's address, with no trailing slash.
	URL string

	config  Config
	ledger  ledger
	http    *httptest.Server
	dial    func(ctx context.Context, network, address string) (net.Conn, error)
	closing context.Context
	stop    context.CancelFunc
}

// NewServer starts a server that honours keys and plays script, one fault for
// each arrival, after which every request succeeds. It is closed when the test
// ends. For any other kind of server, use [Config.NewServer].
func NewServer(t testing.TB, script ...Fault) *Server {
	t.Helper()
	return Config{Plan: Plan{Script: script}}.NewServer(t)
}

// NewServer starts the server that c describes, and closes it when the test ends.
func (c Config) NewServer(t testing.TB) *Server {
	t.Helper()
	s, err := c.Start()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(s.Close)
	return s
}

// Start starts the server that c describes outside a test. The caller must close it.
func (c Config) Start() (*Server, error) {
	c.KeyHeader = cmp.Or(c.KeyHeader, idempotencykey.Header)
	s := &Server{config: c, ledger: ledger{keys: map[string]*record{}}}
	if err := s.SetPlan(c.Plan); err != nil {
		return nil, err
	}
	listener, err := s.listen()
	if err != nil {
		return nil, fmt.Errorf("transporttest: %w", err)
	}
	s.closing, s.stop = context.WithCancel(context.Background())
	s.http = &httptest.Server{
		Listener:    listener,
		EnableHTTP2: c.HTTP2,
		// Clients that give up halfway are expected here, and not worth a log line.
		Config: &http.Server{Handler: http.HandlerFunc(s.serve), ErrorLog: log.New(io.Discard, "", 0)},
	}
	if c.HTTP2 {
		s.http.StartTLS()
	} else {
		s.http.Start()
	}
	s.URL = s.http.URL
	return s, nil
}

func (s *Server) listen() (net.Listener, error) {
	if !s.config.InMemory {
		return net.Listen("tcp", "127.0.0.1:0")
	}
	pipes := newPipeListener()
	s.dial = pipes.dial
	return pipes, nil
}

// Base returns a new transport, with connections of its own, that reaches and
// trusts the server. Put it under the client being tested.
func (s *Server) Base() *http.Transport {
	base := &http.Transport{DialContext: s.dial, ForceAttemptHTTP2: true, MaxIdleConnsPerHost: 256}
	if s.config.HTTP2 {
		roots := x509.NewCertPool()
		roots.AddCert(s.http.Certificate())
		base.TLSClientConfig = &tls.Config{RootCAs: roots, ServerName: s.http.Certificate().DNSNames[0]}
	}
	return base
}

// SetPlan replaces the plan for later arrivals, to begin or end an outage.
// The ledger and the keys stay. After an error the old plan stays too.
func (s *Server) SetPlan(p Plan) error {
	if p.Mix[FailToConnect] > 0 || slices.Contains(p.Script, FailToConnect) {
		return errors.New("transporttest: a Server cannot play FailToConnect: use an Injector, or close the server")
	}
	d, err := newDealer(p)
	if err != nil {
		return err
	}
	s.ledger.mu.Lock()
	defer s.ledger.mu.Unlock()
	s.ledger.dealer = d
	return nil
}

// Arrivals returns a copy of the ledger, oldest first. An entry is complete
// before its answer is sent or its connection dropped.
func (s *Server) Arrivals() []Arrival {
	s.ledger.mu.Lock()
	defer s.ledger.mu.Unlock()
	arrivals := make([]Arrival, len(s.ledger.arrivals))
	for i, a := range s.ledger.arrivals {
		arrivals[i] = *a
		arrivals[i].Header = a.Header.Clone()
	}
	return arrivals
}

// Applied returns how many writes have taken effect, duplicates included.
func (s *Server) Applied() int {
	s.ledger.mu.Lock()
	defer s.ledger.mu.Unlock()
	return s.ledger.applied
}

// Close drops hanging requests, finishes slow ones at once and stops the server,
// so that later connections are refused. The ledger stays readable. Closing
// twice is harmless.
func (s *Server) Close() {
	s.stop()
	s.http.CloseClientConnections()
	s.http.Close()
}
