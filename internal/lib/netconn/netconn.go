// Package netconn does with network connections what package net leaves out.
package netconn

import (
	"io"
	"net"
	"sync"
	"syscall"

	"github.com/hearth-sandbox/hearth/internal/lib/bulk"
)

// Stale reports, without blocking, whether an idle connection is unfit for another
// request: its other end has closed it, or has sent something that nobody asked for.
func Stale(c net.Conn) bool {
	if wrapper, ok := c.(interface{ NetConn() net.Conn }); ok {
		c = wrapper.NetConn()
	}
	socket, ok := c.(syscall.Conn)
	if !ok {
		return false
	}
	raw, err := socket.SyscallConn()
	if err != nil {
		return true
	}
	var stale bool
	err = raw.Control(func(fd uintptr) { stale = readable(fd) })
	return err != nil || stale
}

// Stream is one end for Join.
type Stream interface {
	io.ReadWriteCloser
	CloseWrite() error
}

// Join copies both ways until both have ended or one has failed, and closes both.
func Join(a, b Stream) {
	closeBoth := func() {
		_ = a.Close()
		_ = b.Close()
	}
	defer closeBoth()
	forward := func(to, from Stream) {
		if err := bulk.Copy(to, from); err != nil {
			closeBoth()
			return
		}
		if err := to.CloseWrite(); err != nil {
			closeBoth()
		}
	}
	var wg sync.WaitGroup
	wg.Go(func() { forward(a, b) })
	wg.Go(func() { forward(b, a) })
	wg.Wait()
}
