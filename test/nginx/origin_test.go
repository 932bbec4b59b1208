//go:build unix

package nginx_test

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"go.uber.org/goleak"
)

// originVariable makes the test binary an origin, and names its directory.
const originVariable = "SAFERETRY_NGINX_ORIGIN"

func TestMain(m *testing.M) {
	if dir := os.Getenv(originVariable); dir != "" {
		origin(dir).serve()
		return
	}
	goleak.VerifyTestMain(m)
}

// An origin is a server in a process of its own, known by the directory of its
// socket and its ledger. It honours keys, and kills itself after each commit,
// before it has answered.
type origin string

func newOrigin(t *testing.T) origin {
	dir := must(os.MkdirTemp("", "origin")) // t.TempDir can be too long for a socket's path
	t.Cleanup(func() { os.RemoveAll(dir) })
	return origin(dir)
}

func (o origin) socket() string  { return filepath.Join(string(o), "socket") }
func (o origin) ledger() string  { return filepath.Join(string(o), "ledger") }
func (o origin) address() string { return "unix:" + o.socket() }

// commits returns the key of each write that was applied.
func (o origin) commits() []string {
	text, err := os.ReadFile(o.ledger())
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return strings.Fields(string(must(text, err)))
}

// start returns once a new process is listening.
func (o origin) start(t *testing.T) {
	t.Helper()
	cmd := exec.Command(must(os.Executable()))
	cmd.Env, cmd.Stderr = append(os.Environ(), originVariable+"="+string(o)), os.Stderr
	must(cmd.StdinPipe())
	ready := must(cmd.StdoutPipe())
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		_ = cmd.Process.Kill() // it has usually died already
		_ = cmd.Wait()
	})
	if _, err := bufio.NewReader(ready).ReadString('\n'); err != nil {
		t.Fatalf("the origin did not start: %v", err)
	}
}

// serve runs until the origin dies, or the test's end of its input is closed.
func (o origin) serve() {
	_ = os.Remove(o.socket()) // an earlier process may have left it
	listener := must(net.Listen("unix", o.socket()))
	var mu sync.Mutex
	handler := func(w http.ResponseWriter, r *http.Request) {
		mu.Lock()
		defer mu.Unlock()
		key := r.Header.Get("Idempotency-Key")
		switch {
		case r.Method == http.MethodGet:
		case slices.Contains(o.commits(), key):
			w.Header().Set("Idempotent-Replayed", "true")
			w.WriteHeader(http.StatusCreated)
		default:
			must(fmt.Fprintln(must(os.OpenFile(o.ledger(), os.O_APPEND|os.O_CREATE|os.O_WRONLY, 0o600)), key))
			_ = syscall.Kill(os.Getpid(), syscall.SIGKILL)
			select {}
		}
	}
	go func() { panic(http.Serve(listener, http.HandlerFunc(handler))) }()
	fmt.Println("listening")
	_, _ = io.Copy(io.Discard, os.Stdin)
}
