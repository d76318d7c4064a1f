//go:build unix

package archive

import (
	"io/fs"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

func attributesOf(info fs.FileInfo) attributes {
	stat := info.Sys().(*syscall.Stat_t)
	return attributes{
		mode:       int64(stat.Mode & 0o7777),
		uid:        int(stat.Uid),
		gid:        int(stat.Gid),
		id:         fileID{uint64(stat.Dev), stat.Ino}, //nolint:unconvert // Dev is narrower on macOS
		hardLinked: stat.Nlink > 1,
	}
}

func makeFIFO(path string) error {
	return pathError("mkfifo", path, unix.Mkfifo(path, 0o600))
}

func setLinkTime(path string, modified time.Time) error {
	at := unix.NsecToTimeval(modified.UnixNano())
	return pathError("lutimes", path, unix.Lutimes(path, []unix.Timeval{at, at}))
}

func pathError(op, path string, err error) error {
	if err == nil {
		return nil
	}
	return &fs.PathError{Op: op, Path: path, Err: err}
}
