//go:build linux && !386

package drain

import (
	"syscall"
	"unsafe"
)

// tcpInfo is the kernel's struct tcp_info, which only ever grows at its end. An
// older kernel leaves the fields that it lacks at zero.
type tcpInfo struct {
	_             [16]byte
	sendMSS       uint32
	_             uint32
	unackedCount  uint32 // in segments
	_             [92]byte
	bytesAcked    uint64
	bytesReceived uint64
	_             [8]byte
	notSentBytes  uint32
	_             [80]byte
	sendWindow    uint32
}

func countersOf(socket syscall.RawConn) (counters, bool) {
	var info tcpInfo
	var errno syscall.Errno
	size := uint32(unsafe.Sizeof(info))
	err := socket.Control(func(fd uintptr) {
		_, _, errno = syscall.Syscall6(syscall.SYS_GETSOCKOPT, fd, syscall.IPPROTO_TCP, syscall.TCP_INFO,
			uintptr(unsafe.Pointer(&info)), uintptr(unsafe.Pointer(&size)), 0) //nolint:gosec // the kernel writes at most size bytes
	})
	return counters{
		acked:    info.bytesAcked,
		queued:   uint64(info.notSentBytes) + uint64(info.unackedCount)*uint64(info.sendMSS),
		received: info.bytesReceived,
		window:   uint64(info.sendWindow),
	}, err == nil && errno == 0
}
