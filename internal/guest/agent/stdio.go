package agent

import (
	"errors"
	"os"

	"github.com/creack/pty"
	"golang.org/x/sys/unix"

	"github.com/hearth-sandbox/hearth/internal/guest/wire"
	"github.com/hearth-sandbox/hearth/internal/lib/bulk"
)

// stdio is both ends of a process's standard streams. With a terminal, in and out are one file and err is nil.
type stdio struct {
	child        [3]int
	in, out, err *os.File
}

func openStdio(e *wire.Exec, who *account) (*stdio, error) {
	s := &stdio{child: [3]int{-1, -1, -1}}
	var err error
	if e.Terminal != nil {
		err = s.openTerminal(e.Terminal)
	} else {
		err = s.openPipes(len(e.Stdin) > 0 || e.OpenStdin)
	}
	if err != nil {
		s.closeChild()
		s.closeParent()
		return nil, err
	}
	for i, fd := range s.child {
		// Only its owner may reopen a stream, as /dev/stdout does. /dev/null is everyone's.
		if i > 0 || s.in != nil {
			_ = unix.Fchown(fd, int(who.uid), int(who.gid))
		}
	}
	return s, nil
}

func (s *stdio) openPipes(withInput bool) (err error) {
	for i, parent := range []**os.File{&s.in, &s.out, &s.err} {
		if i == 0 && !withInput {
			s.child[0], err = unix.Open("/dev/null", unix.O_RDONLY|unix.O_CLOEXEC, 0)
			if err != nil {
				return err
			}
			continue
		}
		var ends [2]int
		if err := unix.Pipe2(ends[:], unix.O_CLOEXEC); err != nil {
			return err
		}
		if i == 0 {
			ends[0], ends[1] = ends[1], ends[0]
		}
		s.child[i] = ends[1]
		*parent = pollable(ends[0])
	}
	return nil
}

func (s *stdio) openTerminal(size *wire.Terminal) error {
	master, replica, err := pty.Open()
	if err != nil {
		return err
	}
	defer master.Close()
	defer replica.Close()
	for i := range s.child {
		s.child[i], err = unix.FcntlInt(replica.Fd(), unix.F_DUPFD_CLOEXEC, 3)
		if err != nil {
			return err
		}
	}
	// The library leaves its file blocking, and a blocking file has no deadlines.
	fd, err := unix.FcntlInt(master.Fd(), unix.F_DUPFD_CLOEXEC, 3)
	if err != nil {
		return err
	}
	s.in = pollable(fd)
	s.out = s.in
	return resize(s.in, size)
}

func pollable(fd int) *os.File {
	_, _ = unix.FcntlInt(uintptr(fd), unix.F_SETFL, unix.O_NONBLOCK)
	return os.NewFile(uintptr(fd), "stdio")
}

// widenPipe lets its two ends take turns less often. It does nothing to a terminal.
func widenPipe(f *os.File) {
	if raw, err := f.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { _, _ = unix.FcntlInt(fd, unix.F_SETPIPE_SZ, bulk.Size) })
	}
}

func resize(terminal *os.File, size *wire.Terminal) error {
	raw, err := terminal.SyscallConn()
	if err != nil {
		return err
	}
	var ioctlErr error
	err = raw.Control(func(fd uintptr) {
		ioctlErr = unix.IoctlSetWinsize(int(fd), unix.TIOCSWINSZ, &unix.Winsize{Row: size.Rows, Col: size.Cols})
	})
	return errors.Join(err, ioctlErr)
}

func (s *stdio) closeChild() {
	for _, fd := range s.child {
		if fd >= 0 {
			_ = unix.Close(fd)
		}
	}
}

func (s *stdio) closeParent() {
	for _, f := range []*os.File{s.in, s.out, s.err} {
		if f != nil {
			_ = f.Close()
		}
	}
}
