//go:build unix

package outboxkill_test

import (
	"encoding/json"
	"net"
	"os"
	"os/exec"
	"syscall"
	"testing"
	"time"
)

// process is a child that plays a role, and is started again after each kill.
type process struct {
	t      *testing.T
	role   role
	socket *os.File // the receiver's; it stays open, so each life has the same port
	cmd    *exec.Cmd
	thaw   *time.Timer
}

func startProcess(t *testing.T, r role, socket *os.File) *process {
	p := &process{t: t, role: r, socket: socket}
	p.start()
	t.Cleanup(p.kill)
	return p
}

func (p *process) start() {
	program, err := os.Executable()
	must(p.t, err)
	text, err := json.Marshal(p.role)
	must(p.t, err)
	p.cmd = exec.Command(program)
	p.cmd.Env, p.cmd.Stderr = append(os.Environ(), roleVariable+"="+string(text)), os.Stderr
	if p.socket != nil {
		p.cmd.ExtraFiles = []*os.File{p.socket}
	}
	_, err = p.cmd.StdinPipe()
	must(p.t, err)
	must(p.t, p.cmd.Start())
}

func (p *process) kill() {
	if p.thaw != nil {
		p.thaw.Stop()
	}
	if p.cmd.ProcessState != nil {
		return
	}
	_ = p.cmd.Process.Kill()
	if _ = p.cmd.Wait(); p.cmd.ProcessState.Exited() {
		p.t.Errorf("a process ended by itself: %v", p.cmd.ProcessState)
	}
}

func (p *process) freeze(d time.Duration) {
	if p.thaw != nil {
		p.thaw.Stop()
	}
	running := p.cmd.Process
	must(p.t, running.Signal(syscall.SIGSTOP))
	p.thaw = time.AfterFunc(d, func() { _ = running.Signal(syscall.SIGCONT) })
}

// listen returns a socket on loopback, and its URL.
func listen(t *testing.T) (*os.File, string) {
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	must(t, err)
	defer listener.Close()
	socket, err := listener.File()
	must(t, err)
	t.Cleanup(func() { socket.Close() })
	return socket, "http://" + listener.Addr().String()
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
