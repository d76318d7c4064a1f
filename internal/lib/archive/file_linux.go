package archive

import (
	"io"
	"io/fs"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// file is a bare descriptor. An os.File makes five more system calls as it opens, and in a sandbox those would
// double the cost of a small file.
type file struct {
	fd   int
	path string
}

// uninterrupted repeats a call that a signal has cut, as one can on a volume.
func (f *file) uninterrupted(op string, call func() error) error {
	for {
		if err := call(); err != unix.EINTR {
			return pathError(op, f.path, err)
		}
	}
}

func openFile(path string, flags int, mode fs.FileMode) (*file, error) {
	f := &file{path: path}
	return f, f.uninterrupted("open", func() (err error) {
		f.fd, err = unix.Open(path, flags|unix.O_CLOEXEC, uint32(mode.Perm()))
		return err
	})
}

func (f *file) Read(p []byte) (n int, _ error) {
	err := f.uninterrupted("read", func() (err error) {
		n, err = unix.Read(f.fd, p)
		return err
	})
	if n == 0 && err == nil {
		return 0, io.EOF
	}
	return max(n, 0), err
}

func (f *file) Write(p []byte) (written int, err error) {
	for err == nil && written < len(p) {
		err = f.uninterrupted("write", func() error {
			n, err := unix.Write(f.fd, p[written:])
			written += max(n, 0)
			return err
		})
	}
	return written, err
}

func (f *file) Chown(uid, gid int) error {
	return f.uninterrupted("chown", func() error { return unix.Fchown(f.fd, uid, gid) })
}

func (f *file) Chmod(mode fs.FileMode) error {
	bits := uint32(mode.Perm())
	for special, bit := range specialBits {
		if mode&special != 0 {
			bits |= bit
		}
	}
	return f.uninterrupted("chmod", func() error { return unix.Fchmod(f.fd, bits) })
}

var specialBits = map[fs.FileMode]uint32{
	fs.ModeSetuid: unix.S_ISUID, fs.ModeSetgid: unix.S_ISGID, fs.ModeSticky: unix.S_ISVTX,
}

func (f *file) setTime(modified time.Time) error {
	at := unix.Timespec{Sec: modified.Unix(), Nsec: int64(modified.Nanosecond())}
	times := [2]unix.Timespec{at, at}
	return f.uninterrupted("futimens", func() error { // package unix has only the forms that look a path up
		_, _, errno := unix.Syscall6(unix.SYS_UTIMENSAT, uintptr(f.fd), 0, uintptr(unsafe.Pointer(&times)), 0, 0, 0)
		if errno != 0 {
			return errno
		}
		return nil
	})
}

func (f *file) Close() error { return pathError("close", f.path, unix.Close(f.fd)) }
