package replay

import (
	"errors"
	"fmt"
	"hash/maphash"
	"io"
	"slices"
	"sync/atomic"
)

var errChanged = fmt.Errorf("%w: it gave other bytes when it was read again", ErrSpent)

var seed = maphash.MakeSeed()

// fingerprint remembers what a body has given, in 8 bytes for each chunk, so
// that a later reading can be checked without a copy.
type fingerprint struct {
	// turn is held during each Read of the body, and guards sums and size. It is
	// a channel because a wait for a mutex stops the clock of testing/synctest.
	turn chan struct{}
	sums []uint64 // the last may cover only a part of its chunk
	size int64

	ended  atomic.Bool // size is that of the whole body
	broken atomic.Bool // a reading failed or differed
}

func newFingerprint() *fingerprint { return &fingerprint{turn: make(chan struct{}, 1)} }

// check returns a reader of from, which must stand at the body's start. Where
// the body has been read before, it gives a byte only once its chunk is known to
// be the same, and otherwise fails with differs. Past that, it adds to f.
func (f *fingerprint) check(from io.Reader, differs error) *checked {
	c := &checked{print: f, from: from, differs: differs}
	c.hash.SetSeed(seed)
	return c
}

// differs reports whether m is known to differ from what has been read. It does
// not wait for a Read that is blocked.
func (f *fingerprint) differs(m memory) bool {
	select {
	case f.turn <- struct{}{}:
	default:
		return false
	}
	read := newFingerprint()
	read.sums, read.size = slices.Clone(f.sums), f.size
	read.ended.Store(f.ended.Load())
	<-f.turn
	_, err := io.Copy(io.Discard, read.check(m.open(), errChanged))
	return err != nil
}

type checked struct {
	print   *fingerprint
	from    io.Reader
	differs error

	offset int64        // in from
	hash   maphash.Hash // of the current chunk, up to offset
	buffer []byte
	ready  []byte // checked, and not yet given
	err    error
}

func (c *checked) Read(p []byte) (int, error) {
	f := c.print
	f.turn <- struct{}{}
	defer func() { <-f.turn }()

	var n int
	if len(c.ready) == 0 && c.err == nil {
		if c.offset < f.size {
			c.err = c.compare()
		} else {
			n, c.err = c.extend(p)
		}
		if c.err != nil && c.err != io.EOF && !errors.Is(c.err, errClosed) { //nolint:errorlint // a reader returns io.EOF itself
			f.broken.Store(true)
		}
	}
	if len(c.ready) > 0 {
		n = copy(p, c.ready)
		c.ready = c.ready[n:]
		return n, nil
	}
	return n, c.err
}

// compare reads as far as the next sum reaches.
func (c *checked) compare() error {
	f := c.print
	size := int(min(chunk-c.offset%chunk, f.size-c.offset))
	if len(c.buffer) < size {
		c.buffer = make([]byte, size)
	}
	piece, want := c.buffer[:size], f.sums[c.offset/chunk]
	if _, err := io.ReadFull(c.from, piece); errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return c.differs
	} else if err != nil {
		return err
	}
	if c.add(piece) != want {
		return c.differs
	}
	c.ready = piece
	return nil
}

// extend reads what no reader has read yet.
func (c *checked) extend(p []byte) (int, error) {
	f := c.print
	n, err := c.from.Read(p[:min(int64(len(p)), chunk-c.offset%chunk)])
	if n > 0 {
		if f.ended.Load() {
			return 0, c.differs
		}
		earlier := f.sums[:c.offset/chunk]
		f.sums = append(earlier, c.add(p[:n])) //nolint:gocritic // replaces the sum of a partial chunk
		f.size = c.offset
	}
	if err == io.EOF {
		f.ended.Store(true)
	}
	return n, err
}

// add moves past piece, and returns the sum of its chunk so far.
func (c *checked) add(piece []byte) uint64 {
	if c.offset%chunk == 0 {
		c.hash.Reset()
	}
	_, _ = c.hash.Write(piece) // it cannot fail
	c.offset += int64(len(piece))
	return c.hash.Sum64()
}
