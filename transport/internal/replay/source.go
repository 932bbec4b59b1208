// Package replay gives each attempt its own reader of a request's body.
//
// The base may go on reading a body after RoundTrip has returned, so attempts
// never share a reader or an offset. A body is replayed from GetBody, by offset
// if it is a file, and otherwise from a bounded copy made as it is sent.
package replay

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"sync"

	"github.com/saferetry/saferetry/transport/internal/deadline"
)

// ErrSpent means that the body cannot be sent again byte for byte.
var ErrSpent = errors.New("the request's body cannot be sent again")

// Source is the body of one request. It is safe for concurrent use.
type Source struct {
	clock  *deadline.Clock
	body   io.ReadCloser
	memory memory // beside getBody, to check it by

	// At most one of these is set. With none, there is no body.
	outer   *Source
	getBody func() (io.ReadCloser, error)
	file    *file
	stream  *stream

	mu       sync.Mutex
	readers  int32 // of the file or the stream
	handedOn bool  // body is an attempt's to close
	used     bool  // body must not be read again
	released bool
}

// Init takes over the body of req. If that is a reader from another source,
// outer is that source. [Source.Release] must follow.
func (s *Source) Init(req *http.Request, clock *deadline.Clock, outer *Source) {
	s.clock, s.body = clock, req.Body
	switch {
	case s.Empty():
	case outer != nil:
		s.outer = outer
	case req.GetBody != nil:
		s.getBody, s.memory = req.GetBody, memoryOf(s.body)
		if s.memory.from != nil && s.memory.size < req.ContentLength { // the caller sends the same request again
			s.memory, s.used = s.memory.rewound(req.ContentLength), true
		}
	default:
		if s.file = asFile(s.body); s.file == nil {
			s.stream = newStream(s.body, req.ContentLength, keepLimit)
		}
	}
}

// Used says that an earlier send has had the body that [Source.Init] took over.
func (s *Source) Used() { s.used = true }

// Empty reports whether there is no body.
func (s *Source) Empty() bool { return s.body == nil || s.body == http.NoBody }

// CanRepeat reports whether another attempt can send the same bytes.
func (s *Source) CanRepeat() bool {
	switch {
	case s.outer != nil:
		return s.outer.CanRepeat()
	case s.file != nil:
		return s.file.unchanged()
	case s.stream != nil:
		return s.stream.canRepeat()
	}
	return true
}

// CanShare reports whether two attempts can send the body at once.
func (s *Source) CanShare() bool {
	if s.outer != nil {
		return s.outer.CanShare()
	}
	return s.stream == nil
}

// Open returns the body for one attempt. If it is a [*Reader], the attempt must
// close it, as the base may not.
func (s *Source) Open() (io.ReadCloser, error) {
	if s.Empty() {
		return s.body, nil
	}
	s.mu.Lock()
	first, released := !s.used, s.released
	if !released {
		s.used = true
		if s.file != nil || s.stream != nil {
			s.readers++
		} else if first {
			s.handedOn = true
		}
	}
	s.mu.Unlock()

	switch {
	case released:
		return nil, ErrSpent
	case s.file != nil || s.stream != nil:
		return s.openShared(first)
	case s.outer != nil && first:
		return s.body, nil
	case s.outer != nil:
		return s.outer.Open()
	case first:
		return s.watch(s.body, s.memory), nil
	}
	return s.openAgain()
}

func (s *Source) openShared(first bool) (io.ReadCloser, error) {
	var from part
	var ok bool
	if s.file != nil {
		from, ok = s.file.open(), first || s.file.unchanged()
	} else {
		from, ok = s.stream.open()
	}
	if !ok {
		s.readerClosed()
		return nil, ErrSpent
	}
	return &Reader{from: from, clock: s.clock, onClose: s.readerClosed}, nil
}

func (s *Source) openAgain() (io.ReadCloser, error) {
	body, err := s.getBody()
	if err != nil {
		return nil, fmt.Errorf("%w: GetBody: %w", ErrSpent, err)
	}
	if body == nil {
		return nil, fmt.Errorf("%w: GetBody returned nil", ErrSpent)
	}
	again := memoryOf(body)
	if again.differs(s.memory) {
		return nil, fmt.Errorf("%w: GetBody gives other bytes than Body; whoever replaces one must replace both", ErrSpent)
	}
	return s.watch(body, again), nil
}

// watch wraps a body that one attempt owns. A small one in memory goes as it is,
// because net/http sends only such a body in the same packet as the headers.
func (s *Source) watch(body io.ReadCloser, m memory) io.ReadCloser {
	inMemory := m.from != nil
	switch {
	case body == http.NoBody, inMemory && m.size <= smallBody:
		return body
	case inMemory:
		return &Reader{from: direct{body}, clock: s.clock, onClose: func() {}}
	}
	pumped := newStream(body, 0, 0)
	from, _ := pumped.open()
	return &Reader{from: from, clock: s.clock, onClose: pumped.close}
}

// Release says that no more attempts will begin. The body is closed now, or
// when its last reader is.
func (s *Source) Release() {
	if s.Empty() {
		return
	}
	s.mu.Lock()
	s.released = true
	last := s.readers == 0 && !s.handedOn
	s.mu.Unlock()
	if last {
		s.closeBody()
	}
}

func (s *Source) readerClosed() {
	s.mu.Lock()
	s.readers--
	last := s.readers == 0 && s.released
	s.mu.Unlock()
	if last {
		s.closeBody()
	}
}

func (s *Source) closeBody() {
	if s.stream != nil {
		s.stream.close()
		return
	}
	_ = s.body.Close()
}
