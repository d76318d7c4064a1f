package gvisor

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"time"

	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/internal/host/vmm"
	"github.com/hearth-sandbox/hearth/internal/volume"
	"github.com/hearth-sandbox/hearth/internal/volume/volumefs"
)

// guestVolumes shows the guest a folder of empty folders. What the host mounts on one later appears there too.
const guestVolumes = "/dev/.volumes"

func mountPoints(cfg vmm.Config) string { return cfg.Dir + "/volumes" }

func hasMountPoints(cfg vmm.Config) bool {
	_, err := os.Lstat(mountPoints(cfg))
	return err == nil
}

func volumesBind(cfg vmm.Config) specs.Mount {
	options := []string{"rbind", "rslave"}
	return specs.Mount{Destination: guestVolumes, Type: "bind", Source: mountPoints(cfg), Options: options}
}

// makeMountPoints leaves them read-only, or a guest could replace one with a link for the host to mount on.
func makeMountPoints(cfg vmm.Config) error {
	if hasMountPoints(cfg) {
		return nil
	}
	dir := mountPoints(cfg)
	if err := os.Mkdir(dir, 0o755); err != nil {
		return err
	}
	if err := unix.Mount("volumes", dir, "tmpfs", 0, "mode=755"); err != nil {
		return err
	}
	for i := range apitype.MaxVolumes {
		if err := os.Mkdir(fmt.Sprint(dir, "/", i), 0o755); err != nil {
			return err
		}
	}
	if err := unix.Mount("", dir, "", unix.MS_REMOUNT|unix.MS_RDONLY, ""); err != nil {
		return err
	}
	return unix.Mount("", dir, "", unix.MS_SHARED, "")
}

// removeKeptFiles frees the deleted files that an ended machine had open. A snapshot has copies of its own.
// A volume that does not answer leaves them to its sweep.
func removeKeptFiles(cfg vmm.Config) {
	removed := make(chan struct{})
	go func() {
		volumefs.RemoveNoted(cfg.Dir)
		close(removed)
	}()
	select {
	case <-removed:
	case <-time.After(time.Second):
	}
}

// ServeVolumes has nothing to do, since each volume has a server of its own.
func (*machine) ServeVolumes(context.Context, []volume.Folder) {}

// RestoreVolume implements vmm.Runtime.
func (*Runtime) RestoreVolume(ctx context.Context, cfg vmm.Config, index int, folder volume.Folder) error {
	if err := makeMountPoints(cfg); err != nil {
		return err
	}
	return startVolumeServer(ctx, cfg, index, folder)
}

// AttachVolume starts a gofer for the first volume of a machine that has none.
func (m *machine) AttachVolume(ctx context.Context, index int, folder volume.Folder) (string, error) {
	var starts errgroup.Group
	if !hasMountPoints(m.cfg) {
		if err := makeMountPoints(m.cfg); err != nil {
			return "", err
		}
		starts.Go(func() error { return m.control(ctx, "mount-folder", mountPoints(m.cfg), guestVolumes) })
	}
	starts.Go(func() error { return startVolumeServer(ctx, m.cfg, index, folder) })
	return fmt.Sprint(guestVolumes, "/", index), starts.Wait()
}

// startVolumeServer runs it in the sandbox's cgroup, so it outlives the daemon and ends with the sandbox.
func startVolumeServer(ctx context.Context, cfg vmm.Config, index int, folder volume.Folder) error {
	target := fmt.Sprint(mountPoints(cfg), "/", index)
	limit := strconv.FormatInt(folder.Limit, 10)
	cmd := exec.Command(filepath.Join(cfg.Kit, agentFile), "-mount", target, "-folder", folder.Dir, "-limit", limit)
	// The kit of an older snapshot would refuse flags.
	cmd.Env = []string{"HOLD_FILE=" + cfg.HoldFile(), "KEPT_NOTES=" + cfg.Dir}
	said, err := cfg.Group.StartServer(ctx, cmd)
	if err != nil {
		return err
	}
	if said == "" {
		return fmt.Errorf("cannot mount a volume on the host; does it have /dev/fuse?")
	}
	return nil
}
