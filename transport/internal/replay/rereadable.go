package replay

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/saferetry/saferetry/transport/internal/deadline"
)

// checkWait bounds the wait for the first chunk of a second reading. If that
// chunk differs, the attempt is refused before any of it has left.
const checkWait = time.Second

// rereadable is a body that can be read again, by seeking or from GetBody.
// Each reading is checked against those before it. While Body has given no more
// than the one chunk that is in memory anyway, a new attempt just starts there.
type rereadable struct {
	clock   *deadline.Clock
	length  int64
	seeker  *seeker // nil if the body cannot seek
	getBody func() (io.ReadCloser, error)

	print  *fingerprint
	body   *checked // reads Request.Body
	first  *stream  // of body
	usedUp atomic.Bool
}

func newRereadable(req *http.Request, seeker *seeker, clock *deadline.Clock) *rereadable {
	r := &rereadable{clock: clock, length: req.ContentLength, seeker: seeker, getBody: req.GetBody, print: newFingerprint()}
	body := &firstReading{of: r, from: req.Body}
	if seeker != nil {
		body.from = &position{seeker: seeker}
	}
	body.hold(req.Body)
	r.body = r.print.check(body, errChanged)
	r.first = newStream(readCloser{r.body, body}, r.length, chunk-1)
	return r
}

func (r *rereadable) canRepeat() bool { return !r.print.broken.Load() }
func (r *rereadable) canShare() bool  { return r.print.ended.Load() }
func (r *rereadable) close()          { r.first.close() }

func (r *rereadable) open(again bool) (part, error) {
	if whole, ok := r.first.complete(); ok {
		return whole, nil
	}
	if !r.print.ended.Load() || !again {
		if from, err := r.first.open(again); err == nil {
			return from, nil
		}
		r.first.detach()
	}

	var pumped *stream
	if r.seeker != nil && !r.usedUp.Load() {
		pumped = newStream(io.NopCloser(r.print.check(&position{seeker: r.seeker}, errChanged)), r.length, 0)
	} else {
		next := &laterReading{of: r}
		next.checked = r.print.check(&next.source, errStaleGetBody)
		pumped = newStream(next, r.length, 0)
	}
	from, _ := pumped.open(false) // a new stream is whole
	if err := pumped.await(checkWait); err != nil {
		pumped.close()
		if !errors.Is(err, ErrSpent) {
			err = fmt.Errorf("%w: %w", ErrSpent, err)
		}
		return nil, err
	}
	return owned{from, pumped}, nil
}

// owned is the only cursor of a stream, which ends with it.
type owned struct {
	io.Reader
	stream *stream
}

func (o owned) interrupt() { o.stream.close() }

type readCloser struct {
	io.Reader
	io.Closer
}

// firstReading reads Request.Body. If that was used up before the call, the
// caller is sending the same request again, and GetBody stands in for it.
type firstReading struct {
	closers
	of    *rereadable
	from  io.Reader
	begun bool
}

func (f *firstReading) Read(p []byte) (int, error) {
	n, err := f.from.Read(p)
	begun := f.begun
	f.begun = begun || n > 0 || err != nil
	usedUp := errors.Is(err, io.EOF) && f.of.length > 0 || errors.Is(err, fs.ErrClosed)
	if begun || n > 0 || !usedUp || f.of.getBody == nil || f.isClosed() {
		return n, err
	}
	body, err := callGetBody(f.of.getBody)
	if err != nil {
		return 0, err
	}
	f.hold(body)
	f.from = body
	f.of.usedUp.Store(true)
	return body.Read(p)
}

// laterReading reads what GetBody gives. First it reads the rest of Body, so
// that all of that can be checked, and because some GetBody functions rewind the
// very reader behind Body.
type laterReading struct {
	closers
	of      *rereadable
	checked *checked
	source  reopening
}

func (l *laterReading) Read(p []byte) (int, error) {
	if l.source.reading == nil {
		if err := l.finishBody(p); err != nil {
			return 0, err
		}
		l.source.reading = l
	}
	return l.checked.Read(p)
}

func (l *laterReading) finishBody(scratch []byte) error {
	r := l.of
	for moved := r.clock.Elapsed(); !r.print.ended.Load(); {
		if l.isClosed() {
			return errClosed
		}
		n, err := r.body.Read(scratch)
		if err != nil && err != io.EOF { //nolint:errorlint // a reader returns io.EOF itself
			return err
		}
		if n > 0 {
			moved = r.clock.Uploaded(moved)
		}
	}
	return nil
}

// reopening calls GetBody within its first Read, which is when no other reading
// is in the middle of one.
type reopening struct {
	reading *laterReading
	body    io.Reader
}

func (r *reopening) Read(p []byte) (int, error) {
	if r.reading.isClosed() {
		return 0, errClosed
	}
	if r.body == nil {
		body, err := callGetBody(r.reading.of.getBody)
		if err != nil {
			return 0, err
		}
		r.reading.hold(body)
		r.body = body
	}
	n, err := r.body.Read(p)
	if err != nil && r.reading.isClosed() {
		err = errClosed // our own Close is not a fault of the body
	}
	return n, err
}

// closers closes what it holds, even what it is given after Close.
type closers struct {
	mu     sync.Mutex
	held   []io.Closer
	closed bool
}

func (c *closers) hold(closer io.Closer) {
	c.mu.Lock()
	c.held = append(c.held, closer)
	closed := c.closed
	c.mu.Unlock()
	if closed {
		_ = c.Close()
	}
}

func (c *closers) isClosed() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.closed
}

func (c *closers) Close() error {
	c.mu.Lock()
	held := c.held
	c.held, c.closed = nil, true
	c.mu.Unlock()
	for _, closer := range held {
		_ = closer.Close()
	}
	return nil
}
