package firecracker

import (
	"context"
	"path/filepath"
	"sync"
	"time"

	"github.com/hearth-sandbox/hearth/internal/guest/guestnet"
	"github.com/hearth-sandbox/hearth/internal/guest/wire"
	"github.com/hearth-sandbox/hearth/internal/host/vmm"
	"github.com/hearth-sandbox/hearth/internal/lib/loop"
	"github.com/hearth-sandbox/hearth/internal/volume"
)

// connectionsPerVolume is how many requests to one volume a guest may have in progress.
const connectionsPerVolume = 3

// RestoreVolume implements vmm.Runtime. The guest has mounted the volume by itself, and asks the host over vsock.
func (*Runtime) RestoreVolume(context.Context, vmm.Config, int, volume.Folder) error { return nil }

func (*machine) AttachVolume(context.Context, int, volume.Folder) (string, error) { return "", nil }

func (m *machine) ServeVolumes(ctx context.Context, folders []volume.Folder) {
	var connections sync.WaitGroup
	for i, folder := range folders {
		folder.Journal = volume.Journal{File: filepath.Join(m.cfg.Dir, vmm.JournalFile), Mount: i}
		for range connectionsPerVolume {
			connections.Go(func() { m.serveVolume(ctx, guestnet.VolumePort+i, folder) })
		}
	}
	connections.Wait()
}

// serveVolume keeps one connection to the guest until ctx ends. The guest listens only once it has the mount.
func (m *machine) serveVolume(ctx context.Context, port int, folder volume.Folder) {
	redial := loop.Backoff{First: 5 * time.Millisecond, Max: time.Second}
	for ctx.Err() == nil {
		if conn, err := m.Dial(ctx, port); err == nil {
			stop := context.AfterFunc(ctx, func() { _ = conn.Close() })
			folder.Serve(wire.NewConn(conn))
			stop()
			_ = conn.Close()
		}
		redial.Wait(ctx)
	}
}
