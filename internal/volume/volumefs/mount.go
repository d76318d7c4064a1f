// Package volumefs mounts a volume through FUSE. Under Firecracker it runs in the
// guest and asks the host over vsock. gVisor's FUSE cannot map files, so there it runs on the host.
package volumefs

import (
	"fmt"
	"net"
	"os"
	"syscall"
	"time"

	"github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"

	"github.com/hearth-sandbox/hearth/internal/volume"
	"github.com/hearth-sandbox/hearth/internal/wire"
)

// Backend carries out requests.
type Backend func(volume.Request) volume.Reply

// Serve mounts a volume at target, closes standard output to say so, and returns once it is unmounted.
// checkAccess is false where another kernel has already applied the files' permissions.
func Serve(target string, backend Backend, checkAccess bool) error {
	// Nothing is cached, so that one sandbox sees another's changes at once.
	never := time.Duration(0)
	options := &fs.Options{
		EntryTimeout: &never, AttrTimeout: &never, NullPermissions: true,
		MountOptions: fuse.MountOptions{
			AllowOther: true, DirectMountStrict: true, FsName: "volume", Name: "hearth", DisableXAttrs: true,
			DisableReadDirPlus: true, MaxWrite: volume.MaxData / 4, DisableSplice: true,
		},
	}
	if checkAccess {
		options.Options = []string{"default_permissions"}
	}
	if err := os.MkdirAll(target, 0o755); err != nil {
		return err
	}
	server, err := fs.Mount(target, &node{ask: backend}, options)
	if err != nil {
		return err
	}
	fmt.Println("mounted")
	_ = os.Stdout.Close()
	server.Wait()
	return nil
}

// OverConnections returns a Backend that uses whichever connections the host has opened.
// While there are none, as during a restart of its daemon, requests wait.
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
	return func(req volume.Request) volume.Reply {
		for repeated := false; ; repeated = true {
			conn := <-idle
			reply, err := volume.Ask(conn, req)
			if err != nil {
				_ = conn.Close()
				continue
			}
			go func() { idle <- conn }()
			// The first try may have been carried out, with only its reply lost.
			if repeated && reply.Errno == syscall.ENOENT && (req.Op == volume.Remove || req.Op == volume.Rename) {
				reply.Errno = 0
			}
			return reply
		}
	}
}
