// Package volumefs mounts a volume through FUSE. Under Firecracker it runs in the
// guest and asks the host over vsock. gVisor's FUSE cannot map files, so there it runs on the host.
package volumefs

import (
	"fmt"
	"net"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"

	"github.com/hearth-sandbox/hearth/internal/guest/wire"
	"github.com/hearth-sandbox/hearth/internal/volume"
)

// Backend carries out requests.
type Backend func(volume.Request) volume.Reply

// Serve mounts a volume at target, closes standard output to say so, and returns once it is unmounted.
// The host's mount has a lease, and leaves permissions to gVisor. A guest's has none, and so caches nothing: its clock
// stands still while it is paused, and nobody can make it forget.
func Serve(target string, backend Backend, lease *Lease) error {
	never := time.Duration(0)
	options := &fs.Options{
		EntryTimeout: &never, AttrTimeout: &never, NullPermissions: true,
		MountOptions: fuse.MountOptions{
			AllowOther: true, DirectMountStrict: true, FsName: "volume", Name: "hearth", DisableXAttrs: true,
			DisableReadDirPlus: true, MaxWrite: volume.MaxData / 4, DisableSplice: true,
		},
	}
	if lease == nil {
		options.Options = []string{"default_permissions"}
	}
	if err := os.MkdirAll(target, 0o755); err != nil {
		return err
	}
	files := fs.NewNodeFS(&node{ask: backend}, options)
	if lease != nil {
		files = newCache(files, *lease)
	}
	server, err := fuse.NewServer(files, target, &options.MountOptions)
	if err != nil {
		return err
	}
	go server.Serve()
	if err := server.WaitMount(); err != nil {
		return err
	}
	fmt.Println("mounted")
	// Replaced and not closed: a connection would get the free number, and Go exits on EPIPE from descriptor 1.
	if err := syscall.Dup2(2, 1); err != nil {
		return err
	}
	server.Wait()
	return nil
}

// HeldBy makes changes wait until file has gone. Reads and private changes pass, since a restore makes some.
func HeldBy(file string, backend Backend) Backend {
	released := sync.OnceFunc(func() {
		for _, err := os.Lstat(file); !os.IsNotExist(err); _, err = os.Lstat(file) {
			time.Sleep(10 * time.Millisecond)
		}
	})
	return func(req volume.Request) volume.Reply {
		reads := slices.Contains([]volume.Op{volume.Stat, volume.List, volume.Read, volume.Capacity}, req.Op)
		if !reads && !isPrivate(req) {
			released()
		}
		return backend(req)
	}
}

// LeaseOf is a folder's lease, which is not taken while holdFile exists: a change that is held back would keep the
// kernel from forgetting its folder.
func LeaseOf(folder volume.Folder, holdFile string) *Lease {
	take := func() bool {
		_, err := os.Lstat(holdFile)
		return os.IsNotExist(err) && folder.TakeLease()
	}
	return &Lease{Take: take, Release: folder.Lease.Release}
}

// OverConnections returns a Backend that uses whichever connections the host has opened.
// While there are none, as during a restart of its daemon, requests wait. One that is cut is repeated.
func OverConnections(listener net.Listener) Backend {
	idle := make(chan *wire.Conn)
	go func() {
		for {
			if conn, err := listener.Accept(); err == nil {
				go func() { idle <- wire.NewConn(conn) }()
			} else {
				time.Sleep(100 * time.Millisecond)
			}
		}
	}()
	slots := make(chan uint8, volume.Slots)
	for slot := range uint8(volume.Slots) {
		slots <- slot
	}
	var serial atomic.Uint64
	return func(req volume.Request) volume.Reply {
		req.Slot = <-slots
		defer func() { slots <- req.Slot }()
		req.Serial = serial.Add(1)
		for {
			conn := <-idle
			if reply, err := volume.Ask(conn, req); err == nil {
				go func() { idle <- conn }()
				return reply
			}
			_ = conn.Close()
		}
	}
}
