package gvisor

import (
	"context"
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/hearth-sandbox/hearth/internal/host/vmm"
	"github.com/hearth-sandbox/hearth/internal/lib/osthread"
)

// origin is empty for a boot with a new disk.
type origin struct {
	// Checkpoint is the folder of a snapshot to restore.
	Checkpoint string
	// SavedDisk is the folder of a disk to boot from.
	SavedDisk string
}

// Boot implements vmm.Runtime.
func (r *Runtime) Boot(ctx context.Context, cfg vmm.Config) (vmm.Machine, error) {
	if cfg.SavedDisk != "" {
		return r.bootFromDisk(ctx, cfg)
	}
	return r.start(ctx, cfg, origin{})
}

// Restore implements vmm.Runtime.
func (r *Runtime) Restore(ctx context.Context, cfg vmm.Config, snapshot string) (vmm.Machine, error) {
	return r.start(ctx, cfg, origin{Checkpoint: snapshot})
}

func (r *Runtime) start(ctx context.Context, cfg vmm.Config, from origin) (vmm.Machine, error) {
	start := r.machine(cfg).startWithGofer
	if hasPatch(cfg.Kit, lateRootPatch) {
		start = r.machine(cfg).startByOrder
	}
	if err := start(ctx, from); err != nil {
		return nil, err
	}
	return r.Adopt(cfg)
}

// startWithGofer is for a stock gVisor, and for the kits of earlier releases.
func (m *machine) startWithGofer(ctx context.Context, from origin) error {
	cfg := m.cfg
	if err := makeMountPoints(cfg); err != nil {
		return err
	}
	spec := baseSpec(cfg, agentPath)
	spec.Mounts = append(spec.Mounts, agentBind(cfg), volumesBind(cfg))
	args := []string{"run"}
	if from.Checkpoint != "" {
		// Loading in the background lets the agent answer no sooner,
		// and a failed read would then kill a sandbox that is in use.
		args = []string{"restore", "--background=false", "--image-path=" + from.Checkpoint}
	}
	if from.SavedDisk != "" {
		args = append(args, "--fs-restore-image-path="+from.SavedDisk)
	}
	if err := writeBundle(spec, cfg); err != nil {
		return err
	}
	log := cfg.Dir + "/runsc.log"
	// Standard streams stay on /dev/null, because the sandbox would inherit them.
	cmd := m.runsc(log, append(args, "--detach", "--bundle="+cfg.Dir, "--pid-file="+pidFile(cfg), container)...)
	if err := vmm.Launch(ctx, cmd, cfg.Group, func() error { return showGuestMemory(cfg) }); err != nil {
		return explain(args[0], log, err)
	}
	return nil
}

// showGuestMemory makes the guest see its own memory size. With cgroups left
// to Hearth, runsc takes that figure from /proc/meminfo and from nowhere else.
func showGuestMemory(cfg vmm.Config) error {
	if err := osthread.EnterMountNamespace(); err != nil {
		return err
	}
	path := cfg.Dir + "/meminfo"
	if err := os.WriteFile(path, fmt.Appendf(nil, "MemTotal: %d kB\n", cfg.MemoryMiB<<10), 0o444); err != nil {
		return err
	}
	return unix.Mount(path, "/proc/meminfo", "", unix.MS_BIND, "")
}
