package replay

import (
	"fmt"
	"io"
)

// seeker is a body that can seek. ReadAt is never used, because a type that
// embeds a reader may change what Read gives and leave ReadAt as it is.
type seeker struct {
	body  io.ReadSeeker
	start int64
	at    int64 // where body stands, from start
}

func asSeeker(body io.ReadCloser) *seeker {
	s, ok := unwrap(body).(io.ReadSeeker)
	if !ok {
		return nil
	}
	start, err := s.Seek(0, io.SeekCurrent) // it fails for a pipe
	if err != nil {
		return nil
	}
	return &seeker{body: s, start: start}
}

// isPlain reports whether reading the body is known to change nothing but its offset.
func (s *seeker) isPlain() bool {
	_, ok := s.body.(*io.SectionReader)
	return ok
}

// position is one reader's place in a seeker. The readers of one seeker must
// take turns.
type position struct {
	*seeker
	offset int64
}

func (p *position) Read(into []byte) (int, error) {
	if p.at != p.offset {
		if _, err := p.body.Seek(p.start+p.offset, io.SeekStart); err != nil {
			return 0, fmt.Errorf("%w: Seek: %w", ErrSpent, err)
		}
	}
	n, err := p.body.Read(into)
	p.offset += int64(n)
	p.at = p.offset
	return n, err
}
