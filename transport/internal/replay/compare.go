package replay

import "net/http"

// Compare reports whether two sources hold the same bytes. known is false if only
// reading them could tell.
func (s *Source) Compare(other *Source) (same, known bool) {
	for s.outer != nil {
		s = s.outer
	}
	for other.outer != nil {
		other = other.outer
	}
	switch {
	case s == other, s.Empty() && other.Empty():
		return true, true
	case s.Empty() && other.memory.from != nil, other.Empty() && s.memory.from != nil:
		return s.memory.size == other.memory.size, true
	case s.memory.from != nil && other.memory.from != nil && !s.memory.tail && !other.memory.tail:
		return !s.memory.differs(other.memory), true
	}
	return false, false
}

// HasBytesOf reports whether the body of req is known to be the same. It leaves that body unread.
func (s *Source) HasBytesOf(req *http.Request) bool {
	same, _ := s.Compare(&Source{body: req.Body, memory: memoryOf(req.Body), uncommon: &common})
	return same
}
