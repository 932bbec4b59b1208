package replay

import (
	"context"
	"crypto/sha256"
	"io"

	"github.com/saferetry/saferetry/transport/internal/deadline"
)

// Digest returns the hash of the body, or false for a stream, which reading
// would use up. It gives up when ctx ends or d passes.
func (s *Source) Digest(ctx context.Context, d deadline.Deadline) (sum [sha256.Size]byte, ok bool, err error) {
	if s.stream != nil {
		return sum, false, nil
	}
	if s.Empty() {
		return sha256.Sum256(nil), true, nil
	}
	if s.memory.from != nil && !s.memory.tail {
		return s.memory.digest(), true, nil
	}

	// Some GetBody functions rewind the reader behind Body, so from here on
	// every reader must come from GetBody.
	s.mu.Lock()
	s.used = s.used || s.getBody != nil
	s.mu.Unlock()
	body, err := s.Open()
	if err != nil {
		return sum, false, err
	}
	defer body.Close()
	if reader, ok := body.(*Reader); ok {
		defer context.AfterFunc(ctx, func() { _ = reader.Close() })()
		var alarm deadline.Alarm
		alarm.Init(s.clock, reader)
		alarm.Set(d, d.Left(s.clock.Now()))
		defer alarm.Stop()
	}
	hash := sha256.New()
	if _, err := io.Copy(hash, body); err != nil {
		return sum, false, err
	}
	return [sha256.Size]byte(hash.Sum(nil)), true, nil
}
