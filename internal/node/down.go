package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/hearth-sandbox/hearth/internal/host"
	"github.com/hearth-sandbox/hearth/internal/host/clonefs"
	"github.com/hearth-sandbox/hearth/internal/host/disk"
	"github.com/hearth-sandbox/hearth/internal/host/instance"
	"github.com/hearth-sandbox/hearth/internal/lib/durable"
	"github.com/hearth-sandbox/hearth/snapshot"
)

const stopTimeout = 3 * time.Minute

// DownOptions says which node to stop, and how.
type DownOptions struct {
	DataDir string
	// Discard deletes the node's sandboxes, which are otherwise suspended.
	Discard bool
}

// Down stops a data folder's node if it is running, then suspends or discards its sandboxes and
// leaves only stored data. It does that part itself, so it also cleans up after a crash.
func Down(ctx context.Context, opts DownOptions, runtimes Runtimes, log *slog.Logger) (count int, err error) {
	dataDir := opts.DataDir
	info, err := ReadInfo(dataDir)
	if err != nil {
		return 0, err
	}
	if err := stopDaemon(ctx, dataDir, info.PID); err != nil {
		return 0, err
	}
	n := &Node{opts: info.Options, runtimes: runtimes, log: log, metrics: prometheus.NewRegistry()}
	n.revoked = make(chan error, 1)
	n.opts.DataDir = dataDir
	defer func() { err = errors.Join(err, n.Stop()) }()
	if err := n.claimDataDir(); err != nil {
		return 0, err
	}
	// The reserve is no stored data, and on a full disk the rest of this needs its room.
	reserve := disk.Reserve{DataDir: n.opts.DataDir}
	if err := reserve.Release(); err != nil {
		return 0, err
	}
	if !n.opts.Host || !n.hasLeftovers() {
		return 0, nil
	}
	err = n.reconnect(ctx)
	revoked := errors.Is(err, ErrRevoked)
	if err != nil && !revoked {
		return 0, err
	}
	n.onStop(n.tidy)
	launcher, err := n.reopenLauncher(ctx, revoked)
	if err != nil {
		return 0, err
	}
	if revoked { // the cluster has given them all up
		_, err := launcher.Recover(nil)
		return 0, err
	}
	cfg := n.hostConfig()
	cfg.Launcher = launcher
	h, err := host.Open(ctx, cfg)
	if err != nil {
		return 0, err
	}
	defer h.Close()
	if opts.Discard {
		return h.DiscardAll(ctx)
	}
	return h.SuspendAll()
}

// reconnect reaches the control plane only as far as emptying the host needs.
func (n *Node) reconnect(ctx context.Context) error {
	if n.opts.joins() {
		return n.join(ctx)
	}
	if err := n.openStore(ctx); err != nil {
		return err
	}
	return n.openRelay(ctx)
}

// hasLeftovers reports whether a host has left more than stored data.
func (n *Node) hasLeftovers() bool {
	_, err := os.Stat(n.runDir())
	return err == nil || n.hasSandboxes() || clonefs.HasFile(n.opts.DataDir)
}

func stopDaemon(ctx context.Context, dataDir string, pid int) error {
	path := filepath.Join(dataDir, lockFile)
	lock, err := durable.TryLock(path)
	if errors.Is(err, durable.ErrLocked) {
		if holds(pid, path) { // the number may be stale, and someone else's by now
			_ = syscall.Kill(pid, syscall.SIGTERM)
		}
		ctx, cancel := context.WithTimeout(ctx, stopTimeout)
		defer cancel()
		lock, err = durable.Lock(ctx, path)
		if err != nil {
			return fmt.Errorf("the node in %s did not stop: %w", dataDir, err)
		}
	}
	if err != nil {
		return err
	}
	return lock.Close()
}

func holds(pid int, path string) bool {
	want, _ := os.Stat(path)
	open, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", pid))
	return slices.ContainsFunc(open, func(fd string) bool {
		got, err := os.Stat(fd)
		return err == nil && os.SameFile(got, want)
	})
}

// reopenLauncher needs no installed program, since machines use the kit that started them.
func (n *Node) reopenLauncher(ctx context.Context, revoked bool) (*instance.Launcher, error) {
	opts := n.opts
	opts.Runtime = cmp.Or(n.info.Runtime, opts.Runtime)
	runtimes, err := n.runtimes(opts, filepath.Join(n.runDir(), "vmm"))
	if err != nil {
		return nil, err
	}
	if revoked {
		n.artifacts, err = snapshot.Open(n.path("artifacts"))
	} else {
		err = n.enterCluster(ctx)
	}
	if err != nil {
		return nil, err
	}
	if err := n.openMachineFiles(); err != nil {
		return nil, err
	}
	return n.launcher(runtimes[len(runtimes)-1])
}
