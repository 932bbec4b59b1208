package replay

import (
	"context"
	"crypto/sha256"
	"io"

	"github.com/saferetry/saferetry/transport/internal/deadline"
)

// Digest returns the hash of the bytes that every attempt will send. It returns
// false for a body that reading would use up. It gives up when ctx ends or d
// passes, and must come before the first [Source.Open]. If also is not nil, it gets those bytes too.
func (s *Source) Digest(ctx context.Context, d deadline.Deadline, also io.Writer) (sum [sha256.Size]byte, ok bool, err error) {
	if s.Empty() {
		return sha256.Sum256(nil), true, nil
	}
	if m := s.memory; m.from != nil {
		if m.tail {
			if m, err = s.memoryAgain(); err != nil {
				return sum, false, err
			}
		}
		if also != nil {
			_, _ = io.Copy(also, io.NewSectionReader(m.from, m.offset, m.size)) // memory cannot fail
		}
		return m.digest(), true, nil
	}

	read := func(from io.Reader, into io.Writer) (bool, error) {
		_, err := io.Copy(into, from)
		return err == nil, err
	}
	switch store := s.store.(type) {
	case *file:
	case *rereadable:
		switch {
		case store.getBody == nil && !store.seeker.isPlain(), store.seeker == nil && store.length > spoolLimit:
			return sum, false, nil
		case store.seeker == nil:
			read = store.spool
		default:
			s.used = true
		}
	default:
		return sum, false, nil
	}

	from, err := s.store.open(false)
	if err != nil {
		return sum, false, err
	}
	reader := &Reader{from: from, clock: s.clock, onClose: func() {}}
	defer context.AfterFunc(ctx, func() { _ = reader.Close() })()
	var alarm deadline.Alarm
	alarm.Set(reader, d, d.Left(s.clock.Now()))
	defer alarm.Stop()

	hash := sha256.New()
	into := io.Writer(hash)
	if also != nil {
		into = io.MultiWriter(hash, also)
	}
	if ok, err = read(reader, into); !ok {
		return sum, false, err
	}
	return [sha256.Size]byte(hash.Sum(nil)), true, nil
}
