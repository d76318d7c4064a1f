package netconn

import (
	"syscall"

	"golang.org/x/sys/unix"
)

// What waits in a socket is lost with its connection, and a guest keeps only so much output to send again.
// Left alone, the kernel lets a fast stream's buffers grow to tens of megabytes.
const maxWaiting = 512 << 10

// BoundUnread is a net.Dialer's Control. It also bounds what is in flight, so it is for short links.
func BoundUnread(_, _ string, socket syscall.RawConn) error {
	return setOption(socket, unix.SOL_SOCKET, unix.SO_RCVBUF)
}

// BoundUnsent is a net.ListenConfig's Control. It does not slow a long link.
func BoundUnsent(_, _ string, socket syscall.RawConn) error {
	return setOption(socket, unix.IPPROTO_TCP, unix.TCP_NOTSENT_LOWAT)
}

func setOption(socket syscall.RawConn, level, option int) error {
	// A connection works without it.
	return socket.Control(func(fd uintptr) { _ = unix.SetsockoptInt(int(fd), level, option, maxWaiting) })
}
