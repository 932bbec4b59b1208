package traps_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"strings"
	"testing"
	"testing/synctest"

	"golang.org/x/net/http2"

	"github.com/saferetry/saferetry/policy"
	h2 "github.com/saferetry/saferetry/test/wire/rawhttp2"
	"github.com/saferetry/saferetry/transport"
)

// Each test of this file draws an error from the real library, pins its text,
// and checks that the chain reads it.

type baseFunc func(*http.Request) (*http.Response, error)

func (f baseFunc) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }

// outcomeThrough returns what the chain makes of one attempt.
func outcomeThrough(base baseFunc, req *http.Request) policy.Outcome {
	once := policy.Policy{Key: policy.Key{Disabled: true}, Retry: policy.Retries{MaxAttempts: 1}}
	resp, err := transport.MustNew(once, transport.WithBase(base)).RoundTrip(req)
	if err == nil {
		resp.Body.Close()
	}
	return transport.ReportOf(resp, err).Outcome
}

// watched sends req through the chain and a wrapped base, where only an error's
// text can prove that nothing was sent. It returns the base's own error.
func watched(base http.RoundTripper, req *http.Request) (notSent bool, err error) {
	wrapped := func(req *http.Request) (resp *http.Response, _ error) {
		if resp, err = base.RoundTrip(req); err != nil {
			return nil, fmt.Errorf("wrapper: %w", err)
		}
		return resp, nil
	}
	var outcome policy.Outcome
	if req.URL == nil { // the chain refuses it before the base can
		_, _ = wrapped(req)
		outcome = outcomeThrough(func(*http.Request) (*http.Response, error) { return nil, err }, post(req.Context(), "http://api.invalid", "{}"))
	} else {
		outcome = outcomeThrough(wrapped, req)
	}
	return outcome == policy.Transient || outcome == policy.Permanent, err
}

// canHeal reports whether the chain would retry a read that failed with err.
func canHeal(err error) bool {
	req, _ := http.NewRequest(http.MethodGet, "http://api.invalid", nil)
	return outcomeThrough(func(*http.Request) (*http.Response, error) { return nil, err }, req) == policy.Transient
}

func wantText(t *testing.T, err error, start string) {
	t.Helper()
	if err == nil || !strings.HasPrefix(err.Error(), start) {
		t.Fatalf("got %v, want an error that starts %q", err, start)
	}
}

func TestTextsOfARequestRejectedBeforeAnyConnection(t *testing.T) {
	for text, spoil := range map[string]func(*http.Request){
		"net/http: invalid header field name":   func(r *http.Request) { r.Header.Set("X Note", "a") },
		"net/http: invalid header field value":  func(r *http.Request) { r.Header.Set("X-Note", "a\nb") },
		"net/http: invalid trailer field value": func(r *http.Request) { r.Trailer = http.Header{"X-Sum": {"a\nb"}} },
		"net/http: invalid method ":             func(r *http.Request) { r.Method = "PO ST" },
		"unsupported protocol scheme ":          func(r *http.Request) { r.URL.Scheme = "ftp" },
		"http: no Host in request URL":          func(r *http.Request) { r.URL.Host = "" },
		"http: nil Request.Header":              func(r *http.Request) { r.Header = nil },
		"http: nil Request.URL":                 func(r *http.Request) { r.URL = nil },
	} {
		t.Run(text, func(t *testing.T) {
			req := post(t.Context(), "http://api.invalid", "{}")
			spoil(req)
			notSent, err := watched(piped(t, func(far net.Conn) { far.Close() }), req)
			wantText(t, err, text)
			if !notSent || canHeal(err) {
				t.Errorf("not sent: %t; can heal: %t", notSent, canHeal(err))
			}
		})
	}
}

