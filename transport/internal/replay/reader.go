package replay

import (
	"errors"
	"io"
	"sync/atomic"
	"time"

	"github.com/saferetry/saferetry/transport/internal/deadline"
)

// errClosed is not io.EOF, so that a cut body is never sent as complete.
var errClosed = errors.New("the attempt ended while its body was being read")

// part is one attempt's position in a body.
type part interface {
	io.Reader
	// interrupt ends a Read that is blocked.
	interrupt()
}

// Reader is one attempt's body. Close ends a blocked Read, which net/http would
// otherwise wait for past any deadline.
type Reader struct {
	from    part
	clock   *deadline.Clock
	onClose func()

	started        bool
	moved          time.Duration
	given          atomic.Int64
	closed, failed atomic.Bool
}

func (r *Reader) Read(p []byte) (int, error) {
	if r.closed.Load() {
		return 0, errClosed
	}
	if !r.started {
		r.started, r.moved = true, r.clock.Elapsed()
	}
	// HTTP/2 asks for up to 512 KiB, and then a slow upload would seem to stand still.
	n, err := r.from.Read(p[:min(len(p), chunk)])
	r.given.Add(int64(n))
	atEnd := err == io.EOF //nolint:errorlint // a reader returns io.EOF itself
	if n > 0 || atEnd {
		r.moved = r.clock.Uploaded(r.moved)
	}
	if err != nil && !atEnd && !errors.Is(err, errClosed) {
		r.failed.Store(true)
	}
	return n, err
}

// Close may be called more than once, and during a Read.
func (r *Reader) Close() error {
	if !r.closed.Swap(true) {
		r.from.interrupt()
		r.onClose()
	}
	return nil
}

// Abort closes the reader when an alarm rings.
func (r *Reader) Abort(error) { _ = r.Close() }

// Clock returns the clock of the reader's call.
func (r *Reader) Clock() *deadline.Clock { return r.clock }

// Failed reports whether the body itself gave an error. A nil reader has not.
func (r *Reader) Failed() bool { return r != nil && r.failed.Load() }

// Given returns the number of bytes read so far. A nil reader has given none.
func (r *Reader) Given() int64 {
	if r == nil {
		return 0
	}
	return r.given.Load()
}

// direct is a part whose reads do not block.
type direct struct{ io.Reader }

func (direct) interrupt() {}
