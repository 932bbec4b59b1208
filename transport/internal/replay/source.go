// Package replay gives each attempt its own reader of a request's body.
//
// Every attempt sends the bytes of Request.Body. GetBody is only a way to get
// them again, so what it gives is checked against what Body gave.
//
// The base may go on reading a body after RoundTrip has returned, so attempts
// never share a reader or an offset.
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

var errStaleGetBody = fmt.Errorf("%w: GetBody gives other bytes than Body; whoever replaces one must replace both", ErrSpent)

// store holds a body that is not in memory: a file, a body that can be read
// again, or a stream.
type store interface {
	// open returns a new position at the start. again is false for the first.
	open(again bool) (part, error)
	canRepeat() bool
	canShare() bool
	close()
}

// Source is the body of one request. It is safe for concurrent use.
type Source struct {
	body    io.ReadCloser
	getBody func() (io.ReadCloser, error)

	// At most one of memory, outer and store is set. With none, there is no body.
	memory memory
	*uncommon

	mu       sync.Mutex
	readers  int32 // of the store
	handedOn bool  // body is an attempt's to close
	used     bool  // body must not be read again
	released bool
	stale    bool // it came from a GetBody that differs from the hop before
}

// uncommon is the part of a source that a small body in memory does without.
type uncommon struct {
	clock *deadline.Clock
	outer *Source
	store store
}

// common is shared, and never changes.
var common uncommon

// New is [Source.Init] for a new source. If the body of req is a reader from
// another source, outer is that source.
func New(req *http.Request, clock *deadline.Clock, outer *Source) *Source {
	if outer == nil {
		s := new(Source)
		s.Init(req, clock)
		return s
	}
	both := &struct {
		source Source
		rest   uncommon
	}{rest: uncommon{clock: clock, outer: outer}}
	s := &both.source
	s.body, s.getBody, s.uncommon = req.Body, req.GetBody, &both.rest
	return s
}

// Init takes over the body of req. [Source.Release] must follow.
func (s *Source) Init(req *http.Request, clock *deadline.Clock) {
	s.body, s.getBody, s.uncommon = req.Body, req.GetBody, &common
	if s.Empty() {
		return
	}
	if s.memory = memoryOf(s.body); s.memory.from == nil {
		s.uncommon = &uncommon{clock: clock, store: newStore(req, clock)}
		return
	}
	if s.getBody != nil && s.memory.size < req.ContentLength { // the caller sends the same request again
		s.memory, s.used = s.memory.rewound(req.ContentLength), true
	}
	if s.memory.size > SmallBody || s.memory.tail {
		s.uncommon = &uncommon{clock: clock}
	}
}

func newStore(req *http.Request, clock *deadline.Clock) store {
	// A file at its end may have been sent already, and then only GetBody has the body.
	if f := asFile(req.Body); f != nil && (f.size() > 0 || req.GetBody == nil) {
		return f
	}
	if seeker := asSeeker(req.Body); seeker != nil || req.GetBody != nil {
		return newRereadable(req, seeker, clock)
	}
	return newStream(req.Body, req.ContentLength, keepLimit)
}

// Used says that an earlier send has had the body that [Source.Init] took over.
func (s *Source) Used() { s.used = true }

// Empty reports whether there is no body.
func (s *Source) Empty() bool { return s.body == nil || s.body == http.NoBody }

// CanRepeat reports whether another attempt can send the same bytes.
func (s *Source) CanRepeat() bool {
	if s.outer != nil {
		return s.outer.CanRepeat()
	}
	return s.store == nil || s.store.canRepeat()
}

// CanShare reports whether a second attempt can begin while the first is running.
func (s *Source) CanShare() bool {
	if s.outer != nil {
		return s.outer.CanShare()
	}
	return s.store == nil || s.store.canShare()
}

// Open returns the body for one attempt. If it is a [*Reader], the attempt must
// close it, as the base may not.
func (s *Source) Open() (io.ReadCloser, error) {
	if s.Empty() {
		return s.body, nil
	}
	if s.stale {
		return nil, errStaleGetBody
	}
	s.mu.Lock()
	first, released := !s.used, s.released
	if !released {
		s.used = true
		if s.store != nil {
			s.readers++
		} else if first {
			s.handedOn = true
		}
	}
	s.mu.Unlock()

	switch {
	case released:
		return nil, ErrSpent
	case s.store != nil:
		return s.openStore(!first)
	case s.outer != nil && first:
		return s.body, nil
	case s.outer != nil:
		return s.outer.Open()
	case first:
		return s.watch(s.body, s.memory.size), nil
	}
	m, err := s.memoryAgain()
	if err != nil {
		return nil, err
	}
	return s.watch(m.open(), m.size), nil
}

func (s *Source) openStore(again bool) (io.ReadCloser, error) {
	from, err := s.store.open(again)
	if err != nil {
		s.readerClosed()
		return nil, err
	}
	return &Reader{from: from, clock: s.clock, onClose: s.readerClosed}, nil
}

// memoryAgain returns a body in memory for an attempt after the first. GetBody
// supplies it only if Body has lost its start. A GetBody that is seen to differ
// ends the attempts, since it is unclear which body the caller meant.
func (s *Source) memoryAgain() (memory, error) {
	if s.getBody == nil {
		return s.memory, nil
	}
	body, err := callGetBody(s.getBody)
	if err != nil {
		return memory{}, err
	}
	defer body.Close()
	again := memoryOf(body)
	switch {
	case again.differs(s.memory), s.memory.tail && again.from == nil:
		return memory{}, errStaleGetBody
	case s.memory.tail:
		return again, nil
	}
	return s.memory, nil
}

func callGetBody(getBody func() (io.ReadCloser, error)) (io.ReadCloser, error) {
	body, err := getBody()
	if err != nil {
		return nil, fmt.Errorf("%w: GetBody: %w", ErrSpent, err)
	}
	if body == nil {
		return nil, fmt.Errorf("%w: GetBody returned nil", ErrSpent)
	}
	return body, nil
}

// watch wraps a body in memory, so that its upload is seen to move. A small one
// goes as it is, because net/http sends only such a body in the same packet as
// the headers.
func (s *Source) watch(body io.ReadCloser, size int64) io.ReadCloser {
	if size <= SmallBody {
		return body
	}
	return &Reader{from: direct{body}, clock: s.clock, onClose: func() {}}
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
	if s.store != nil {
		s.store.close()
		return
	}
	_ = s.body.Close()
}
