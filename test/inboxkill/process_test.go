//go:build unix

package inboxkill_test

import (
	"bytes"
	"cmp"
	"encoding/json"
	"net"
	"os"
	"os/exec"
	"sync/atomic"
	"syscall"
	"testing"
)

// server is one process after another on the same socket. The test keeps the
// socket open between them, so that no other program can get its port.
type server struct {
	t       *testing.T
	url     string
	socket  *os.File
	program string
	role    string
	runs    atomic.Int64

	process *exec.Cmd
	stderr  bytes.Buffer
	ready   chan struct{}
	exited  chan struct{}
}

func newServer(t *testing.T, c config) *server {
	t.Helper()
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	must(t, err)
	defer listener.Close()
	socket, err := listener.File()
	must(t, err)
	t.Cleanup(func() { socket.Close() })
	role, err := json.Marshal(c)
	must(t, err)
	own, err := os.Executable()
	must(t, err)
	s := &server{program: cmp.Or(c.program, own), t: t, url: "http://" + listener.Addr().String(), socket: socket, role: string(role)}
	s.start()
	t.Cleanup(s.kill)
	return s
}

func (s *server) start() {
	s.t.Helper()
	s.stderr.Reset()
	s.ready, s.exited = make(chan struct{}), make(chan struct{})
	s.process = exec.Command(s.program)
	s.process.Env = append(os.Environ(), roleVariable+"="+s.role, "GORACE=halt_on_error=1")
	s.process.ExtraFiles = []*os.File{s.socket}
	s.process.Stdout, s.process.Stderr = s, &s.stderr
	_, err := s.process.StdinPipe()
	must(s.t, err)
	must(s.t, s.process.Start())
	go func() {
		_ = s.process.Wait()
		close(s.exited)
	}()
	select {
	case <-s.ready:
	case <-s.exited:
		s.t.Fatalf("the server did not start: %s", &s.stderr)
	}
}

// Write takes the marks that the process prints.
func (s *server) Write(marks []byte) (int, error) {
	s.runs.Add(int64(bytes.Count(marks, []byte{runMark})))
	if bytes.IndexByte(marks, readyMark) >= 0 {
		close(s.ready)
	}
	return len(marks), nil
}

// kill fails the test if the process has ended in any other way.
func (s *server) kill() {
	s.t.Helper()
	if s.process.Process == nil {
		return
	}
	_ = s.process.Process.Kill()
	<-s.exited
	if s.process.ProcessState.Sys().(syscall.WaitStatus).Signal() != syscall.SIGKILL {
		s.t.Errorf("the server ended with %v: %s", s.process.ProcessState, &s.stderr)
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
