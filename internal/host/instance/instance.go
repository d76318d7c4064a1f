// Package instance puts one sandbox together from its parts on a host (a
// folder, a cgroup, a network slot and a machine) and takes it apart again.
package instance

import (
	"context"
	"errors"
	"net"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/egress"
	"github.com/hearth-sandbox/hearth/internal/guest/guestnet"
	"github.com/hearth-sandbox/hearth/internal/guest/wire"
	"github.com/hearth-sandbox/hearth/internal/host/cgroup"
	"github.com/hearth-sandbox/hearth/internal/host/vmm"
	"github.com/hearth-sandbox/hearth/internal/lib/failpoint"
	"github.com/hearth-sandbox/hearth/internal/lib/fault"
	"github.com/hearth-sandbox/hearth/netns"
)

var guestLimits = wire.Limits{
	Idle: 4,
	// Below Firecracker's 1,023 vsock connections.
	Calls:  900,
	Broken: fault.New(apitype.CodeGuestUnreachable, "the sandbox's agent does not answer"),
	// A VMM's sockets close before its death has been recorded.
	Grace: 2 * time.Second,
}

var errEnded = fault.New(apitype.CodeNotRunning, "the sandbox has ended")

// Instance is a started machine and everything that it holds.
type Instance struct {
	vmm.Machine
	Name  string
	Parts Parts
	// Launch is how long the runtime itself took to boot or restore it.
	Launch time.Duration
	Guest  *wire.Client
	// Link is nil on a host without a gateway.
	Link *egress.Link

	launcher  *Launcher
	cfg       vmm.Config
	destroy   func() error
	unpin     func()
	destroyed chan struct{}
	// attached ends at Detach.
	attached context.Context
	detach   context.CancelFunc
	// running ends when Destroy has seen the last of its processes exit.
	running    context.Context
	markExited context.CancelFunc

	volumes volumes
	// killedForMemory is set by KillForMemory.
	killedForMemory atomic.Bool
	room            room
	// spared is set between Spare and its end.
	spared          atomic.Bool
	cachesDroppedAt atomic.Pointer[time.Time]
}

// Slot is the instance's network.
func (in *Instance) Slot() *netns.Slot { return in.cfg.Slot }

// Promote gives the instance its full share of the CPU.
func (in *Instance) Promote() error { return in.cfg.Group.SetWeight(cgroup.Normal) }

// promoteLater keeps a start or an exit in the background from starving, unless the timer is stopped first.
func (in *Instance) promoteLater() *time.Timer {
	return time.AfterFunc(backgroundLimit, func() { _ = in.Promote() })
}

// Detach lets go of the instance and leaves it running.
func (in *Instance) Detach(cause error) {
	in.detach()
	if in.Machine != nil {
		in.Guest.Close(cause)
		in.Close()
	}
	if in.Link != nil {
		in.Link.Close()
	}
}

// Destroy ends the instance and frees its parts, once, whatever state they are in.
// If it fails, FreeLeftovers goes on trying.
func (in *Instance) Destroy() error { return in.destroy() }

// AfterExit has fn called once Destroy has freed the machine's memory, which is well before it returns.
func (in *Instance) AfterExit(fn func()) { context.AfterFunc(in.running, fn) }

// Destroyed is closed when Destroy is called.
func (in *Instance) Destroyed() <-chan struct{} { return in.destroyed }

func (l *Launcher) newInstance(name string, parts Parts) *Instance {
	in := &Instance{
		Name:      name,
		Parts:     parts,
		launcher:  l,
		cfg:       l.config(name, parts),
		unpin:     l.Artifacts.Pin(parts.artifacts()...),
		destroyed: make(chan struct{}),
		volumes:   volumes{server: idleVolumeServer()},
	}
	in.attached, in.detach = context.WithCancel(context.Background())
	in.running, in.markExited = context.WithCancel(context.Background())
	in.destroy = sync.OnceValue(in.end)
	return in
}

func (in *Instance) end() error {
	close(in.destroyed)
	in.Detach(errEnded)
	if in.cfg.Prestarted != nil {
		in.cfg.Prestarted.Close()
	}
	_ = in.cfg.Group.SetWeight(cgroup.Background)
	defer in.promoteLater().Stop()
	return in.launcher.leftovers.freeOrKeep(in.Name, in.freeParts)
}

func (in *Instance) freeParts() error {
	if err := in.cfg.Group.Destroy(); err != nil {
		return err // the rest is still in use
	}
	in.markExited()
	failpoint.Reach(failpoint.InDestroy)
	// A part that cannot be freed does not keep the others.
	var slotErr error
	var slot sync.WaitGroup
	if in.cfg.Slot != nil {
		slot.Go(func() { slotErr = in.cfg.Slot.Destroy() })
	}
	releaseErr := in.launcher.Runtime.Release(in.cfg)
	// The disk goes first, since it is the folder that tells a later daemon of the instance.
	removeErr := os.RemoveAll(filepath.Dir(in.cfg.DiskFile))
	if removeErr == nil {
		removeErr = os.RemoveAll(in.cfg.Dir)
	}
	slot.Wait()
	if err := errors.Join(releaseErr, removeErr, slotErr); err != nil {
		return err
	}
	in.unpin()
	return nil
}

func (in *Instance) attachGateway() error {
	gateway := in.launcher.Gateway
	if gateway == nil {
		return nil
	}
	var err error
	in.Link, err = gateway.Attach(in.cfg.Slot, filepath.Join(in.cfg.Dir, namesFile))
	return err
}

func (in *Instance) setMachine(m vmm.Machine) {
	in.Machine = m
	dial := func(ctx context.Context) (net.Conn, error) { return m.Dial(ctx, guestnet.AgentPort) }
	in.Guest = wire.NewClient(dial, guestLimits)
}

// CPUTime is what the machine has cost the host. Reading it does not wake the guest.
func (in *Instance) CPUTime() time.Duration { return in.cfg.Group.CPUTime() }