func TestTextsOfARequestThatCannotBeWritten(t *testing.T) {
	tests := []struct {
		text  string
		http2 bool
		spoil func(*http.Request)
	}{
		{"net/http: can't write control character", false, func(r *http.Request) { r.URL.Opaque = "a\x01" }},
		{"http: invalid Host header", false, func(r *http.Request) { r.Host = "a b" }},
		{"http: Request.ContentLength=2 with nil Body", false, func(r *http.Request) { r.Body = nil }},
		{"invalid Trailer key ", false, func(r *http.Request) { r.Trailer, r.ContentLength = http.Header{"Trailer": nil}, -1 }},
		{"http2: invalid Host header", true, func(r *http.Request) { r.Host = "a b" }},
		{"http2: invalid Connection request header", true, func(r *http.Request) { r.Header.Set("Connection", "x") }},
		{"http2: invalid request :path", true, func(r *http.Request) { r.URL.Opaque = "a" }},
	}
	for _, tt := range tests {
		t.Run(tt.text, func(t *testing.T) {
			// Only on the way to a proxy does HTTP/1 reject a Host.
			target, base := "http://api.invalid", piped(t, mute)
			base.Proxy = http.ProxyURL(&url.URL{Scheme: "http", Host: "proxy.invalid"})
			if tt.http2 {
				api := h2.Start(t, false)
				target, base = api.URL, api.Base()
			}
			// HTTP/1 closes the connection, and now and then reports that in place of the cause.
			err := io.ErrClosedPipe
			for tries := 0; errors.Is(err, io.ErrClosedPipe) && tries < 10; tries++ {
				req := post(t.Context(), target, "{}")
				tt.spoil(req)
				_, err = send(base, req)
			}
			wantText(t, err, tt.text)
			if canHeal(err) {
				t.Error("it can heal")
			}
		})
	}
}

func TestTextOfAPortOutOfRange(t *testing.T) {
	_, err := send(&http.Transport{}, post(t.Context(), "http://127.0.0.1:99999", ""))
	wantText(t, err, "dial tcp: address 99999: invalid port")
	if canHeal(err) {
		t.Error("it can heal")
	}
}

func TestTextsOfAnHTTP2StreamThatEndedUnanswered(t *testing.T) {
	const cannotRetry = "http2: Transport: cannot retry err ["
	tests := []struct {
		text    string
		reply   h2.Reply
		notSent bool
	}{
		{cannotRetry + "stream error: stream ID 1; REFUSED_STREAM; received from peer]", h2.After(h2.Reset(http2.ErrCodeRefusedStream)), true},
		{cannotRetry + "http2: Transport received Server's graceful shutdown GOAWAY]", h2.After(h2.GoAwayBefore(http2.ErrCodeNo)), true},
		{"http2: Transport received GOAWAY from server ErrCode:", h2.After(h2.GoAwayBefore(http2.ErrCodeInternal)), true},

		{cannotRetry + "stream error: stream ID 1; PROTOCOL_ERROR; received from peer]", h2.After(h2.Reset(http2.ErrCodeProtocol)), false},
		{"http2: server sent GOAWAY and closed the connection", h2.After(h2.GoAwayAfter(http2.ErrCodeInternal, ""), h2.HangUp), false},
	}
	for _, tt := range tests {
		t.Run(tt.text, func(t *testing.T) {
			api := h2.Start(t, false, tt.reply, tt.reply)
			for _, base := range []http.RoundTripper{api.Base(), api.XNetBase()} {
				notSent, err := watched(base, post(t.Context(), api.URL, "{}"))
				if _, standard := base.(*http.Transport); standard || tt.notSent { // x/net does not try to resend after a PROTOCOL_ERROR
					wantText(t, err, tt.text)
				}
				if err == nil || notSent != tt.notSent || !canHeal(err) {
					t.Errorf("%T: not sent: %t; can heal: %t", base, notSent, canHeal(err))
				}
			}
		})
	}
}

// The text must mean that nothing was written: one byte later it is another.
func TestTextOfAnIdleConnectionThatTheServerClosed(t *testing.T) {
	for text, idle := range map[string]bool{"http: server closed idle connection": true, "EOF": false} {
		synctest.Test(t, func(t *testing.T) {
			taken := make(chan struct{})
			base := piped(t, func(far net.Conn) {
				defer far.Close()
				if <-taken; !idle {
					_, _ = far.Read(make([]byte, 4096))
					synctest.Wait()
				}
			})
			ctx := httptrace.WithClientTrace(context.Background(), &httptrace.ClientTrace{GotConn: func(httptrace.GotConnInfo) {
				if close(taken); idle {
					synctest.Wait()
				}
			}})
			notSent, err := watched(base, post(ctx, "http://api.invalid", "{}"))
			wantText(t, err, text)
			if notSent != idle {
				t.Errorf("%s: not sent: %t", text, notSent)
			}
		})
	}
}
