// Package pidfd waits for the end of a process that is not a child, with no thread and no polling.
package pidfd

import (
	"context"
	"os"

	"golang.org/x/sys/unix"
)

// Process stays the same process even if its number is given to another. Close ends a Wait.
type Process struct{ *os.File }

// Open fails if there is no such process.
func Open(pid int) (Process, error) {
	fd, err := unix.PidfdOpen(pid, unix.PIDFD_NONBLOCK)
	if err != nil {
		return Process{}, err
	}
	return Process{os.NewFile(uintptr(fd), "pidfd")}, nil
}

// Wait returns nil once the process has exited.
func (p Process) Wait() error {
	raw, err := p.SyscallConn()
	if err != nil {
		return err
	}
	return raw.Read(func(fd uintptr) bool {
		for {
			n, err := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 0)
			if err != unix.EINTR {
				return n > 0
			}
		}
	})
}

// Enter moves the calling thread into some of the process's namespaces.
func (p Process) Enter(namespaces int) error {
	raw, err := p.SyscallConn()
	if err != nil {
		return err
	}
	var entered error
	err = raw.Control(func(fd uintptr) { entered = unix.Setns(int(fd), namespaces) })
	if err != nil {
		return err
	}
	return os.NewSyscallError("setns", entered)
}

// AwaitExit returns once the process has exited or ctx has ended.
func AwaitExit(ctx context.Context, pid int) {
	process, err := Open(pid)
	if err != nil {
		return // it has gone already
	}
	defer process.Close()
	defer context.AfterFunc(ctx, func() { _ = process.Close() })()
	_ = process.Wait() // it fails only if ctx has ended
}
