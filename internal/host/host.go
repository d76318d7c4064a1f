// Package host wires together the services that own one machine's sandboxes and make them match the database.
// Each service is a package below this one, and reaches the control plane only through hostrpc.
package host

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"path/filepath"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/internal/host/build"
	"github.com/hearth-sandbox/hearth/internal/host/builds"
	"github.com/hearth-sandbox/hearth/internal/host/collector"
	"github.com/hearth-sandbox/hearth/internal/host/daemon"
	"github.com/hearth-sandbox/hearth/internal/host/disk"
	"github.com/hearth-sandbox/hearth/internal/host/heartbeat"
	"github.com/hearth-sandbox/hearth/internal/host/images"
	"github.com/hearth-sandbox/hearth/internal/host/instance"
	"github.com/hearth-sandbox/hearth/internal/host/memory"
	"github.com/hearth-sandbox/hearth/internal/host/network"
	"github.com/hearth-sandbox/hearth/internal/host/records"
	"github.com/hearth-sandbox/hearth/internal/host/sandboxes"
	"github.com/hearth-sandbox/hearth/internal/host/volumes"
	"github.com/hearth-sandbox/hearth/internal/hostrpc"
	"github.com/hearth-sandbox/hearth/internal/lib/loop"
	"github.com/hearth-sandbox/hearth/internal/model"
)

// withdrawTimeout bounds Close's last writes. If the database is away, the lease runs out instead.
const withdrawTimeout = 2 * time.Second

// Config describes a host.
type Config struct {
	// ID is the host's name in messages. Control already knows which host it serves.
	ID      string
	Control hostrpc.ControlPlane
	// Address is where API nodes reach this host; it is empty if only its own process does.
	Address  string
	Launcher *instance.Launcher
	// Kit names the programs that new sandboxes are started with.
	Kit string
	// BuiltIn returns the name of a built-in template's image, which it makes the first time.
	BuiltIn   func(ctx context.Context, template string) (string, error)
	Builder   *build.Builder
	VolumeDir string
	// VolumeFolders has the ids in VolumeDir's label.
	VolumeFolders []string
	// SetAsideFor is how long sandboxes, snapshots and images are kept that the database has no record of.
	SetAsideFor time.Duration
	// StageDir outlasts the daemon, and is gone after a reboot.
	StageDir string
	// DataDir is on the disk that the host watches, and holds its reserve.
	DataDir string
	// CacheMiB bounds the artifacts that can be fetched or made again. Zero is half of the disk.
	CacheMiB int
	// PackageCacheMiB bounds all tenants' package caches together. Zero turns them off.
	PackageCacheMiB int
	// MemoryMiB is what sandboxes may really use; their sizes may add up to Overcommit times that.
	MemoryMiB    int
	Overcommit   float64
	StartTimeout time.Duration
	PoolIdle     time.Duration
	// AutoPoolPercent is how much of MemoryMiB the sizes of the sandboxes in automatic pools may add up to.
	AutoPoolPercent int
	MaxRates        apitype.Rates
	Log             *slog.Logger
	Metrics         prometheus.Registerer
}

// Host implements hostrpc.Host between Open and Close.
type Host struct {
	hostrpc.Sandboxes
	hostrpc.Builds
	hostrpc.Volumes

	cfg       Config
	daemon    *daemon.Daemon
	cap       memory.Cap
	disk      *disk.Monitor
	records   *records.Service
	network   *network.Service
	volumes   *volumes.Service
	images    *images.Service
	heartbeat *heartbeat.Service
	sandboxes *sandboxes.Service
	builds    *builds.Service
	collector *collector.Service
}

// Open adopts the sandboxes that an earlier daemon left running and collects every other trace of it.
func Open(ctx context.Context, cfg Config) (*Host, error) {
	h := assemble(cfg)
	if err := h.Reload(ctx); err != nil {
		return nil, err
	}
	if err := h.takeOver(ctx); err != nil {
		h.Close()
		return nil, fmt.Errorf("take over from the previous daemon: %w", err)
	}
	return h, nil
}

