package pool

import (
	"context"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"time"
)

// retireWait bounds a probe. One that is not blocked takes microseconds.
const retireWait = 250 * time.Millisecond

// retire makes base send no new request over an HTTP/2 connection, and close it
// when its last stream ends. It reports whether the connection was blocked, in
// which case that may not have worked.
//
// net/http has no method for this, but does it for the connection that it gives
// to a request with Close set, and before it looks at that request's path. So
// the probe has a path that neither protocol can write, and no byte of it leaves.
func retire(base *http.Transport, to *url.URL, conn net.Conn) (blocked bool) {
	ctx, cancel := context.WithTimeout(context.Background(), retireWait)
	defer cancel()
	var probe *http.Request
	trace := &httptrace.ClientTrace{GotConn: func(info httptrace.GotConnInfo) {
		if info.Conn == conn { // any other is the one that the next attempt would get
			probe.Close = true
		}
	}}
	unwritable := &url.URL{Scheme: to.Scheme, Host: to.Host, Opaque: "\x00"}
	probe = (&http.Request{Method: http.MethodOptions, URL: unwritable, Header: http.Header{}}).
		WithContext(httptrace.WithClientTrace(ctx, trace))
	if resp, err := base.RoundTrip(probe); err == nil {
		_ = resp.Body.Close()
	}
	return probe.Close && ctx.Err() != nil
}
