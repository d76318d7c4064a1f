package instance

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync/atomic"
	"time"

	"github.com/hearth-sandbox/hearth/egress"
	"github.com/hearth-sandbox/hearth/internal/host/cgroup"
	"github.com/hearth-sandbox/hearth/internal/host/clonefs"
	"github.com/hearth-sandbox/hearth/internal/host/lazyfs"
	"github.com/hearth-sandbox/hearth/internal/host/memory"
	"github.com/hearth-sandbox/hearth/internal/host/paged"
	"github.com/hearth-sandbox/hearth/internal/host/vmm"
	"github.com/hearth-sandbox/hearth/internal/lib/keylock"
	"github.com/hearth-sandbox/hearth/internal/volume"
	"github.com/hearth-sandbox/hearth/netns"
	"github.com/hearth-sandbox/hearth/snapshot"
)

const (
	namesFile = "names"
	// backgroundLimit is how long background work yields before it takes its full share of the CPU.
	backgroundLimit = time.Second
)

// Priority is how a start competes for the CPU.
type Priority int

const (
	// Background is for refill.
	Background Priority = iota
	// Urgent is for a start that a client waits for.
	Urgent
)

// Launcher makes the instances of one host.
type Launcher struct {
	Runtime   vmm.Runtime
	Artifacts *snapshot.Store
	Slots     *netns.Pool
	Gateway   *egress.Gateway
	Cgroup    cgroup.Group
	Dir       string
	Disks     *clonefs.FS
	// Lazy, if set, lets a machine start before the host has all its files.
	Lazy *lazyfs.FS
	// Memory, if set, admits restores and lends to saves.
	Memory *memory.Ledger

	growth     growth
	spares     spares
	leftovers  leftovers
	expansions paged.Expansions
	savedFiles keylock.Locks
	exactHoles atomic.Bool
}

func (l *Launcher) folder(name string) string { return filepath.Join(l.Dir, name) }

func (l *Launcher) config(name string, p Parts) vmm.Config {
	cfg := vmm.Config{
		Shape:    p.Shape,
		Dir:      l.folder(name),
		DiskFile: filepath.Join(l.diskFolder(name), liveFile),
		Kit:      l.Artifacts.Path(snapshot.Kit, p.Kit),
		Group:    l.Cgroup.Child(cmp.Or(p.Group, name)),
	}
	if p.Slot != "" {
		cfg.Slot = l.Slots.Open(p.Slot)
	}
	return cfg
}

// Boot starts a machine from nothing and waits for its agent.
func (l *Launcher) Boot(ctx context.Context, name string, p Parts) (*Instance, error) {
	p.CPU = l.Runtime.Platform().CPU
	boot := func(ctx context.Context, cfg vmm.Config) (vmm.Machine, error) {
		setParent(cfg.Dir, nil)
		return l.Runtime.Boot(ctx, cfg)
	}
	return l.start(ctx, name, p, Urgent, boot)
}

// RestoreOptions is what a restore needs beside its snapshot.
type RestoreOptions struct {
	Priority Priority
	// Volumes are those that the snapshot has mounted.
	Volumes []volume.Folder
	// HoldVolumes makes the guest's changes to them wait for ReleaseVolumes, whatever becomes of this daemon.
	HoldVolumes bool
	// MakeRoom, if set, is asked for the memory that the host lacks.
	MakeRoom memory.MakeRoom
}