func assemble(cfg Config) *Host {
	d := daemon.New(cfg.Log, cfg.Metrics, cfg.StartTimeout)
	ledger := memory.NewLedger(cfg.MemoryMiB, cfg.Overcommit)
	cfg.Launcher.Memory = ledger
	h := &Host{cfg: cfg, daemon: d}
	h.cap = memory.NewCap(cfg.Launcher.Cgroup, cfg.MemoryMiB)
	ledger.Respect(h.cap)
	h.disk = disk.NewMonitor(d, cfg.DataDir, cfg.Launcher.Disks)
	h.records = records.New(d, cfg.Control)
	h.volumes = volumes.New(d, cfg.Control, cfg.VolumeDir)
	h.network = network.New(d, network.Config{
		Control:         cfg.Control,
		Records:         h.records,
		MaxRates:        cfg.MaxRates,
		PackageDir:      filepath.Join(cfg.DataDir, "packages"),
		PackageCacheMiB: cfg.PackageCacheMiB,
		DiskIsTight:     h.disk.IsTight,
	})
	h.images = images.New(d, images.Config{
		Control:  cfg.Control,
		Launcher: cfg.Launcher,
		Network:  h.network,
		Kit:      cfg.Kit,
		BuiltIn:  cfg.BuiltIn,
	})
	h.heartbeat = heartbeat.New(d, heartbeat.Config{
		Control:       cfg.Control,
		Memory:        ledger,
		Disk:          h.disk,
		Runtime:       cfg.Launcher.Runtime.Name(),
		Address:       cfg.Address,
		VolumeFolders: cfg.VolumeFolders,
		Platform:      cfg.Launcher.Runtime.Platform(),
	})
	h.sandboxes = sandboxes.New(d, sandboxes.Config{
		Control:     cfg.Control,
		Launcher:    cfg.Launcher,
		Memory:      ledger,
		Disk:        h.disk,
		Heartbeat:   h.heartbeat,
		Images:      h.images,
		Network:     h.network,
		Records:     h.records,
		Volumes:     h.volumes,
		PoolIdle:    cfg.PoolIdle,
		AutoPoolMiB: cfg.MemoryMiB * cfg.AutoPoolPercent / 100,
		MaxRates:    cfg.MaxRates,
		RunDir:      cfg.StageDir,
		SetAsideFor: cfg.SetAsideFor,
	})
	h.builds = builds.New(d, builds.Config{
		Host:      cfg.ID,
		Control:   cfg.Control,
		Builder:   cfg.Builder,
		Artifacts: cfg.Launcher.Artifacts,
		Disk:      h.disk,
		Gateway:   cfg.Launcher.Gateway,
		Images:    h.images,
		Network:   h.network,
		Records:   h.records,
		Sandboxes: h.sandboxes,
	})
	h.collector = collector.New(d, collector.Config{
		Control:     cfg.Control,
		Artifacts:   cfg.Launcher.Artifacts,
		Builder:     cfg.Builder,
		Disk:        h.disk,
		Images:      h.images,
		Kit:         cfg.Kit,
		CacheMiB:    cfg.CacheMiB,
		SetAsideFor: cfg.SetAsideFor,
	})
	h.Sandboxes = h.sandboxes
	h.Builds = h.builds
	h.Volumes = h.volumes
	return h
}

func (h *Host) takeOver(ctx context.Context) error {
	if err := h.builds.FailInterrupted(ctx); err != nil {
		return err
	}
	if err := h.volumes.Locate(ctx, h.cfg.VolumeFolders); err != nil {
		return err
	}
	return h.sandboxes.Adopt(ctx)
}

// Prepare makes sure that spec has its snapshot, which also proves that the runtime works.
func (h *Host) Prepare(ctx context.Context, spec model.Spec) error {
	b, err := h.images.StartPoint(ctx, spec.StartPoint)
	if err != nil {
		return err
	}
	_, err = h.images.Template(ctx, b, spec.Shape)
	return err
}

