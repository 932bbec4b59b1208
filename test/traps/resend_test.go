package traps_test

import (
	"context"
	"errors"
	"net"
	"net/http"
	"net/http/httptrace"
	"slices"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/net/http2"

	h2 "github.com/saferetry/saferetry/test/wire/rawhttp2"
	"github.com/saferetry/saferetry/transport/transporttest"
)

// The tests of this file are behind transport/internal/sendproof, and the clearing of GetBody.

func TestKeyHeaderMakesHTTP1ResendAPost(t *testing.T) {
	tests := []struct {
		name, header, body string
		keepGetBody        bool
		applied            int
	}{
		{"no key", "X-Other", "{}", true, 1},
		{"a key", "Idempotency-Key", "{}", true, 2},
		{"the other spelling", "X-Idempotency-Key", "{}", true, 2},
		{"clearing GetBody stops it", "Idempotency-Key", "{}", false, 1},
		{"but not without a body", "Idempotency-Key", "", false, 2},
	}
	for _, tt := range tests {
		t.Run(tt.name, func(t *testing.T) {
			api, base := forgetful(t, transporttest.Refuse(429), transporttest.ApplyThenDrop)
			_, _ = send(base, post(t.Context(), api.URL, "")) // only a reused connection is resent on

			var seen hooks
			req := post(seen.on(t.Context()), api.URL, tt.body)
			req.Header.Set(tt.header, "k")
			if !tt.keepGetBody {
				req.GetBody = nil
			}
			_, err := send(base, req)
			if api.Applied() != tt.applied || (err == nil) != (tt.applied == 2) {
				t.Errorf("applied %d times with error %v, want %d", api.Applied(), err, tt.applied)
			}
			if want := strings.TrimSpace(strings.Repeat("GetConn GotConn WroteHeaders ", tt.applied)); seen.String() != want {
				t.Errorf("hooks: %v, want %s", &seen, want)
			}
		})
	}
}

func TestHTTP2ResendsAnyPostAfterAProtocolError(t *testing.T) {
	tests := []struct {
		name, body          string
		keepGetBody, cancel bool
		applied             int
	}{
		{"with GetBody", "{}", true, false, 2},
		{"clearing GetBody stops it", "{}", false, false, 1},
		{"but not without a body", "", false, false, 2},
		{"cancelling in the second GotConn does", "", false, true, 1},
	}
	for _, tt := range tests {
		t.Run(tt.name, func(t *testing.T) {
			api := h2.Start(t, true, h2.After(h2.Apply, h2.Status(103), h2.Reset(http2.ErrCodeProtocol)))
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			var seen hooks
			ctx = httptrace.WithClientTrace(seen.on(ctx), &httptrace.ClientTrace{GotConn: func(httptrace.GotConnInfo) {
				if tt.cancel && strings.Contains(seen.String(), "WroteHeaders") {
					cancel()
				}
			}})
			req := post(ctx, api.URL, tt.body)
			if !tt.keepGetBody {
				req.GetBody = nil
			}
			_, err := send(api.Base(), req)
			if sends := strings.Count(seen.String(), "WroteHeaders"); api.Applied() != tt.applied || sends != tt.applied {
				t.Errorf("applied %d times (hooks %v, error %v), want %d", api.Applied(), &seen, err, tt.applied)
			}
		})
	}
}

func TestHTTP2ShowsItselfByItsPseudoHeaders(t *testing.T) {
	api := h2.Start(t, false)
	names := make(chan string, 32)
	ctx := httptrace.WithClientTrace(t.Context(), &httptrace.ClientTrace{WroteHeaderField: func(name string, _ []string) { names <- name }})
	if _, err := send(api.Base(), post(ctx, api.URL, "")); err != nil {
		t.Fatal(err)
	}
	var fields []string
	for len(names) > 0 {
		fields = append(fields, <-names)
	}
	if !slices.Contains(fields, ":method") {
		t.Errorf("the trace heard %q", fields)
	}
}

func TestDialErrorCanFollowAHiddenSend(t *testing.T) {
	api, base := forgetful(t, transporttest.Refuse(429), transporttest.ApplyThenDrop)
	base.DialContext = func(ctx context.Context, network, address string) (net.Conn, error) {
		if len(api.Arrivals()) > 0 {
			return nil, &net.OpError{Op: "dial", Err: syscall.ECONNREFUSED}
		}
		return new(net.Dialer).DialContext(ctx, network, address)
	}
	_, _ = send(base, post(t.Context(), api.URL, ""))
	req := post(t.Context(), api.URL, "{}")
	req.Header.Set("Idempotency-Key", "k")
	if _, err := send(base, req); !errors.Is(err, syscall.ECONNREFUSED) || api.Applied() != 1 {
		t.Errorf("got %v with %d applied, want a refused dial that hides a write", err, api.Applied())
	}
}

func TestOnlyTheTraceTellsAHungHandshakeFromAHungAnswer(t *testing.T) {
	for url, want := range map[string]string{"https://api.invalid": "GetConn", "http://api.invalid": "GetConn GotConn WroteHeaders"} {
		synctest.Test(t, func(t *testing.T) {
			var seen hooks
			ctx, cancel := context.WithTimeout(seen.on(t.Context()), time.Second)
			defer cancel()
			if _, err := send(piped(t, mute), post(ctx, url, "{}")); !errors.Is(err, context.DeadlineExceeded) || seen.String() != want {
				t.Errorf("%s: got %v with hooks %v, want the deadline with %s", url, err, &seen, want)
			}
		})
	}
}

func TestFailureToConnectFiresNoGotConn(t *testing.T) {
	secure := h2.Start(t, true)
	proxy, _ := forgetful(t, transporttest.Refuse(502))
	bases := map[string]*http.Transport{
		"refused dial":    {DialContext: func(context.Context, string, string) (net.Conn, error) { return nil, syscall.ECONNREFUSED }},
		"bad certificate": {ForceAttemptHTTP2: true},
		"refused CONNECT": {Proxy: http.ProxyURL(post(t.Context(), proxy.URL, "").URL)},
	}
	for name, base := range bases {
		var seen hooks
		if _, err := send(base, post(seen.on(t.Context()), secure.URL, "{}")); err == nil || seen.String() != "GetConn" {
			t.Errorf("%s: got %v with hooks %v", name, err, &seen)
		}
	}
}

func TestDialerInheritsTheRequestsTrace(t *testing.T) {
	var seen hooks
	ctx := seen.on(t.Context())
	base := &http.Transport{DialContext: func(dialing context.Context, _, _ string) (net.Conn, error) {
		if httptrace.ContextClientTrace(dialing) != httptrace.ContextClientTrace(ctx) {
			t.Error("the dialer's context has another trace")
		}
		return nil, syscall.ECONNREFUSED
	}}
	if _, err := send(base, post(ctx, "http://api.invalid", "")); !errors.Is(err, syscall.ECONNREFUSED) {
		t.Errorf("got %v", err)
	}
}
