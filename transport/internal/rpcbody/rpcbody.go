// Package rpcbody finds the status of an RPC in its response, as the caller reads that.
package rpcbody

import (
	"io"
	"net/http"
	"sync"

	"github.com/saferetry/saferetry/internal/rpcstatus"
)

// Body passes on the body of a framed response, and notes its status on the way.
// It is safe for use beside one reader.
type Body struct {
	io.ReadCloser
	resp *http.Response

	// First and Second are closed when the first and the second message begin.
	First, Second chan struct{}

	mu      sync.Mutex
	scanner rpcstatus.Scanner
	status  rpcstatus.Status
	found   bool
	ended   bool
}

// Watch returns a reader of the body of resp.
func Watch(p rpcstatus.Protocol, resp *http.Response) *Body {
	return &Body{ReadCloser: resp.Body, resp: resp, scanner: rpcstatus.Scanner{Protocol: p}, First: make(chan struct{}), Second: make(chan struct{})}
}

func (b *Body) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.ended {
		return n, err
	}
	before := b.scanner.Messages
	b.scanner.Scan(p[:n])
	for i, begun := range []chan struct{}{b.First, b.Second} {
		if before <= i && b.scanner.Messages > i {
			close(begun)
		}
	}
	b.status, b.found = b.scanner.Status()
	if err == io.EOF && !b.found && b.scanner.Protocol != rpcstatus.ConnectStream {
		b.status, b.found = rpcstatus.In(b.resp.Trailer)
	}
	b.ended = b.found || err != nil
	return n, err
}

// Status returns the status, if it has been found. ended says that the rest of
// the body can add nothing. The count of messages is set in any case.
func (b *Body) Status() (s rpcstatus.Status, found, ended bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	s = b.status
	s.Messages = b.scanner.Messages
	return s, b.found, b.ended
}
