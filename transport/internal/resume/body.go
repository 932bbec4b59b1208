// Package resume goes on with a response's body that was cut short.
//
// It asks for the rest with Range where a strong ETag allows that. Otherwise it
// asks for the whole again, and skips the start if that is what the reader has
// had already. So the reader gets one whole version or an error, and no byte is kept.
package resume

import (
	"compress/flate"
	"compress/gzip"
	"context"
	"errors"
	"hash/maphash"
	"io"
	"maps"
	"net/http"
	"sync"
	"sync/atomic"
)

// Source makes the request again.
type Source interface {
	// Context is that of the request.
	Context() context.Context
	// Again returns a new response to the request with these headers added, or
	// nil if no attempt may be made. cause is why the last one did not serve.
	Again(ctx context.Context, header http.Header, cause error) *http.Response
	// Completed says that a response from Again has brought the body to its end.
	Completed()
}

// Applies reports whether resp has a body that is worth asking for again.
func Applies(resp *http.Response) bool {
	whole := resp.StatusCode == http.StatusOK || resp.StatusCode == http.StatusNonAuthoritativeInfo
	return (whole || resp.StatusCode == http.StatusPartialContent) && resp.Body != http.NoBody && !IsFeed(resp)
}

// IsCut reports whether an error from a body's Read tells of the connection or
// the server, and not of bytes that arrived whole and are bad.
func IsCut(err error) bool {
	if err == nil || err == io.EOF { //nolint:errorlint // a reader returns io.EOF itself
		return false
	}
	_, corrupt := errors.AsType[flate.CorruptInputError](err)
	return !corrupt && !errors.Is(err, gzip.ErrHeader) && !errors.Is(err, gzip.ErrChecksum)
}

var seed = maphash.MakeSeed()

// Body reads as the body that it replaced, across cuts.
type Body struct {
	resp    *http.Response
	source  Source
	version version

	offset int64
	hash   maphash.Hash   // of the bytes up to offset
	later  *http.Response // the one being read; nil for the first
	end    int64          // the offset that a range must reach; 0 without one
	noPart bool           // Range does not apply, or the server has not answered one as it should
	cut    error          // not yet acted on
	err    error

	closed  atomic.Bool
	mu      sync.Mutex
	current io.ReadCloser
	cancel  context.CancelFunc // ends the requests made since the first
	ctx     context.Context
}

// Replace makes b the body of resp. ranges says whether the request may take Range.
func (b *Body) Replace(resp *http.Response, source Source, ranges bool) {
	b.noPart = !ranges
	b.resp, b.source, b.version, b.current = resp, source, versionOf(resp), resp.Body
	b.hash.SetSeed(seed)
	resp.Body = b
}

func (b *Body) Read(p []byte) (int, error) {
	for b.err == nil {
		if b.cut != nil && !b.goOn() {
			_ = b.current.Close() // it may be of another version, and hold a connection
			b.err = b.cut
			if ctx := b.source.Context(); ctx.Err() != nil && !errors.Is(b.cut, ctx.Err()) {
				b.err = context.Cause(ctx) // as net/http reports it
			}
			break
		}
		n, err := b.current.Read(p)
		_, _ = b.hash.Write(p[:n]) // it cannot fail
		b.offset += int64(n)
		if err == io.EOF { //nolint:errorlint // a reader returns io.EOF itself
			err = b.atEnd()
		}
		if !IsCut(err) || b.closed.Load() || b.isQuiet(err) {
			return n, err
		}
		if b.cut = err; n > 0 {
			return n, nil
		}
	}
	return 0, b.err
}

// isQuiet reports whether a body with no ETag has stalled. It may be a feed that
// does not say so, and has had nothing to tell.
func (b *Body) isQuiet(err error) bool {
	return b.version.header("Etag") == "" && errors.Is(err, context.DeadlineExceeded)
}

func (b *Body) atEnd() error {
	if b.offset < b.end {
		return io.ErrUnexpectedEOF // a server may send less of a range than was asked for
	}
	if b.later == nil {
		return io.EOF
	}
	if b.end == 0 && len(b.later.Trailer) > 0 {
		if b.resp.Trailer == nil {
			b.resp.Trailer = http.Header{}
		}
		maps.Copy(b.resp.Trailer, b.later.Trailer)
	}
	b.later = nil
	b.source.Completed()
	return io.EOF
}

// goOn makes current a body that stands at offset, and reports whether it could.
func (b *Body) goOn() bool {
	for ctx := b.letGo(); ctx.Err() == nil; ctx = b.letGo() {
		var header http.Header
		rest, ranged := b.version.rest(b.offset)
		// Trailers come only with the whole.
		if ranged = ranged && !b.noPart && len(b.resp.Trailer) == 0; ranged {
			header = b.version.ask(rest)
		}
		resp := b.source.Again(ctx, header, b.cut)
		if resp == nil || !b.take(resp) {
			return false
		}

		other := versionOf(resp)
		other.noRanges = b.version.noRanges
		if other == b.version {
			same, err := b.skip()
			if IsCut(err) {
				continue
			}
			if same {
				b.cut, b.end = nil, 0
			}
			return same
		}
		if !ranged || resp.StatusCode == http.StatusOK && other.header("Etag") != b.version.header("Etag") {
			return false
		}
		if rest, ok := b.version.continuedBy(resp, rest); ok {
			b.cut, b.end = nil, b.offset+rest.last+1-rest.first
			return true
		}
		b.noPart = true
	}
	return false
}

// skip reads as many bytes as the reader has had, and reports whether they are the same.
func (b *Body) skip() (same bool, err error) {
	var hash maphash.Hash
	hash.SetSeed(seed)
	_, err = io.CopyN(&hash, b.current, b.offset)
	return err == nil && hash.Sum64() == b.hash.Sum64(), err
}

// letGo closes the body being read, and returns the context for the next request.
func (b *Body) letGo() context.Context {
	_ = b.current.Close()
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.ctx == nil {
		b.ctx, b.cancel = context.WithCancel(b.source.Context())
	}
	if b.closed.Load() {
		b.cancel()
	}
	return b.ctx
}

// take makes resp the one being read, unless the body has been closed.
func (b *Body) take(resp *http.Response) bool {
	b.mu.Lock()
	b.current = resp.Body
	b.mu.Unlock()
	b.later = resp
	if b.closed.Load() {
		_ = resp.Body.Close()
		return false
	}
	return true
}

// Close may be called during a Read, and ends it.
func (b *Body) Close() error {
	b.closed.Store(true)
	b.mu.Lock()
	current, cancel := b.current, b.cancel
	b.mu.Unlock()
	if cancel != nil {
		defer cancel()
	}
	return current.Close()
}
