package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"

	"github.com/hearth-sandbox/hearth/internal/host"
	"github.com/hearth-sandbox/hearth/internal/host/cgroup"
	"github.com/hearth-sandbox/hearth/internal/host/disk"
	"github.com/hearth-sandbox/hearth/internal/host/instance"
	"github.com/hearth-sandbox/hearth/internal/host/memory"
	"github.com/hearth-sandbox/hearth/internal/host/vmm"
	"github.com/hearth-sandbox/hearth/internal/hostrpc/peer"
	"github.com/hearth-sandbox/hearth/netns"
)

const spareSlots = 4

func (n *Node) launcher(runtime vmm.Runtime) (*instance.Launcher, error) {
	group, err := cgroup.Top(machineName(n.opts.DataDir))
	if err != nil {
		return nil, err
	}
	slots, err := netns.NewPool(filepath.Join(n.runDir(), "slots"), runtime.Link(), spareSlots)
	if err != nil {
		return nil, err
	}
	return &instance.Launcher{
		Runtime:   runtime,
		Artifacts: n.artifacts,
		Slots:     slots,
		Gateway:   n.gateway,
		Cgroup:    group,
		Dir:       n.path("sandboxes"),
		Disks:     n.disks,
		Lazy:      n.lazy,
	}, nil
}

func (n *Node) hasSandboxes() bool {
	entries, _ := os.ReadDir(n.path("sandboxes"))
	return len(entries) > 0
}

func (n *Node) hostConfig() host.Config {
	return host.Config{
		ID:              n.info.ID,
		Control:         n.control,
		MemoryMiB:       cmp.Or(n.opts.MemoryMiB, memory.MachineMiB()),
		Overcommit:      n.opts.Overcommit,
		StartTimeout:    n.opts.Placement.StartTimeout,
		PoolIdle:        n.opts.PoolIdle,
		AutoPoolPercent: n.opts.AutoPoolPercent,
		MaxRates:        n.opts.MaxRates,
		VolumeDir:       n.opts.volumeDir(n.opts.DataDir),
		VolumeFolders:   n.volumeFolders,
		SetAsideFor:     n.opts.SetAsideFor,
		StageDir:        filepath.Join(n.runDir(), "stages"),
		DataDir:         n.opts.DataDir,
		CacheMiB:        n.opts.CacheMiB,
		PackageCacheMiB: n.opts.PackageCacheMiB,
		Log:             n.log,
		Metrics:         n.metrics,
	}
}

func (n *Node) startHost(ctx context.Context) error {
	cfg := n.hostConfig()
	listener, err := listenTCP(n.opts.PeerListen)
	if err != nil {
		return fmt.Errorf("--peer-listen: %w", err)
	}
	n.onStop(func() error { _ = listener.Close(); return nil })
	if n.opts.PeerAddress == "" && listener.Addr().(*net.TCPAddr).IP.IsUnspecified() {
		return errors.New(
			"--peer-listen is on every interface, so --peer-address must say how API nodes reach this host")
	}
	cfg.Address = cmp.Or(n.opts.PeerAddress, listener.Addr().String())
	if err := n.openGateway(ctx); err != nil {
		return err
	}
	n.onStop(n.tidy)
	if err := n.openMachineFiles(); err != nil {
		return err
	}
	if err := n.chooseRuntime(ctx, &cfg); err != nil {
		return err
	}
	if err := cfg.Launcher.Runtime.CheckRates(cfg.MaxRates); err != nil {
		return err
	}
	if err := n.reportKits(ctx, cfg.Kit); err != nil {
		return err
	}
	h, err := host.Open(ctx, cfg)
	if err != nil {
		return err
	}
	n.onStop(func() error { h.Close(); return nil })
	err = h.Prepare(ctx, n.baseSpec())
	if disk.IsFull(err) {
		n.log.Warn("the disk has no room for the base template's snapshot; the first create will make it")
	} else if err != nil {
		return err
	}
	h.Start()
	n.background(func(ctx context.Context) { peer.Serve(ctx, listener, n.identity, h, n.log) })
	if n.service != nil {
		n.service.SetLocal(n.info.ID, h)
	}
	return h.AwaitWarm(ctx, n.opts.Placement.StartTimeout/20)
}

// tidy removes what the node keeps outside its folder, unless sandboxes still need it.
func (n *Node) tidy() error {
	if n.hasSandboxes() {
		return nil
	}
	for _, name := range []string{"slots", "vmm", "stages"} {
		_ = os.Remove(filepath.Join(n.runDir(), name))
	}
	group, err := cgroup.Top(machineName(n.opts.DataDir))
	if err != nil {
		return nil //nolint:nilerr // then none was made
	}
	return group.Destroy()
}
