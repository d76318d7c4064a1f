package volumefs

import (
	"context"
	"path"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"unicode/utf8"

	"github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"

	"github.com/hearth-sandbox/hearth/internal/lib/fusereply"
	"github.com/hearth-sandbox/hearth/internal/lib/ident"
	"github.com/hearth-sandbox/hearth/internal/volume"
)

// node is a file under all the names that this mount has seen it by. Requests go by the newest of them.
type node struct {
	fs.Inode
	ask Backend
	// identity is zero for the root.
	identity volume.Identity
	// linked is set once the file has been seen with several names.
	linked atomic.Bool

	mu    sync.Mutex
	opens int
	// kept is a hidden name that keeps the file while it is open.
	kept string
}

type handle struct{ appends bool }

func (n *node) path(child ...string) string {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.kept != "" {
		return n.kept
	}
	return path.Join(append([]string{n.Path(n.Root())}, child...)...)
}

// do makes a request of the node's own file. If another sandbox has taken one of its names, it tries the next.
func (n *node) do(req volume.Request) volume.Reply {
	req.Identity = n.identity
	for {
		name, parent := n.Parent()
		req.Path = n.path()
		reply := n.ask(req)
		isGone := reply.Errno == syscall.ENOENT || reply.Errno == syscall.ESTALE
		if !isGone || !n.linked.Load() || parent == nil || parent.GetChild(name) != &n.Inode {
			return reply
		}
		parent.RmChild(name)
	}
}

func (n *node) fill(out *fuse.Attr, e volume.Entry) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.kept != "" && e.Links > 0 {
		e.Links--
	}
	if e.Links > 1 && !e.IsDir() {
		n.linked.Store(true)
	}
	*out = fuse.Attr{
		Ino:    n.StableAttr().Ino,
		Size:   uint64(e.Size),
		Blocks: uint64(e.Size+511) / 512,
		Mode:   e.Mode,
		Nlink:  e.Links,
		Owner:  fuse.Owner{Uid: e.UID, Gid: e.GID},
	}
	out.SetTimes(&e.Accessed, &e.Modified, &e.Changed)
}

// child makes a request that returns an entry, and returns the entry's node.
func (n *node) child(
	ctx context.Context, name string, req volume.Request, out *fuse.EntryOut,
) (*fs.Inode, syscall.Errno) {
	if !utf8.ValidString(name + req.To) {
		return nil, syscall.EILSEQ
	}
	if caller, ok := fuse.FromContext(ctx); ok && req.Op != volume.Stat && req.Op != volume.Link {
		req.UID, req.GID = &caller.Uid, &caller.Gid
	}
	req.Path = n.path(name)
	reply := n.ask(req)
	if reply.Errno != 0 {
		return nil, reply.Errno
	}
	found := n.nodeFor(ctx, name, reply.Entry)
	found.fill(&out.Attr, reply.Entry)
	return &found.Inode, 0
}

// nodeFor returns a node for an entry. The library swaps a new one for any that it has with the same inode number.
func (n *node) nodeFor(ctx context.Context, name string, e volume.Entry) *node {
	kind := e.Mode & syscall.S_IFMT
	if child := n.GetChild(name); child != nil && child.Mode() == kind {
		known := child.Operations().(*node)
		// In a copy of the volume, as after a restore from a backup, only a name says which file is which.
		if known.identity == e.Identity || known.identity.Volume != e.Identity.Volume {
			return known
		}
	}
	fresh := &node{ask: n.ask, identity: e.Identity}
	n.NewInode(ctx, fresh, fs.StableAttr{Mode: kind, Ino: e.Identity.File})
	return fresh
}

func (n *node) Lookup(ctx context.Context, name string, out *fuse.EntryOut) (*fs.Inode, syscall.Errno) {
	return n.child(ctx, name, volume.Request{Op: volume.Stat}, out)
}

func (n *node) Mkdir(ctx context.Context, name string, mode uint32, out *fuse.EntryOut) (*fs.Inode, syscall.Errno) {
	return n.child(ctx, name, volume.Request{Op: volume.Mkdir, Mode: &mode}, out)
}

func (n *node) Symlink(ctx context.Context, target, name string, out *fuse.EntryOut) (*fs.Inode, syscall.Errno) {
	return n.child(ctx, name, volume.Request{Op: volume.Symlink, To: target}, out)
}

func (n *node) Link(
	ctx context.Context, target fs.InodeEmbedder, name string, out *fuse.EntryOut,
) (*fs.Inode, syscall.Errno) {
	return n.child(ctx, name, volume.Request{Op: volume.Link, To: target.(*node).path()}, out)
}

func (n *node) Create(
	ctx context.Context, name string, flags, mode uint32, out *fuse.EntryOut,
) (*fs.Inode, fs.FileHandle, uint32, syscall.Errno) {
	made, errno := n.child(ctx, name, volume.Request{Op: volume.Create, Mode: &mode}, out)
	if errno == syscall.EEXIST && flags&syscall.O_EXCL == 0 { // another sandbox was quicker
		made, errno = n.Lookup(ctx, name, out)
	}
	if errno != 0 {
		return nil, nil, 0, errno
	}
	h, openFlags, _ := made.Operations().(*node).Open(ctx, flags)
	return made, h, openFlags, 0
}

