package transport_test

import (
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/saferetry/saferetry/policy"
)

// deafen has the server's side of a connection lose every packet that reaches it.
func deafen(t *testing.T, conn net.Conn) {
	t.Helper()
	if secure, ok := conn.(*tls.Conn); ok {
		conn = secure.NetConn()
	}
	socket, err := conn.(*net.TCPConn).SyscallConn()
	if err != nil {
		t.Fatal(err)
	}
	dropAll := []syscall.SockFilter{{Code: syscall.BPF_RET | syscall.BPF_K}}
	_ = socket.Control(func(fd uintptr) { err = syscall.AttachLsf(int(fd), dropAll) }) //nolint:staticcheck // its successor is in a module that we do not need
	if err != nil {
		t.Skipf("this kernel has no socket filters: %v", err)
	}
}

// kernelHolds reports whether the kernel still has the client's side of a connection.
func kernelHolds(t *testing.T, served net.Conn) bool {
	t.Helper()
	table, err := os.ReadFile("/proc/net/tcp")
	if err != nil {
		t.Skipf("this kernel does not list its sockets: %v", err)
	}
	from, to := served.RemoteAddr().(*net.TCPAddr).Port, served.LocalAddr().(*net.TCPAddr).Port
	return strings.Contains(string(table), fmt.Sprintf(":%04X 0100007F:%04X", from, to))
}

func TestAnAbandonedWriteDoesNotWaitInTheKernelForALookupToMissIt(t *testing.T) {
	for _, http2 := range []bool{false, true} {
		conns := make(chan net.Conn, 4)
		server := httptest.NewUnstartedServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { _, _ = io.Copy(io.Discard, r.Body) }))
		server.EnableHTTP2 = http2
		server.Config.ConnState = func(conn net.Conn, state http.ConnState) {
			if state == http.StateNew {
				conns <- conn
			}
		}
		server.StartTLS()
		p := policy.Unkeyed()
		p.Timeout.Settle = time.Minute
		callThrough(over(server.Client().Transport, p), request(t.Context(), http.MethodPost, server.URL, "first")).want(t, policy.Succeeded, 1)
		served := <-conns
		if !kernelHolds(t, served) {
			t.Fatal("the kernel does not list an open connection")
		}

		deafen(t, served)
		p.Timeout.Attempt = 200 * time.Millisecond
		callThrough(over(server.Client().Transport, p), request(t.Context(), http.MethodPost, server.URL, "lost")).want(t, policy.Unknown, 1)
		for giveUp := time.Now().Add(10 * time.Second); kernelHolds(t, served); time.Sleep(10 * time.Millisecond) {
			if time.Now().After(giveUp) {
				t.Errorf("HTTP/2 %t: the kernel goes on sending the write", http2)
				break
			}
		}
		_ = served.Close()
		server.Close()
	}
}

func TestABodyThatFollowsA100ContinueDoesNotWaitInTheKernel(t *testing.T) {
	conns := make(chan net.Conn, 1)
	server := httptest.NewUnstartedServer(nil)
	server.Config.ConnState = func(conn net.Conn, state http.ConnState) {
		if state == http.StateNew {
			conns <- conn
		}
	}
	deaf := make(chan net.Conn, 1)
	server.Config.Handler = http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		conn := <-conns
		deaf <- conn
		deafen(t, conn)
		_, _ = io.Copy(io.Discard, r.Body) // this sends the 100 Continue
	})
	server.Start()
	defer server.Close()
	p := policy.Unkeyed()
	p.Timeout.Settle, p.Timeout.Attempt = time.Minute, 500*time.Millisecond
	req := request(t.Context(), http.MethodPost, server.URL, "lost")
	req.Header.Set("Expect", "100-continue")
	callThrough(over(&http.Transport{ExpectContinueTimeout: time.Minute}, p), req).want(t, policy.Unknown, 1)

	served := <-deaf
	defer served.Close()
	for giveUp := time.Now().Add(10 * time.Second); kernelHolds(t, served); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(giveUp) {
			t.Fatal("the kernel goes on sending the body")
		}
	}
}
