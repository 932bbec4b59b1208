package wire_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport"
	"github.com/saferetry/saferetry/transport/transporttest"
)

// piped returns a base that reaches handler without a socket, so that a
// synctest bubble can skip the waits.
func piped(t *testing.T, http2 bool, handler http.HandlerFunc) *http.Transport {
	protocols := new(http.Protocols)
	protocols.SetHTTP1(!http2)
	protocols.SetUnencryptedHTTP2(http2)
	listener := &pipes{conns: make(chan net.Conn)}
	server := &http.Server{Handler: handler, Protocols: protocols}
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(func() { server.Close() })
	return closing(t, &http.Transport{Protocols: protocols, DialContext: func(context.Context, string, string) (net.Conn, error) {
		near, far := net.Pipe()
		listener.conns <- far
		return near, nil
	}})
}

type pipes struct {
	conns chan net.Conn
	once  sync.Once
}

func (p *pipes) Accept() (net.Conn, error) {
	if conn, ok := <-p.conns; ok {
		return conn, nil
	}
	return nil, net.ErrClosed
}

func (p *pipes) Close() error   { p.once.Do(func() { close(p.conns) }); return nil }
func (p *pipes) Addr() net.Addr { return &net.UnixAddr{Name: "pipe"} }

const pipedURL = "http://pipe.invalid"

func inBubbles(t *testing.T, test func(t *testing.T, http2 bool)) {
	for name, http2 := range map[string]bool{"http1": false, "http2": true} {
		t.Run(name, func(t *testing.T) { synctest.Test(t, func(t *testing.T) { test(t, http2) }) })
	}
}

func TestEventStreamOutlivesTheTimeoutsUntilItStalls(t *testing.T) {
	inBubbles(t, func(t *testing.T, http2 bool) {
		base := piped(t, http2, func(w http.ResponseWriter, r *http.Request) {
			_, _ = io.Copy(io.Discard, r.Body)
			for range 10 {
				flush(w)
				time.Sleep(50 * time.Second)
				fmt.Fprint(w, "data: tick\n\n")
			}
			flush(w)
			<-r.Context().Done()
		})
		began := time.Now()
		end := call(clientOver(base, unkeyed()), post(t.Context(), pipedURL))
		end.want(t, policy.Succeeded, 1)
		wantCount(t, "events", strings.Count(end.body, "tick"), 10)
		if took := time.Since(began); !errors.Is(end.err, context.DeadlineExceeded) || took != 560*time.Second {
			t.Errorf("ended after %v with %v, want a timeout a minute after the last event", took, end.err)
		}
	})
}

func TestInterimAnswersDoNotPutOffTheDeadline(t *testing.T) {
	inBubbles(t, func(t *testing.T, http2 bool) {
		base := piped(t, http2, func(w http.ResponseWriter, r *http.Request) {
			for {
				select {
				case <-time.After(3 * time.Second):
					w.WriteHeader(http.StatusProcessing)
				case <-r.Context().Done():
					return
				}
			}
		})
		began := time.Now()
		call(clientOver(wrapped(base), unkeyed()), request(t.Context(), http.MethodPost, pipedURL, nil)).want(t, policy.Unknown, 1)
		if took := time.Since(began); took != 30*time.Second {
			t.Errorf("took %v, want the total timeout", took)
		}
	})
}

func TestBlockedRequestBodyEndsAtTheDeadline(t *testing.T) {
	inBubbles(t, func(t *testing.T, http2 bool) {
		read := make(chan error, 1)
		base := piped(t, http2, func(_ http.ResponseWriter, r *http.Request) {
			_, err := io.ReadAll(r.Body)
			read <- err
		})
		body, feed := io.Pipe()
		go func() { _, _ = io.WriteString(feed, payload) }()
		began := time.Now()
		call(clientOver(base, unkeyed()), request(t.Context(), http.MethodPost, pipedURL, body)).want(t, policy.Unknown, 1)
		if took := time.Since(began); took != 30*time.Second {
			t.Errorf("took %v, want the total timeout", took)
		}
		if <-read == nil {
			t.Error("the server took the cut body for whole")
		}
		if _, err := io.WriteString(feed, "more"); !errors.Is(err, io.ErrClosedPipe) {
			t.Errorf("the body is not closed: %v", err)
		}
	})
}

func echoAfterUpgrade(w http.ResponseWriter, _ *http.Request) {
	conn, buffered, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return
	}
	defer conn.Close()
	_, _ = io.WriteString(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: echo\r\n\r\n")
	_, _ = io.Copy(conn, buffered.Reader)
}

