// Package peek reads the start of a response's body without taking it from the caller.
package peek

import (
	"io"
	"net/http"
	"slices"
	"sync"
	"time"
)

// Limit is the most that [Ahead] reads, in bytes.
const Limit = 64 << 10

// Body reads as the body that it replaced.
type Body struct {
	rest  io.ReadCloser
	limit int
	done  chan struct{} // closed when reading ahead has ended

	mu     sync.Mutex
	start  []byte
	offset int
	err    error // that ended the reading ahead
	enough bool
	closed bool
}

// Ahead reads the body of resp until its end, the limit or the given time, and
// replaces it. A body that ends is closed, which frees its connection.
func Ahead(resp *http.Response, wait time.Duration) *Body { return Until(resp, wait, nil) }

// Until is [Ahead], except that it also returns when enough is closed.
func Until(resp *http.Response, wait time.Duration, enough <-chan struct{}) *Body {
	return read(resp, wait, enough, Limit)
}

// UpTo is [Ahead] with another limit.
func UpTo(resp *http.Response, wait time.Duration, limit int) *Body {
	return read(resp, wait, nil, limit)
}

func read(resp *http.Response, wait time.Duration, enough <-chan struct{}, limit int) *Body {
	b := &Body{rest: resp.Body, limit: limit, done: make(chan struct{})}
	if resp.Body == http.NoBody {
		b.err = io.EOF
		return b
	}
	resp.Body = b
	go b.readAhead()

	timer := time.NewTimer(wait)
	defer timer.Stop()
	select {
	case <-b.done:
	case <-enough:
	case <-timer.C:
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.enough = true
	return b
}

func (b *Body) readAhead() {
	defer close(b.done)
	var start []byte
	for more := true; more; {
		start = slices.Grow(start, 512)
		n, err := b.rest.Read(start[len(start):min(cap(start), b.limit+1)])
		start = start[:len(start)+n]
		if err != nil {
			_ = b.rest.Close()
		}
		b.mu.Lock()
		b.start, b.err = start, err
		more = err == nil && !b.enough && len(start) <= b.limit
		b.mu.Unlock()
	}
}

// Start returns what has been read ahead, and whether that is the whole body.
func (b *Body) Start() (start []byte, whole bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.start[:min(len(b.start), b.limit)], b.err == io.EOF && len(b.start) <= b.limit //nolint:errorlint // a reader returns io.EOF itself
}

// ReachedLimit reports whether resp has been read ahead as far as is allowed, and goes on.
func ReachedLimit(resp *http.Response) bool {
	b, ok := resp.Body.(*Body)
	if !ok {
		return false
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	return len(b.start) > b.limit
}

// Free gives up the connection, if the body still holds one. A nil body ignores it.
func (b *Body) Free() {
	if b == nil {
		return
	}
	b.mu.Lock()
	holding := b.err == nil
	b.mu.Unlock()
	if holding {
		_ = b.Close()
	}
}

// Intact reports whether the body can still be read.
func (b *Body) Intact() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return !b.closed
}

func (b *Body) Read(p []byte) (int, error) {
	if n, _ := b.readStart(p); n > 0 {
		return n, nil
	}
	<-b.done // at most one read is still in flight
	if n, err := b.readStart(p); n > 0 || err != nil {
		return n, err
	}
	return b.rest.Read(p)
}

func (b *Body) readStart(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.closed {
		return 0, http.ErrBodyReadAfterClose
	}
	n := copy(p, b.start[b.offset:])
	b.offset += n
	if n > 0 || b.offset < len(b.start) {
		return n, nil
	}
	return 0, b.err
}

// Close closes the body that b replaced.
func (b *Body) Close() error {
	b.mu.Lock()
	open := !b.closed && b.err == nil
	b.closed = true
	b.mu.Unlock()
	if !open {
		return nil
	}
	return b.rest.Close()
}
