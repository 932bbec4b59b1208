// Package testenv finds the servers and programs that some tests need. A test
// without them is skipped on a developer's machine, and fails in CI.
package testenv

import (
	"os"
	"os/exec"
	"testing"
)

// Address returns the value of a variable such as SAFERETRY_POSTGRES.
func Address(tb testing.TB, variable string) string {
	tb.Helper()
	address := os.Getenv(variable)
	if address == "" {
		missing(tb, variable+" is not set")
	}
	return address
}

// Program returns the path of a program on PATH.
func Program(tb testing.TB, name string) string {
	tb.Helper()
	path, err := exec.LookPath(name)
	if err != nil {
		missing(tb, name+" is not on PATH")
	}
	return path
}

func missing(tb testing.TB, why string) {
	tb.Helper()
	if os.Getenv("CI") != "" {
		tb.Fatal(why)
	}
	tb.Skip(why)
}
