//go:build unix

package nginx_test

import (
	"bytes"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/saferetry/saferetry/internal/testenv"
	"github.com/saferetry/saferetry/policy"
	"github.com/saferetry/saferetry/transport"
)

// nginx keeps its connections to the origin alive: a reused
// connection that breaks is where a proxy is most tempted to send again.
const config = `
daemon off;
pid nginx.pid;
error_log stderr;
events {}
http {
	access_log off;
	client_body_temp_path temp;
	proxy_temp_path temp;
	fastcgi_temp_path temp;
	uwsgi_temp_path temp;
	scgi_temp_path temp;
	limit_req_zone $server_port zone=scarce:32k rate=1r/m;
	%s
	upstream origin { server %s; keepalive 16; }
	server {
		listen %s;
		proxy_http_version 1.1;
		proxy_set_header Connection "";
		location / { proxy_pass http://origin; }
		%s
	}
}
`

// A proxy is an nginx or an HAProxy of one test's own.
type proxy struct {
	url   string
	http2 bool
	kill  func()
}

// eachProtocol runs test with the chain speaking HTTP/1.1 to the proxy, and then HTTP/2.
func eachProtocol(t *testing.T, test func(t *testing.T, http2 bool)) {
	for name, http2 := range map[string]bool{"HTTP1": false, "HTTP2": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, http2)
		})
	}
}

// startProxy puts nginx in front of origin, with more directives for its server block.
func startProxy(t *testing.T, http2 bool, origin, directives string) *proxy {
	t.Helper()
	return startNginx(t, http2, origin, "", directives)
}

func startNginx(t *testing.T, http2 bool, origin, inHTTP, inServer string) *proxy {
	t.Helper()
	program := testenv.Program(t, "nginx")
	return launch(t, http2, func(listen string) *exec.Cmd {
		if http2 {
			listen += " http2"
		}
		file := configFile(t, fmt.Sprintf(config, inHTTP, strings.TrimPrefix(origin, "http://"), listen, inServer))
		cmd := exec.Command(program, "-p", filepath.Dir(file), "-c", file, "-e", "stderr")
		cmd.Env = append(os.Environ(), "NGINX=3;")
		if os.Geteuid() == 0 {
			cmd.Args = append(cmd.Args, "-g", "user root;") // or its worker could not enter the test's directories
		}
		return cmd
	})
}

func configFile(t *testing.T, text string) string {
	t.Helper()
	file := filepath.Join(t.TempDir(), "proxy.conf")
	if err := os.WriteFile(file, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return file
}

// launch starts a proxy that inherits, as file 3, a socket that already listens. So
// there is no port to race for and no start to wait for.
func launch(t *testing.T, http2 bool, command func(address string) *exec.Cmd) *proxy {
	t.Helper()
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	defer listener.Close()
	socket := must(listener.(*net.TCPListener).File())
	defer socket.Close()

	var log bytes.Buffer
	cmd := command(listener.Addr().String())
	cmd.ExtraFiles, cmd.Stderr = []*os.File{socket}, &log
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true} // so that its worker can be killed with it
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	kill := sync.OnceFunc(func() {
		_ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) // it may have failed to start, which its log shows
		_ = cmd.Wait()
	})
	t.Cleanup(func() {
		if kill(); t.Failed() {
			t.Logf("the proxy's log:\n%s", &log)
		}
	})
	return &proxy{url: "http://" + listener.Addr().String(), http2: http2, kill: kill}
}

// client returns a client under p that waits little between attempts.
func (px *proxy) client(t *testing.T, p policy.Policy, options ...transport.Option) *http.Client {
	base := &http.Transport{Protocols: new(http.Protocols), MaxIdleConnsPerHost: 16}
	base.Protocols.SetHTTP1(!px.http2)
	base.Protocols.SetUnencryptedHTTP2(px.http2)
	t.Cleanup(base.CloseIdleConnections)
	p.Retry.Backoff = policy.Fixed(time.Millisecond)
	return &http.Client{Transport: transport.MustNew(p, append(options, transport.WithBase(base))...)}
}

func (px *proxy) post(client *http.Client, path, body string) policy.Report {
	return finish(client.Post(px.url+path, "text/plain", strings.NewReader(body)))
}

// warm leaves a connection open on each side of the proxy.
func (px *proxy) warm(t *testing.T, client *http.Client) {
	t.Helper()
	if rep := finish(client.Get(px.url)); rep.Err() != nil {
		t.Fatalf("a GET through the proxy: %v", rep.Err())
	}
}

func finish(resp *http.Response, err error) policy.Report {
	if err == nil {
		_, _ = io.Copy(io.Discard, resp.Body) // only so that the connection is reused
		resp.Body.Close()
	}
	return transport.ReportOf(resp, err)
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}
