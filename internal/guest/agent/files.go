package agent

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/internal/guest/wire"
	"github.com/hearth-sandbox/hearth/internal/lib/bulk"
	"github.com/hearth-sandbox/hearth/internal/lib/fault"
)

// fileOp works as root, since its caller may be root anyway. The user decides
// where relative paths start and who owns what is created.
func fileOp(conn *wire.Conn, req *wire.Request, body io.Reader) (any, error) {
	db := readAccounts()
	who, err := db.lookup(req.User)
	if err != nil {
		return nil, err
	}
	path := who.resolve(req.Path)
	switch req.Op {
	case wire.OpRead:
		return nil, send(conn, path)
	case wire.OpReadDir:
		return nil, db.owners().walk(conn, path, max(req.Depth, 1))
	case wire.OpRemove:
		if path == "/" {
			return nil, fault.New(apitype.CodeInvalid, "refusing to remove /")
		}
		return nil, os.RemoveAll(path)
	case wire.OpWrite:
		err = receive(who, path, req, body)
	case wire.OpMkdir:
		if _, err := os.Lstat(path); err == nil {
			return nil, &fs.PathError{Op: "mkdir", Path: path, Err: syscall.EEXIST}
		}
		err = who.mkdirAll(path)
	case wire.OpMove:
		from := path
		path = who.resolve(req.Destination)
		err = move(who, from, path)
	}
	if err != nil {
		return nil, err
	}
	return db.owners().stat(path)
}

func move(who *account, from, to string) error {
	if _, err := os.Lstat(from); err != nil {
		return err
	}
	if err := who.mkdirAll(filepath.Dir(to)); err != nil {
		return err
	}
	return os.Rename(from, to)
}

func (o owners) stat(path string) (*wire.Entry, error) {
	info, err := os.Lstat(path)
	if err != nil {
		return nil, err
	}
	sys := info.Sys().(*syscall.Stat_t)
	e := &wire.Entry{
		Path: path, Dir: info.IsDir(), Size: info.Size(), Mode: sys.Mode & 0o7777,
		Owner: o.users.of(sys.Uid), Group: o.groups.of(sys.Gid), Modified: info.ModTime().UTC(),
	}
	if info.Mode()&fs.ModeSymlink != 0 {
		e.Target, _ = os.Readlink(path)
		e.Resolved, _ = filepath.EvalSymlinks(path)
		target, err := os.Stat(path)
		e.Dir = err == nil && target.IsDir()
	}
	if info.Mode().IsRegular() {
		e.Labels = readLabels(path)
	}
	return e, nil
}

// walk lists depth first and in name order, and follows no link below path.
func (o owners) walk(conn *wire.Conn, path string, depth int) error {
	children, err := os.ReadDir(path)
	if err != nil {
		return err
	}
	for _, child := range children {
		err := o.walkChild(conn, filepath.Join(path, child.Name()), child.IsDir(), depth)
		if err != nil && !os.IsNotExist(err) { // it went away while we looked
			return err
		}
	}
	return nil
}

func (o owners) walkChild(conn *wire.Conn, path string, isDir bool, depth int) error {
	e, err := o.stat(path)
	if err != nil {
		return err
	}
	if err := conn.WriteJSON(wire.KindEvent, e); err != nil {
		return err
	}
	if isDir && depth > 1 {
		return o.walk(conn, path, depth-1)
	}
	return nil
}

func notRegular(path string, info fs.FileInfo) error {
	if info.IsDir() {
		return fault.New(apitype.CodeInvalid, "%s is a directory", path)
	}
	return fault.New(apitype.CodeInvalid, "%s is not a regular file", path)
}

func send(conn *wire.Conn, path string) error {
	// Without O_NONBLOCK, opening a FIFO would wait for a writer.
	f, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return err
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil {
		return err
	}
	if !info.Mode().IsRegular() {
		return notRegular(path, info)
	}
	entry := wire.Entry{Path: path, Size: info.Size(), Mode: uint32(info.Mode().Perm())}
	if err := conn.WriteJSON(wire.KindEvent, entry); err != nil {
		return err
	}
	return conn.SendAll(f)
}

// receive replaces path only once the whole body has arrived, so a failed upload loses nothing.
func receive(who *account, path string, req *wire.Request, body io.Reader) error {
	path, err := followLinks(path)
	if err != nil {
		return err
	}
	uid, gid, perm := who.uid, who.gid, uint32(0o644)
	prefix := uploadPrefix
	if info, err := os.Stat(path); err == nil {
		if !info.Mode().IsRegular() {
			return notRegular(path, info)
		}
		sys := info.Sys().(*syscall.Stat_t)
		uid, gid, perm = sys.Uid, sys.Gid, sys.Mode&0o777
		prefix = overwritePrefix
	}
	if req.Mode != nil {
		perm = *req.Mode
	}
	if err := who.mkdirAll(filepath.Dir(path)); err != nil {
		return err
	}
	f, err := os.CreateTemp(filepath.Dir(path), prefix)
	if err != nil {
		return withPath(path, err)
	}
	if err := fillAndClose(f, body, req, uid, gid, perm); err != nil {
		_ = os.Remove(f.Name())
		return withPath(path, err)
	}
	if err := os.Rename(f.Name(), path); err != nil {
		_ = os.Remove(f.Name())
		return withPath(path, err)
	}
	return nil
}

func fillAndClose(f *os.File, body io.Reader, req *wire.Request, uid, gid, perm uint32) error {
	defer f.Close()
	if err := bulk.Copy(f, body); err != nil {
		return err
	}
	if err := writeLabels(f.Name(), req.Labels); err != nil {
		return err
	}
	if err := f.Chown(int(uid), int(gid)); err != nil {
		return err
	}
	if err := syscall.Fchmod(int(f.Fd()), perm); err != nil {
		return err
	}
	if err := f.Close(); err != nil || req.Modified.IsZero() {
		return err
	}
	return os.Chtimes(f.Name(), req.Modified, req.Modified)
}

// An upload's temporary name tells a watcher whether the file is new.
const (
	uploadPrefix    = ".hearth-upload-"
	overwritePrefix = uploadPrefix + "over-"
)

// withPath names the file that the caller asked for, rather than the temporary one.
func withPath(path string, err error) error {
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		return &fs.PathError{Op: "write", Path: path, Err: errno}
	}
	return err
}
