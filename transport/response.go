package transport

import (
	"context"
	"errors"
	"io"
	"net/http"
	"sync"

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
		has := adopted
		if a.x.timesBody {
			has |= timedBody
		}
		if resp.StatusCode/100 != 2 {
			has |= cutIsOld // the attempt has failed already
		}
		a.received, resp.Body = resp.Body, responseBody{a}
		a.marks.add(has)
	}
	a.x.call.latest.Store(resp)
}

// responseBody is the body that an attempt has received. It ends a read that stalls.
type responseBody struct{ a *attempt }

func (b responseBody) Read(p []byte) (int, error) {
	n, err := b.read(p)
	if resume.IsCut(err) && b.a.marks.add(cutIsOld) {
		b.a.cut(err)
	}
	return n, err
}

func (b responseBody) read(p []byte) (int, error) {
	a := b.a
	if !a.marks.has(timedBody) {
		return a.received.Read(p)
	}
	a.alarm.SetForRead(a, a.x.timeouts().BodyIdle)
	n, err := a.received.Read(p)
	a.alarm.Clear()
	// Even io.EOF may only be the other side's reply to our hanging up.
	if err != nil && a.marks.has(aborted) {
		if stalled, ok := errors.AsType[*deadline.Error](context.Cause(a.ctx)); ok {
			err = stalled
		}
	}
	return n, err
}

func (b responseBody) Close() error {
	b.a.marks.add(cutIsOld)
	err := b.a.received.Close()
	b.a.end()
	return err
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