// Restore starts a machine from a snapshot and waits for its agent.
func (l *Launcher) Restore(
	ctx context.Context, name string, from *snapshot.Artifact, opts RestoreOptions,
) (*Instance, error) {
	defer l.Artifacts.Pin(from.Name)()
	go from.Prefetch()
	files, err := l.openSource(ctx, from)
	if err != nil {
		return nil, err
	}
	defer files.release()
	restore := func(ctx context.Context, cfg vmm.Config) (vmm.Machine, error) {
		if err := copyHostState(from.Dir, cfg.Dir); err != nil {
			return nil, err
		}
		if err := l.attachVolumes(ctx, cfg, opts); err != nil {
			return nil, err
		}
		if err := l.giveFiles(ctx, files, &cfg); err != nil {
			return nil, err
		}
		setParent(cfg.Dir, from)
		return l.Runtime.Restore(ctx, cfg, files.dir)
	}
	parts := Parts{Kit: from.Kit, Image: from.Image, Shape: from.Shape, CPU: from.Platform.CPU}
	parts.LoadingPacks = files.loadingPacks
	in, err := l.startLoading(ctx, name, parts, opts, l.savedUse(from.Shape, files.dir), restore)
	if err != nil {
		return nil, err
	}
	if opts.HoldVolumes {
		in.volumes.folders = opts.Volumes
		in.volumes.held = true
	} else {
		in.ServeVolumes(opts.Volumes)
	}
	return in, nil
}

func (l *Launcher) attachVolumes(ctx context.Context, cfg vmm.Config, opts RestoreOptions) error {
	if opts.HoldVolumes && len(opts.Volumes) > 0 {
		if err := os.WriteFile(cfg.HoldFile(), nil, 0o600); err != nil {
			return err
		}
	}
	for i, folder := range opts.Volumes {
		if err := l.Runtime.RestoreVolume(ctx, cfg, i, folder); err != nil {
			return err
		}
	}
	return nil
}

// launchFunc has the runtime boot or restore a machine.
type launchFunc func(context.Context, vmm.Config) (vmm.Machine, error)

func (l *Launcher) start(
	ctx context.Context, name string, p Parts, priority Priority, launch launchFunc,
) (*Instance, error) {
	if l.leftovers.has(name) { // freeing that one would destroy this one
		return nil, fmt.Errorf("an earlier machine named %s has not been freed yet", name)
	}
	in, err := l.spareOrAssemble(name, p, priority)
	if err != nil {
		return nil, err
	}
	if err := in.startMachine(ctx, priority, launch); err != nil {
		return nil, errors.Join(err, in.Destroy())
	}
	in.track()
	if len(p.LoadingPacks) > 0 && !l.Runtime.LoadsOwnDisk() {
		go in.useDiskOnceFilled()
	}
	return in, nil
}

func (l *Launcher) spareOrAssemble(name string, p Parts, priority Priority) (*Instance, error) {
	if priority == Urgent {
		if in := l.fromSpare(name, p); in != nil {
			return in, nil
		}
	}
	return l.assemble(name, p)
}

// assemble gives an instance its slot and its folder.
func (l *Launcher) assemble(name string, p Parts) (*Instance, error) {
	slot, err := l.Slots.Get()
	if err != nil {
		return nil, err
	}
	p.Slot = slot.Name()
	p.Group = name
	in := l.newInstance(name, p)
	if err := os.Mkdir(in.cfg.Dir, 0o700); err != nil {
		return nil, errors.Join(err, in.Destroy())
	}
	return in, nil
}

func (in *Instance) startMachine(ctx context.Context, priority Priority, launch launchFunc) (err error) {
	in.cfg.Root, err = in.launcher.findRoot(ctx, in.Parts.Image)
	if err != nil {
		return err
	}
	in.Parts.TracksChanges = true
	if err := in.Parts.write(in.cfg.Dir); err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(in.cfg.DiskFile), 0o700); err != nil {
		return err
	}
	weight := cgroup.Normal
	if priority == Background {
		weight = cgroup.Background
		defer in.promoteLater().Stop()
	}
	if err := in.cfg.Group.Create(in.launcher.Runtime.Limits(in.Parts.Shape), weight); err != nil {
		return err
	}
	if err := in.attachGateway(); err != nil {
		return err
	}
	began := time.Now()
	machine, err := launch(ctx, in.cfg)
	if err != nil {
		return err
	}
	in.Launch = time.Since(began)
	in.setMachine(machine)
	return in.AwaitAgent(ctx)
}
