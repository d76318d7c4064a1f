package node

import (
	"context"
	"fmt"
	"path/filepath"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/hearth-sandbox/hearth/internal/host/cgroup"
	"github.com/hearth-sandbox/hearth/internal/host/clonefs"
	"github.com/hearth-sandbox/hearth/internal/host/disk"
	"github.com/hearth-sandbox/hearth/internal/host/lazyfs"
)

// openMachineFiles provides the disks and the loading files of a host's machines. Those that are running need them
// from the start until the end, whatever the host's services are doing.
func (n *Node) openMachineFiles() error {
	if err := n.openDisks(); err != nil {
		return err
	}
	return n.openLoading()
}

func (n *Node) openDisks() (err error) {
	n.disks, err = clonefs.Open(n.opts.DataDir, n.runDir())
	if err != nil {
		return err
	}
	n.onStop(n.closeDisks)
	if n.disks.WhyNot != nil {
		n.log.Warn("snapshots and restores will copy whole disks (see `hearth doctor`)", "cause", n.disks.WhyNot)
	}
	if !n.disks.IsInFile() {
		return nil
	}
	job := disk.HeadroomJob(n.opts.DataDir, n.disks)
	job.OnError = func(err error) { n.log.Error(job.Name+" failed", "error", err) }
	if err := job.Step(context.Background()); err != nil {
		return fmt.Errorf("make room for the sandboxes' disks: %w", err)
	}
	n.background(job.Run)
	return nil
}

func (n *Node) closeDisks() error {
	if !n.hasSandboxes() {
		return n.disks.Remove()
	}
	if err := disk.WidenHeadroom(n.opts.DataDir, n.disks); !disk.IsFull(err) {
		return err
	}
	return nil
}

func (n *Node) openLoading() error {
	group, err := cgroup.Top(machineName(n.opts.DataDir) + "-loading")
	if err != nil {
		return err
	}
	artifacts := n.artifacts
	lazy := &lazyfs.FS{Dir: filepath.Join(n.runDir(), "loading"), Group: group, Artifacts: artifacts, Log: n.log}
	stop, err := lazy.Listen()
	if err != nil {
		return err
	}
	n.lazy = lazy
	n.onStop(func() error {
		stop()
		if n.hasSandboxes() {
			return nil
		}
		return lazy.Remove()
	})
	n.background(func(ctx context.Context) { artifacts.RunLoads(ctx, n.log) })
	promauto.With(n.metrics).NewGaugeFunc(prometheus.GaugeOpts{
		Name: "hearth_host_loading_bytes", Help: "What this host has yet to load of the images and snapshots in use.",
	}, func() float64 { return float64(artifacts.MissingBytes()) })
	return nil
}