func (n *node) Open(_ context.Context, flags uint32) (fs.FileHandle, uint32, syscall.Errno) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.opens++
	return &handle{appends: flags&syscall.O_APPEND != 0}, fuse.FOPEN_NOFLUSH, 0
}

func (n *node) Release(context.Context, fs.FileHandle) syscall.Errno {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.opens--
	if n.opens == 0 && n.kept != "" {
		n.ask(volume.Request{Op: volume.Remove, Path: n.kept})
		n.kept = "" // the file may have other names
	}
	return 0
}

// displace runs a request that takes a name away, and keeps the file that had it if that is open.
func (n *node) displace(name string, req volume.Request) syscall.Errno {
	child := n.GetChild(name)
	if child == nil || isKept(name) && strings.HasSuffix(name, goneSuffix) {
		return n.ask(req).Errno
	}
	old := child.Operations().(*node)
	from := n.path(name)
	old.mu.Lock()
	defer old.mu.Unlock()
	kept := volume.KeptPrefix + ident.New()
	needsKeeping := old.opens > 0 && old.kept == ""
	if !needsKeeping || n.ask(volume.Request{Op: volume.Link, Path: kept, To: from}).Errno != 0 {
		return n.ask(req).Errno
	}
	errno := n.ask(req).Errno
	if errno == 0 {
		old.kept = kept
	} else {
		n.ask(volume.Request{Op: volume.Remove, Path: kept})
	}
	return errno
}

func (n *node) Unlink(_ context.Context, name string) syscall.Errno {
	return n.displace(name, volume.Request{Op: volume.Remove, Path: n.path(name)})
}

func (n *node) Rmdir(ctx context.Context, name string) syscall.Errno { return n.Unlink(ctx, name) }

func (n *node) Rename(
	_ context.Context, name string, parent fs.InodeEmbedder, newName string, flags uint32,
) syscall.Errno {
	if flags != 0 { // callers fall back to a plain rename
		return syscall.EINVAL
	}
	to := parent.(*node)
	return to.displace(newName, volume.Request{Op: volume.Rename, Path: n.path(name), To: to.path(newName)})
}

func (n *node) Getattr(_ context.Context, _ fs.FileHandle, out *fuse.AttrOut) syscall.Errno {
	reply := n.do(volume.Request{Op: volume.Stat})
	if reply.Errno == 0 && reply.Entry.Mode&syscall.S_IFMT != n.Mode() {
		return syscall.ESTALE
	}
	n.fill(&out.Attr, reply.Entry)
	return reply.Errno
}

func given[T any](value T, ok bool) *T {
	if !ok {
		return nil
	}
	return &value
}

func (n *node) Setattr(_ context.Context, _ fs.FileHandle, in *fuse.SetAttrIn, out *fuse.AttrOut) syscall.Errno {
	size, resized := in.GetSize()
	reply := n.do(volume.Request{
		Op: volume.Change, Mode: given(in.GetMode()), UID: given(in.GetUID()), GID: given(in.GetGID()),
		Size: given(int64(size), resized), Accessed: given(in.GetATime()), Modified: given(in.GetMTime()),
	})
	n.fill(&out.Attr, reply.Entry)
	return reply.Errno
}

func (n *node) Readlink(context.Context) ([]byte, syscall.Errno) {
	reply := n.do(volume.Request{Op: volume.Stat})
	return []byte(reply.Entry.Target), reply.Errno
}

func (n *node) Read(_ context.Context, _ fs.FileHandle, dest []byte, offset int64) (fuse.ReadResult, syscall.Errno) {
	reply := n.do(volume.Request{Op: volume.Read, Offset: offset, Size: new(int64(len(dest)))})
	return fusereply.Read(reply.Data, reply.Errno)
}

func (n *node) Write(_ context.Context, h fs.FileHandle, data []byte, offset int64) (uint32, syscall.Errno) {
	opened, _ := h.(*handle)
	reply := n.do(volume.Request{
		Op: volume.Write, Offset: offset, Append: opened != nil && opened.appends, Data: data,
	})
	return uint32(len(data)), reply.Errno
}

func (n *node) Fsync(context.Context, fs.FileHandle, uint32) syscall.Errno {
	return n.do(volume.Request{Op: volume.Sync}).Errno
}

func (n *node) Statfs(_ context.Context, out *fuse.StatfsOut) syscall.Errno {
	const block = 4096
	reply := n.ask(volume.Request{Op: volume.Capacity})
	total := uint64(reply.Limit / block)
	free := uint64(max(0, reply.Limit-reply.Used) / block)
	*out = fuse.StatfsOut{
		Blocks: total, Bfree: free, Bavail: free, Files: total, Ffree: free, Bsize: block, Frsize: block, NameLen: 255,
	}
	return reply.Errno
}
