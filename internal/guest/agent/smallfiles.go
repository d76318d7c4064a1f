package agent

import (
	"errors"
	"io/fs"
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

// readOrEmpty is on every command's path, and makes four system calls where os.ReadFile makes ten.
func readOrEmpty(path string) string {
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return ""
	}
	defer unix.Close(fd)
	var text strings.Builder
	for buf := make([]byte, 4096); text.Len() < 16<<20; {
		n, err := unix.Read(fd, buf)
		if n <= 0 && err != unix.EINTR {
			break
		}
		text.Write(buf[:max(n, 0)])
	}
	return text.String()
}

// openForWriting makes two system calls where os.OpenFile makes six, which is a tenth of a boot under gVisor.
func openForWriting(path string, flags int, mode fs.FileMode) (*os.File, error) {
	for {
		fd, err := unix.Open(path, unix.O_WRONLY|unix.O_CREAT|unix.O_CLOEXEC|flags, uint32(mode.Perm()))
		if err == nil {
			return os.NewFile(uintptr(fd), path), nil
		}
		if err != unix.EINTR {
			return nil, &fs.PathError{Op: "open", Path: path, Err: err}
		}
	}
}

func writeFile(path string, data []byte, mode fs.FileMode) error {
	f, err := openForWriting(path, unix.O_TRUNC, mode)
	if err != nil {
		return err
	}
	defer f.Close()
	if _, err := f.Write(data); err != nil {
		return err
	}
	return f.Close()
}

// overwrite reuses the file's blocks, so that it works on a full disk.
func overwrite(path, content string) error {
	f, err := openForWriting(path, 0, 0o644)
	if err != nil {
		return err
	}
	defer f.Close()
	if _, err := f.WriteString(content); err != nil {
		return err
	}
	// A link to /dev/null is a usual way to blank such a file, and a device has no length.
	if err := f.Truncate(int64(len(content))); err != nil && !errors.Is(err, unix.EINVAL) {
		return err
	}
	return f.Close()
}
