//go:build unix

package nginx_test

import (
	"fmt"
	"os/exec"
	"strings"
	"testing"

	"github.com/saferetry/saferetry/internal/testenv"
)

const haproxyConfig = `
global
	maxconn 64
	nbthread 1
defaults
	mode http
	timeout client 30s
	timeout connect 5s
	timeout server 500ms
frontend front
	bind fd@3 %s
	default_backend origin
backend origin
	retries 0
	server origin %s
%s
`

// startHAProxy puts HAProxy in front of origin, with more lines for its backend.
func startHAProxy(t *testing.T, http2 bool, origin, lines string) *proxy {
	t.Helper()
	program, protocol := testenv.Program(t, "haproxy"), ""
	if http2 {
		protocol = "proto h2"
	}
	origin = strings.NewReplacer("http://", "", "unix:", "unix@").Replace(origin)
	return launch(t, http2, func(string) *exec.Cmd {
		return exec.Command(program, "-db", "-f", configFile(t, fmt.Sprintf(haproxyConfig, protocol, origin, lines)))
	})
}
