package replay

import (
	"bytes"
	"io"
	"sync"
	"time"
)

const (
	keepLimit = 1 << 20 // the longest stream that can be sent again
	chunk     = 32 << 10

	// closeWait bounds the wait for a Close that is stuck behind a blocked Read.
	closeWait = 20 * time.Millisecond
)

// stream reads a body on a goroutine of its own, one Read for each that an
// attempt asks for, so that an attempt can leave a blocked Read behind.
type stream struct {
	body  io.ReadCloser
	limit int // of the bytes kept
	first int // the size of the first buffer

	mu      sync.Mutex
	changed sync.Cond
	window  []byte // the bytes from offset base on
	base    int64
	err     error
	current *cursor
	wanted  bool // a Read is asked for or in flight
	pumping bool
	closed  bool
}

func newStream(body io.ReadCloser, length int64, limit int) *stream {
	s := &stream{body: body, limit: limit, first: chunk}
	if length > int64(limit) {
		s.limit = 0
	}
	if length > 0 && length < chunk {
		s.first = int(length) + 1 // with room to find the end
	}
	s.changed.L = &s.mu
	return s
}

func (s *stream) canRepeat() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.whole() && len(s.window) <= s.limit
}

func (s *stream) canShare() bool { return false }

func (s *stream) whole() bool {
	return s.base == 0 && (s.err == nil || s.err == io.EOF) //nolint:errorlint // a reader returns io.EOF itself
}

// open returns a cursor at the start, and ends the one before it.
func (s *stream) open(bool) (part, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.whole() {
		return nil, ErrSpent
	}
	s.current = &cursor{stream: s}
	s.changed.Broadcast()
	return s.current, nil
}

// complete returns a reader of its own, if all of the body is in the window.
func (s *stream) complete() (part, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.err == nil || !s.whole() {
		return nil, false
	}
	return direct{bytes.NewReader(s.window)}, true
}

// cursor returns the newest cursor, to go on from where it stands.
func (s *stream) cursor() io.Reader {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.current == nil {
		return &cursor{stream: s} // its Read fails
	}
	return s.current
}

// detach ends the newest cursor, and leaves the body open.
func (s *stream) detach() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.current = nil
	s.changed.Broadcast()
}

// await begins the first Read of a new stream. It returns that Read's failure,
// if it comes within wait.
func (s *stream) await(wait time.Duration) error {
	late := false
	timer := time.AfterFunc(wait, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		late = true
		s.changed.Broadcast()
	})
	defer timer.Stop()
	s.mu.Lock()
	defer s.mu.Unlock()
	for s.fetch(); s.wanted && !late; {
		s.changed.Wait()
	}
	if s.whole() {
		return nil
	}
	return s.err
}

// fetch asks the pump for more, once the cursor has read all that there is.
func (s *stream) fetch() {
	if len(s.window) > s.limit {
		s.base += int64(len(s.window))
		s.window, s.limit = s.window[:0], 0
	}
	if len(s.window) == cap(s.window) {
		size := max(2*len(s.window), s.first)
		if size >= s.limit && len(s.window) > 0 {
			size = s.limit + chunk
		}
		s.window = append(make([]byte, 0, size), s.window...)
	}
	s.wanted = true
	if !s.pumping {
		s.pumping = true
		go s.pump()
	}
	s.changed.Broadcast()
}

func (s *stream) pump() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for s.err == nil && !s.closed {
		if !s.wanted {
			s.changed.Wait()
			continue
		}
		space := s.window[len(s.window):min(cap(s.window), len(s.window)+chunk)]
		s.mu.Unlock()
		n, err := s.body.Read(space)
		s.mu.Lock()
		s.window, s.err, s.wanted = s.window[:len(s.window)+n], err, false
		s.changed.Broadcast()
	}
}

func (s *stream) close() {
	s.mu.Lock()
	s.closed, s.current = true, nil
	reading := s.wanted
	if !reading {
		s.window = nil // a response keeps its call, and so this stream, alive
	}
	s.changed.Broadcast()
	s.mu.Unlock()
	if !reading {
		_ = s.body.Close()
		return
	}

	done := make(chan struct{})
	go func() {
		defer close(done)
		_ = s.body.Close()
	}()
	timer := time.NewTimer(closeWait)
	defer timer.Stop()
	select {
	case <-done:
	case <-timer.C:
	}
}

type cursor struct {
	stream *stream
	offset int64
}

func (c *cursor) Read(p []byte) (int, error) {
	s := c.stream
	s.mu.Lock()
	defer s.mu.Unlock()
	for s.current == c {
		unread := s.window[c.offset-s.base:]
		switch {
		case len(unread) > 0 || len(p) == 0:
			n := copy(p, unread)
			c.offset += int64(n)
			return n, nil
		case s.err != nil:
			return 0, s.err
		case !s.wanted:
			s.fetch()
		}
		s.changed.Wait()
	}
	return 0, errClosed
}

func (c *cursor) interrupt() {
	s := c.stream
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.current == c {
		s.current = nil
		s.changed.Broadcast()
	}
}