func upgrade(t *testing.T, client *http.Client, method, url string) io.ReadWriteCloser {
	t.Helper()
	req := request(t.Context(), method, url, nil)
	req.Header = http.Header{"Connection": {"Upgrade"}, "Upgrade": {"echo"}}
	resp, err := client.Do(req)
	if rep := transport.ReportOf(resp, err); rep.Outcome != policy.Succeeded || rep.Status != http.StatusSwitchingProtocols {
		t.Fatalf("got %+v", rep)
	}
	conn, ok := resp.Body.(io.ReadWriteCloser)
	if !ok {
		t.Fatalf("the body, a %T, cannot be written to", resp.Body)
	}
	return conn
}

func TestUpgradedConnectionMayIdle(t *testing.T) {
	p := unkeyed()
	p.Bulkhead.MaxInFlight, p.Hedge.After = 1, time.Second
	passing := layer(http.RoundTripper.RoundTrip)
	for _, method := range []string{http.MethodGet, http.MethodPost} {
		synctest.Test(t, func(t *testing.T) {
			base := piped(t, false, refusingOnce(echoAfterUpgrade))
			client := clientOver(base, p, peeking, transport.WithCallLayers(passing), transport.WithAttemptLayers(passing))
			for range 2 { // the second needs the first one's slot
				conn := upgrade(t, client, method, pipedURL)
				time.AfterFunc(time.Hour, func() { _, _ = io.WriteString(conn, "ping") })
				echo := make([]byte, 4)
				if _, err := io.ReadFull(conn, echo); err != nil || string(echo) != "ping" {
					t.Errorf("%s: got %q, %v", method, echo, err)
				}
				conn.Close()
			}
		})
	}
}

func TestUpgradedConnectionCanBeHalfClosed(t *testing.T) {
	server := serve(t, echoAfterUpgrade)
	conn := upgrade(t, clientOver(server.Client().Transport, unkeyed()), http.MethodGet, server.URL)
	defer conn.Close()
	_, _ = io.WriteString(conn, "ping")
	if err := conn.(interface{ CloseWrite() error }).CloseWrite(); err != nil {
		t.Fatal(err)
	}
	if echo, err := io.ReadAll(conn); err != nil || string(echo) != "ping" {
		t.Errorf("got %q, %v", echo, err)
	}
}

// Whether http.Client replaces our error is a race, so each case runs often.
func TestClientTimeout(t *testing.T) {
	tests := map[string]struct {
		fault   transporttest.Fault
		outcome policy.Outcome
	}{
		"during an attempt":          {transporttest.ApplyThenHang, policy.Unknown},
		"shorter than the next wait": {transporttest.Refuse(429).WithRetryAfter(5 * time.Second), policy.Transient},
	}
	for name, tt := range tests {
		t.Run(name, func(t *testing.T) {
			for range 20 {
				synctest.Test(t, func(t *testing.T) {
					api := inMemory(t, transporttest.Refuse(429), tt.fault)
					client := clientOver(closing(t, api.Base()), keyed())
					client.Timeout = 2 * time.Second
					ctx, op := policy.Begin(t.Context(), "")
					began := time.Now()
					end := call(client, post(ctx, api.URL))
					if rep := op.Report(end.err); rep.Outcome != tt.outcome || end.Outcome != tt.outcome || rep.Attempts != 2 || rep.Key == "" {
						t.Errorf("the call says %v, and the operation %+v; want %v after 2 attempts", end.Outcome, rep, tt.outcome)
					}
					if took := time.Since(began); took > client.Timeout {
						t.Errorf("took %v", took)
					}
				})
			}
		})
	}
}

func TestOperationKeepsTheProofThatClientTimeoutLoses(t *testing.T) {
	for range 20 {
		synctest.Test(t, func(t *testing.T) {
			client := clientOver(&http.Transport{DialContext: func(context.Context, string, string) (net.Conn, error) {
				<-t.Context().Done()
				return nil, errRefused
			}}, unkeyed())
			client.Timeout = time.Second
			ctx, op := policy.Begin(t.Context(), "")
			end := call(client, post(ctx, pipedURL))
			if rep := op.Report(end.err); rep.Outcome != policy.Transient || rep.Reason != policy.ReasonDeadline {
				t.Errorf("the operation says %+v", rep)
			}
			if _, kept := errors.AsType[*policy.Error](end.err); kept != (end.Outcome == policy.Transient) || !kept && end.Outcome != policy.Unknown {
				t.Errorf("the call says %v, with %v", end.Outcome, end.err)
			}
		})
	}
}

func TestClientTimeoutEndsTheBodyAndKeepsTheReport(t *testing.T) {
	inBubbles(t, func(t *testing.T, http2 bool) {
		client := clientOver(piped(t, http2, refusingOnce(func(w http.ResponseWriter, r *http.Request) {
			flush(w)
			<-r.Context().Done()
		})), unkeyed())
		client.Timeout = time.Second
		end := call(client, request(t.Context(), http.MethodPost, pipedURL, nil))
		end.want(t, policy.Succeeded, 2)
		if !errors.Is(end.err, context.DeadlineExceeded) {
			t.Errorf("the read ended with %v", end.err)
		}
	})
}
