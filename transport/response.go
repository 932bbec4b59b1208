package transport

import (
	"context"
	"errors"
	"io"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/saferetry/saferetry/transport/internal/deadline"
	"github.com/saferetry/saferetry/transport/internal/resume"
)

// adopt keeps the attempt alive until the response's body is closed, since
// cancelling its context would break the read.
func (a *attempt) adopt(resp *http.Response) {
	if resp.Request == nil {
		resp.Request = &a.req
	}
	switch {
	case resp.Body == nil || resp.Body == http.NoBody:
		resp.Body = http.NoBody
		a.end()
	case resp.StatusCode == http.StatusSwitchingProtocols:
		afterClose(resp, a.end) // an upgraded connection may idle as long as it likes
	default:
		a.body.ReadCloser, a.body.idle = resp.Body, a.x.bodyIdle
		a.body.over.Store(resp.StatusCode/100 != 2) // the attempt has failed already
		a.body.attempt.Store(a)
		resp.Body = &a.body
	}
	a.x.call.latest.Store(resp)
}

// responseBody ends a read that stalls.
type responseBody struct {
	io.ReadCloser
	attempt atomic.Pointer[attempt] // nil until there is a body
	idle    time.Duration
	aborted atomic.Bool
	over    atomic.Bool // a cut is no longer news
}

func (b *responseBody) Read(p []byte) (int, error) {
	n, err := b.read(p)
	if resume.IsCut(err) && !b.over.Swap(true) {
		b.attempt.Load().cut(err)
	}
	return n, err
}

func (b *responseBody) read(p []byte) (int, error) {
	a := b.attempt.Load()
	if b.idle == 0 {
		return b.ReadCloser.Read(p)
	}
	a.alarm.SetForRead(b.idle)
	n, err := b.ReadCloser.Read(p)
	a.alarm.Clear()
	// Even io.EOF may only be the other side's reply to our hanging up.
	if err != nil && b.aborted.Load() {
		if stalled, ok := errors.AsType[*deadline.Error](context.Cause(a.ctx)); ok {
			err = stalled
		}
	}
	return n, err
}

func (b *responseBody) Close() error {
	b.over.Store(true)
	err := b.ReadCloser.Close()
	b.attempt.Load().end()
	return err
}

// abort ends a read from a base that does not watch the context.
func (b *responseBody) abort() {
	if b.attempt.Load() != nil {
		_ = b.ReadCloser.Close()
	}
}

// afterClose runs release once the body of resp is closed, or now if there is none.
func afterClose(resp *http.Response, release func()) {
	if resp == nil || resp.Body == http.NoBody {
		release()
		return
	}
	body := &releasingBody{ReadCloser: resp.Body, release: release}
	if conn, ok := resp.Body.(io.Writer); ok {
		resp.Body = upgradedBody{releasingBody: body, Writer: conn}
	} else {
		resp.Body = body
	}
}

type releasingBody struct {
	io.ReadCloser
	once    sync.Once
	release func()
}

func (b *releasingBody) Close() error {
	defer b.once.Do(b.release)
	return b.ReadCloser.Close()
}

// upgradedBody is the body of a 101, which is also a writer.
type upgradedBody struct {
	*releasingBody
	io.Writer
}

// CloseWrite lets httputil.ReverseProxy pass on a half-close.
func (b upgradedBody) CloseWrite() error {
	if conn, ok := b.Writer.(interface{ CloseWrite() error }); ok {
		return conn.CloseWrite()
	}
	return http.ErrNotSupported
}
