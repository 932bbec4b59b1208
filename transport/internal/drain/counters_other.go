//go:build !linux || 386

package drain

import "syscall"

func countersOf(syscall.RawConn) (counters, bool) { return counters{}, false }
