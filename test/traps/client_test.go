package traps_test

import (
	"context"
	"errors"
	"io"
	"log"
	"net"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

// The tests of this file are behind ReportOf, and the chain's handling of
// redirects and bodies.

var errOurs = errors.New("ours")

func TestClientTimeoutReplacesTheError(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client := &http.Client{Timeout: time.Second, Transport: roundTripFunc(func(req *http.Request) (*http.Response, error) {
			if _, ok := req.Context().Deadline(); !ok {
				t.Error("the context has no deadline, so the chain cannot keep its waits within it")
			}
			<-req.Cancel //nolint:staticcheck // the chain watches it for this reason
			return nil, errOurs
		})}
		if _, err := client.Do(post(t.Context(), "http://api.invalid", "")); errors.Is(err, errOurs) || !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("got %v, want a flat timeout", err)
		}
	})
}

func TestClientWrapsTheBodyButPassesOnTheResponsesRequest(t *testing.T) {
	carrier, body := new(http.Request), io.NopCloser(strings.NewReader(""))
	client := &http.Client{Timeout: time.Minute, Transport: roundTripFunc(func(*http.Request) (*http.Response, error) {
		return &http.Response{StatusCode: http.StatusOK, Body: body, Request: carrier}, nil
	})}
	resp, err := client.Do(post(t.Context(), "http://api.invalid", ""))
	if err != nil {
		t.Fatal(err)
	}
	defer resp.Body.Close()
	if resp.Body == body || resp.Request != carrier {
		t.Errorf("the body is a %T; the request was kept: %t", resp.Body, resp.Request == carrier)
	}
}

func TestClientDropsAResponseBesideAnErrorAndPrintsTheQuery(t *testing.T) {
	defer log.SetOutput(log.Writer())
	log.SetOutput(io.Discard)
	client := &http.Client{Transport: roundTripFunc(func(*http.Request) (*http.Response, error) {
		return &http.Response{StatusCode: http.StatusBadGateway, Body: http.NoBody}, errOurs
	})}
	resp, err := client.Do(post(t.Context(), "http://api.invalid?token=x", ""))
	if resp != nil || !errors.Is(err, errOurs) || !strings.Contains(err.Error(), "token=x") {
		t.Errorf("got %v and %v", resp, err)
	}
}

func TestClientBuildsEachHopAfresh(t *testing.T) {
	tests := []struct {
		method string
		status int
		stream bool
		next   string // "" if the redirect is not followed
	}{
		{"POST", 301, false, "GET"}, {"POST", 302, false, "GET"}, {"POST", 303, true, "GET"}, {"PUT", 302, false, "GET"},
		{"POST", 307, false, "POST"}, {"DELETE", 308, false, "DELETE"}, {"POST", 307, true, ""}, {"POST", 300, false, ""},
	}
	for _, tt := range tests {
		var first *http.Response
		next := ""
		client := &http.Client{Transport: roundTripFunc(func(req *http.Request) (*http.Response, error) {
			if first == nil {
				sent := req.Clone(context.Background())
				sent.Header.Set("Idempotency-Key", "k")
				first = &http.Response{StatusCode: tt.status, Header: http.Header{"Location": {"/next"}}, Body: http.NoBody, Request: sent}
				return first, nil
			}
			if next = req.Method; req.Response != first || req.Header.Get("Idempotency-Key") != "" || req.Context() != t.Context() {
				t.Errorf("%+v: the hop is %+v", tt, req)
			}
			return &http.Response{StatusCode: http.StatusOK, Body: http.NoBody}, nil
		})}
		req := post(t.Context(), "http://api.invalid", "{}")
		if req.Method = tt.method; tt.stream {
			req.GetBody = nil
		}
		if _, err := client.Do(req); err != nil || next != tt.next {
			t.Errorf("%+v: the next hop is %q, and the error %v", tt, next, err)
		}
	}
}

type idleCloser struct {
	http.RoundTripper
	closed bool
}

func (c *idleCloser) CloseIdleConnections() { c.closed = true }

func TestClientClosesIdleConnectionsOnlyThroughThatMethod(t *testing.T) {
	base := &idleCloser{}
	if (&http.Client{Transport: struct{ http.RoundTripper }{base}}).CloseIdleConnections(); base.closed {
		t.Error("it reached past a wrapper")
	}
	if (&http.Client{Transport: base}).CloseIdleConnections(); !base.closed {
		t.Error("it did not reach the transport")
	}
}

// answering reads a request's first bytes and sends text.
func answering(text string) func(net.Conn) {
	return func(far net.Conn) {
		_, _ = far.Read(make([]byte, 4096))
		_, _ = io.WriteString(far, text)
		mute(far)
	}
}

func TestCancellingAfterRoundTripBreaksTheBody(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	resp, err := piped(t, answering("HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\n")).RoundTrip(post(ctx, "http://api.invalid", ""))
	cancel()
	if err != nil {
		t.Fatal(err)
	}
	defer resp.Body.Close()
	if _, err := io.ReadAll(resp.Body); !errors.Is(err, context.Canceled) {
		t.Errorf("the read ended with %v", err)
	}
}

func streaming(ctx context.Context) (*http.Request, *io.PipeWriter) {
	body, feed := io.Pipe()
	req := post(ctx, "http://api.invalid", "")
	req.Body, req.GetBody, req.ContentLength = body, nil, -1
	return req, feed
}

func TestBaseReadsTheBodyAfterRoundTripHasReturned(t *testing.T) {
	req, feed := streaming(t.Context())
	defer feed.Close()
	resp, err := piped(t, answering("HTTP/1.1 429 Later\r\nContent-Length: 5\r\n\r\n")).RoundTrip(req)
	if err != nil {
		t.Fatal(err)
	}
	defer resp.Body.Close()
	if _, err := io.WriteString(feed, "late"); err != nil {
		t.Errorf("nobody read it: %v", err)
	}
}

func TestHTTP1OutstaysTheDeadlineWhileTheBodyBlocks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		req, feed := streaming(ctx)
		time.AfterFunc(time.Hour, func() { feed.Close() })
		began := time.Now()
		if _, err := send(piped(t, mute), req); err == nil || time.Since(began) != time.Hour {
			t.Errorf("returned %v after %v", err, time.Since(began))
		}
	})
}

func TestBodyOfAnUpgradeIsAWriter(t *testing.T) {
	base := piped(t, answering("HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: echo\r\n\r\n"))
	resp, err := base.RoundTrip(post(t.Context(), "http://api.invalid", ""))
	if err != nil {
		t.Fatal(err)
	}
	defer resp.Body.Close()
	if _, ok := resp.Body.(interface {
		io.Writer
		CloseWrite() error
	}); !ok {
		t.Errorf("the body is a %T", resp.Body)
	}
}

func TestDefaultTransportKeepsTwoIdleConnections(t *testing.T) {
	if set := http.DefaultTransport.(*http.Transport).MaxIdleConnsPerHost; set != 0 || http.DefaultMaxIdleConnsPerHost != 2 {
		t.Errorf("it sets %d, and the default is %d", set, http.DefaultMaxIdleConnsPerHost)
	}
}
