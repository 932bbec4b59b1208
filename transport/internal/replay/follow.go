package replay

import (
	"io"
	"net/http"
)

// Follow says that this body is for the hop after a 307 or 308 to earlier.
// http.Client takes it from GetBody. If that is stale, [Source.Open] refuses it,
// as it would for a retry.
func (s *Source) Follow(earlier *Source) {
	if s.memory.from == nil || earlier.getBody == nil || !earlier.gaveOtherThan(s.memory) {
		return
	}
	// A layer above the chain may make a new body for each hop, which is its right.
	if body, err := callGetBody(earlier.getBody); err == nil {
		defer body.Close()
		again := memoryOf(body)
		s.stale = again.from != nil && !again.differs(s.memory)
	}
}

// gaveOtherThan reports whether what has been read of the body is known to differ from m.
func (s *Source) gaveOtherThan(m memory) bool {
	switch store := s.store.(type) {
	case *file:
		return store.print.differs(m)
	case *rereadable:
		return store.print.differs(m)
	}
	return m.differs(s.memory)
}

// CanCopy reports whether the body is in memory, or there is none.
func (s *Source) CanCopy() bool {
	if s.outer != nil {
		return s.outer.CanCopy()
	}
	return s.Empty() || s.memory.from != nil && !s.memory.tail
}

// Copy returns a new reader of the body, if [Source.CanCopy].
func (s *Source) Copy() io.ReadCloser {
	switch {
	case s.outer != nil:
		return s.outer.Copy()
	case s.Empty():
		return s.body
	}
	return s.memory.open()
}

// Unread reports whether nothing has been read of body, which [Source.Open] returned.
func (s *Source) Unread(body io.ReadCloser) bool {
	if reader, ok := body.(*Reader); ok {
		return reader.Given() == 0
	}
	if s.outer != nil {
		return s.outer.Unread(body)
	}
	return body == http.NoBody || memoryOf(body).size == s.memory.size
}
