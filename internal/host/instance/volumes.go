package instance

import (
	"context"
	"os"
	"sync"

	"github.com/hearth-sandbox/hearth/internal/guest/guestnet"
	"github.com/hearth-sandbox/hearth/internal/guest/wire"
	"github.com/hearth-sandbox/hearth/internal/volume"
)

// volumes are those that a guest has mounted, in order.
type volumes struct {
	folders []volume.Folder
	// held is set from a restore with HoldVolumes until ReleaseVolumes.
	held bool
	// server is idle while they are held.
	server *volumeServer
}

// volumeServer is one run of the machine's ServeVolumes.
type volumeServer struct {
	cancel  context.CancelFunc
	running sync.WaitGroup
}

func idleVolumeServer() *volumeServer { return &volumeServer{cancel: func() {}} }

// stop returns once no request is in progress.
func (s *volumeServer) stop(ctx context.Context) error {
	s.cancel()
	stopped := make(chan struct{})
	go func() {
		s.running.Wait()
		close(stopped)
	}()
	select {
	case <-stopped:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// Mount adds a volume to a running guest.
func (in *Instance) Mount(ctx context.Context, folder volume.Folder, path string) error {
	index := len(in.volumes.folders)
	source, err := in.AttachVolume(ctx, index, folder)
	if err != nil {
		return err
	}
	in.ServeVolumes(append(in.volumes.folders, folder))
	mount := &wire.Request{Op: wire.OpMount, Path: path, MountSource: source, Port: guestnet.VolumePort + index}
	return in.Guest.Do(ctx, mount, nil)
}

// ReleaseVolumes ends the hold that a restore has put on them, under this daemon or an earlier one, if there is one.
func (in *Instance) ReleaseVolumes() error {
	if len(in.volumes.folders) == 0 {
		return nil
	}
	if in.volumes.held {
		in.ServeVolumes(in.volumes.folders)
	}
	return os.RemoveAll(in.cfg.HoldFile())
}

// ServeVolumes serves these volumes, in place of whatever was being served.
func (in *Instance) ServeVolumes(folders []volume.Folder) {
	in.volumes.server.cancel()
	in.volumes = volumes{folders: folders, server: in.startVolumeServer(folders)}
}

func (in *Instance) startVolumeServer(folders []volume.Folder) *volumeServer {
	ctx, cancel := context.WithCancel(in.attached)
	server := &volumeServer{cancel: cancel}
	server.running.Go(func() { in.Machine.ServeVolumes(ctx, folders) })
	return server
}
