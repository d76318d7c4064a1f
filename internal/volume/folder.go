package volume

import (
	"cmp"
	"errors"
	"io"
	"os"
	"syscall"
)

const (
	maxPathBytes = 4096
	// The base template's user owns a new volume.
	defaultOwner = 1000
)

// Folder is a volume on disk: its files, and beside them the count of what they take.
type Folder struct {
	Dir   string
	Limit int64
	// Journal is that of the guest being served, if it is one that repeats requests.
	Journal Journal
	// Lease is set in a process that may take one.
	Lease *Lease
}

func (f Folder) filesDir() string { return f.Dir + "/files" }

func (f Folder) openExisting() (tree, error) {
	file, err := os.OpenFile(f.filesDir(), os.O_RDONLY|syscall.O_DIRECTORY, 0)
	return tree{file}, err
}

func (f Folder) open() (tree, error) {
	root, err := f.openExisting()
	if !os.IsNotExist(err) {
		return root, err
	}
	if err := os.MkdirAll(f.filesDir(), 0o700); err != nil {
		return tree{}, err
	}
	_ = os.Chown(f.filesDir(), defaultOwner, defaultOwner)
	_ = os.Chmod(f.filesDir(), 0o777)
	return f.openExisting()
}

// Do carries out a request from anyone. No path or link leads out of the volume.
func (f Folder) Do(req Request) Reply {
	root, err := f.open()
	if err != nil {
		return Reply{Errno: errnoOf(err)}
	}
	defer root.Close()
	reply, err := f.do(root, req)
	if err != nil {
		return Reply{Errno: errnoOf(err)}
	}
	return reply
}

func errnoOf(err error) syscall.Errno {
	errno, ok := errors.AsType[syscall.Errno](err)
	if !ok && err != nil {
		return syscall.EIO
	}
	return errno
}

func (r *Request) withinBounds() bool {
	tooLong := len(r.Path) > maxPathBytes || len(r.To) > maxPathBytes || len(r.Data) > MaxData
	negative := r.Offset < 0 || r.Size != nil && *r.Size < 0
	return !tooLong && !negative
}

func (f Folder) do(root tree, req Request) (Reply, error) {
	if !req.withinBounds() {
		return Reply{}, syscall.EINVAL
	}
	name := inside(req.Path)
	switch req.Op {
	case List:
		return f.list(root, name, req)
	case Read:
		return read(root, name, req)
	case Sync:
		return Reply{}, root.withFile(name, os.O_RDONLY, (*os.File).Sync)
	case Capacity:
		return f.capacity(root)
	case Stat:
	default:
		err := f.account(root, func(u *usage) error {
			return f.Journal.once(root, name, req, func(req Request) error { return modify(root, u, name, req) })
		})
		if err != nil || req.Op == Remove || req.Op == Clear || req.Op == Rename || req.Op == Write {
			return Reply{}, err
		}
	}
	entry, err := root.identify(name)
	if err != nil {
		return Reply{}, err
	}
	return Reply{Entry: entry}, entry.Identity.expect(req.Identity)
}

func read(root tree, name string, req Request) (Reply, error) {
	data := make([]byte, min(*cmp.Or(req.Size, new(int64)), MaxData))
	err := root.withFile(name, os.O_RDONLY, func(file *os.File) error {
		n, err := file.ReadAt(data, req.Offset)
		data = data[:n]
		if err == io.EOF {
			return nil
		}
		return err
	})
	if err != nil {
		return Reply{}, err
	}
	// Checked last, since a read takes no lock.
	return Reply{Data: data}, root.expect(name, req.Identity)
}

func (f Folder) capacity(root tree) (Reply, error) {
	reply := Reply{Limit: f.Limit}
	err := f.account(root, func(u *usage) error {
		u.removeDeadUploads()
		reply.Used = u.bytes
		return nil
	})
	return reply, err
}