// Start begins to take assignments and to fill the pools.
func (h *Host) Start() {
	h.daemon.Run(h.applyCap)
	h.disk.Start()
	h.daemon.Run(h.cfg.Launcher.Slots.Run)
	h.daemon.Run(func(ctx context.Context) { h.cfg.Launcher.RunSpares(ctx, h.cfg.Kit) })
	h.daemon.Schedule(loop.Job{
		Name: "collecting expanded snapshots", Step: h.cfg.Launcher.CollectExpanded, Every: 2 * time.Second,
	})
	h.daemon.Schedule(loop.Job{Name: "collecting saved files", Step: h.collectSavedFiles, Every: 5 * time.Second})
	h.daemon.Schedule(loop.Job{
		Name: "freeing machines that have ended", Step: h.cfg.Launcher.FreeLeftovers, Every: 10 * time.Second,
	})
	h.records.Start()
	h.network.Start()
	h.sandboxes.Start()
	h.heartbeat.Start() // after sandboxes, since a heartbeat invites assignments
	h.builds.Start()
	h.volumes.Start()
	h.collector.Start()
}

func (h *Host) collectSavedFiles(context.Context) error {
	h.cfg.Launcher.CollectSavedFiles(h.disk.IsTight())
	return nil
}

// AwaitWarm returns once the host is registered and a first create would be a warm one.
// It waits no longer than patience for the second.
func (h *Host) AwaitWarm(ctx context.Context, patience time.Duration) error {
	warmBy := time.Now().Add(patience)
	for loop.Sleep(ctx, 10*time.Millisecond) {
		registered := h.heartbeat.Registered() && h.cfg.Control.Connected()
		if registered && (!h.sandboxes.AwaitsFirstWarm() || time.Now().After(warmBy)) {
			return nil
		}
	}
	return ctx.Err()
}

// applyCap keeps trying, because cgroup v1 refuses a cap below what adopted sandboxes use until they have shrunk.
func (h *Host) applyCap(ctx context.Context) {
	retry := loop.Backoff{First: time.Second, Max: 30 * time.Second}
	for {
		err := h.cap.Apply()
		if err == nil {
			return
		}
		h.cfg.Log.Warn("cannot cap the sandboxes yet", "error", err)
		if !retry.Wait(ctx) {
			return
		}
	}
}

// FlushLogs implements hostrpc.Host.
func (h *Host) FlushLogs(ctx context.Context) error { return h.records.Flush(ctx) }

// Reload implements hostrpc.Host. A failure to read one part does not keep the other from being read.
func (h *Host) Reload(ctx context.Context) error {
	networkErr := h.network.Reload(ctx)
	poolsErr := h.sandboxes.ConfigurePools(ctx)
	return errors.Join(networkErr, poolsErr)
}

// SharesSnapshots implements hostrpc.Host.
func (h *Host) SharesSnapshots(context.Context) (bool, error) {
	return h.cfg.Launcher.Artifacts.Bucket != nil, nil
}

// SuspendAll empties a host that has not been started, and returns how many sandboxes it had.
// One that cannot be suspended is left running.
func (h *Host) SuspendAll() (int, error) { return h.sandboxes.SuspendAll() }

// DiscardAll is SuspendAll for sandboxes that are not wanted again.
func (h *Host) DiscardAll(ctx context.Context) (int, error) { return h.sandboxes.DiscardAll(ctx) }

// Close stops the daemon's work. Sandboxes that have an owner keep running, for the next daemon to adopt.
func (h *Host) Close() {
	h.daemon.Stop()
	ctx, cancel := context.WithTimeout(context.Background(), withdrawTimeout)
	defer cancel()
	_ = h.heartbeat.Withdraw(ctx)
	h.sandboxes.Close(ctx)
}
