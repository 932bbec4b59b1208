package transport

import (
	"context"
	"io"
	"net/http"
	"sync"
)

// afterUse runs release once nothing more can be read from the body of resp: it
// has ended or been closed, or ctx has ended. Without a body it runs it now.
func afterUse(ctx context.Context, resp *http.Response, release func()) {
	if resp == nil || resp.Body == http.NoBody || resp.StatusCode == http.StatusSwitchingProtocols {
		afterClose(resp, release) // an upgraded connection outlives its context
		return
	}
	body := &slotBody{ReadCloser: resp.Body, release: release}
	if ctx.Done() != nil {
		body.unwatch = context.AfterFunc(ctx, func() { body.once.Do(release) })
	}
	resp.Body = body
}

type slotBody struct {
	io.ReadCloser
	once    sync.Once
	release func()
	unwatch func() bool // nil if the context never ends
}

func (b *slotBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	if err != nil {
		b.end()
	}
	return n, err
}

func (b *slotBody) Close() error {
	defer b.end()
	return b.ReadCloser.Close()
}

func (b *slotBody) end() {
	if b.unwatch != nil {
		b.unwatch()
	}
	b.once.Do(b.release)
}
