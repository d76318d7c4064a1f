package lazyfs

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"
)

const mountedWord = "mounted\n"

// Serve is the FUSE server of the FS in dir. It says mountedWord, closes its output, and returns once it is unmounted.
func Serve(dir string) error {
	server, err := mount(dir)
	if err != nil {
		fmt.Print(err) // only this output is read
		return err
	}
	_ = os.WriteFile("/proc/self/oom_score_adj", []byte("-1000"), 0) // a container may not allow it
	fmt.Print(mountedWord)
	// Replaced and not closed: a connection would get the free number, and Go exits on EPIPE from these.
	for _, output := range []int{1, 2} {
		if err := syscall.Dup3(0, output, 0); err != nil {
			return err
		}
	}
	server.Wait()
	return nil
}

func mount(dir string) (*fuse.Server, error) {
	forGood := 365 * 24 * time.Hour // a name always stands for the same file
	return fs.Mount(filepath.Join(dir, mountDir), &root{dir: dir, daemon: newDaemonClient(dir)}, &fs.Options{
		EntryTimeout: &forGood, AttrTimeout: &forGood,
		MountOptions: fuse.MountOptions{
			// A jailed VMM has a user of its own. Only root can reach the mount's folder.
			AllowOther: true, DirectMountStrict: true, FsName: "loading", Name: "hearth", DisableXAttrs: true,
			// Reads that wait for the object store must leave room for the others.
			MaxBackground: 4096, MaxWrite: 1 << 20, DisableSplice: true,
		},
	})
}

// root has a file for each layout.
type root struct {
	fs.Inode
	dir    string
	daemon *daemonClient
}

var _ fs.NodeLookuper = (*root)(nil)

func (r *root) Lookup(ctx context.Context, name string, out *fuse.EntryOut) (*fs.Inode, syscall.Errno) {
	if known := r.GetChild(name); known != nil {
		known.Operations().(*node).describe(&out.Attr)
		return known, 0
	}
	text, err := os.ReadFile(filepath.Join(r.dir, layoutsDir, name))
	if err != nil {
		return nil, fs.ToErrno(err)
	}
	n := &node{daemon: r.daemon}
	if err := json.Unmarshal(text, &n.layout); err != nil {
		return nil, syscall.EIO
	}
	n.describe(&out.Attr)
	return r.NewInode(ctx, n, fs.StableAttr{Mode: syscall.S_IFREG}), 0
}

// node is one file.
type node struct {
	fs.Inode
	layout Layout
	daemon *daemonClient
	// isTaken is set once a writable one has been opened, which it can be only once.
	isTaken atomic.Bool
}

var (
	_ fs.NodeGetattrer = (*node)(nil)
	_ fs.NodeOpener    = (*node)(nil)
)

func (n *node) describe(out *fuse.Attr) {
	out.Size = uint64(n.layout.Size)
	out.Nlink = 1
	out.Mode = syscall.S_IFREG | 0o444
	if n.layout.Copy != "" {
		out.Mode |= 0o222
	}
}

func (n *node) Getattr(_ context.Context, _ fs.FileHandle, out *fuse.AttrOut) syscall.Errno {
	n.describe(&out.Attr)
	return 0
}

func (n *node) Open(_ context.Context, flags uint32) (fs.FileHandle, uint32, syscall.Errno) {
	isWritable := n.layout.Copy != ""
	if !isWritable && flags&syscall.O_ACCMODE != syscall.O_RDONLY {
		return nil, 0, syscall.EROFS
	}
	if isWritable && n.isTaken.Swap(true) {
		return nil, 0, syscall.EBUSY
	}
	original, err := openReader(&n.layout, n.daemon)
	if err != nil {
		return nil, 0, fs.ToErrno(err)
	}
	if !isWritable {
		return original, fuse.FOPEN_KEEP_CACHE, 0
	}
	w, err := openWritable(original)
	if err != nil {
		original.close()
		return nil, 0, fs.ToErrno(err)
	}
	// With no cache here, the copy has every write at once, and can take this file's place.
	return w, fuse.FOPEN_DIRECT_IO, 0
}
