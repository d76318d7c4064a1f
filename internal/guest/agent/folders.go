package agent

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"github.com/moby/sys/symlink"
)

// followLinks returns where a path leads, even if nothing is there yet. Images often have links to what a running
// system would make, such as /home -> var/home.
func followLinks(path string) (string, error) {
	target, err := symlink.FollowSymlinkInScope(path, "/")
	if _, isErrno := errors.AsType[syscall.Errno](err); err != nil && !isErrno { // the library has counted too many
		return "", &fs.PathError{Op: "resolve", Path: path, Err: syscall.ELOOP}
	}
	return target, err
}

// mkdirAll makes what is missing of a path and of its links' targets, with the account as the owner.
func (a *account) mkdirAll(path string) error {
	if _, err := os.Stat(path); !os.IsNotExist(err) {
		return err
	}
	path, err := followLinks(path)
	if err != nil {
		return err
	}
	if err := a.mkdirAll(filepath.Dir(path)); err != nil {
		return err
	}
	if err := os.Mkdir(path, 0o755); err != nil {
		if os.IsExist(err) {
			return nil
		}
		return err
	}
	return os.Chown(path, int(a.uid), int(a.gid))
}

func writeWithParents(path string, data []byte, mode fs.FileMode) error {
	path, err := followLinks(path)
	if err != nil {
		return err
	}
	if err := superuser.mkdirAll(filepath.Dir(path)); err != nil {
		return err
	}
	return writeFile(path, data, mode)
}

// unlessInTheWay drops the error of a write that met something of the owner's: a file in place of a folder or the
// reverse, a loop of links, or a place that takes no files. A sandbox can do without what Hearth adds.
func unlessInTheWay(err error) error {
	errno, _ := errors.AsType[syscall.Errno](err)
	switch errno {
	case syscall.ENOTDIR, syscall.EISDIR, syscall.ELOOP, syscall.ENOENT, syscall.EROFS, syscall.EPERM, syscall.EACCES:
		return nil
	}
	return err
}
