// Package gvisor runs sandboxes under runsc, for machines without hardware virtualization.
package gvisor

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/internal/guest/wire"
	"github.com/hearth-sandbox/hearth/internal/host/cgroup"
	"github.com/hearth-sandbox/hearth/internal/host/vmm"
	"github.com/hearth-sandbox/hearth/internal/lib/tail"
	"github.com/hearth-sandbox/hearth/internal/platform"
	"github.com/hearth-sandbox/hearth/netns"
	"github.com/hearth-sandbox/hearth/snapshot"
)

const (
	// container is every sandbox's name to runsc; each has a state folder of its own.
	container = "hearth"
	// sentryMiB is the user-space kernel's own memory, on top of the guest's.
	sentryMiB = 96
	// graceMiB is what each vCPU may still touch until a process that has outgrown the guest's memory is dead.
	graceMiB = 256
)

// Runtime is the vmm.Runtime for gVisor.
type Runtime struct {
	Runsc string // with its gvisor-bin folder beside it
	Agent string
	// RunDir holds control sockets, so its path must be short.
	RunDir string
}

// Name implements vmm.Runtime.
func (*Runtime) Name() string { return "gvisor" }

// Link implements vmm.Runtime.
func (*Runtime) Link() netns.Link { return netns.Veth }

// FlushOps implements vmm.Runtime. The guest caches nothing.
func (*Runtime) FlushOps() []wire.Op { return nil }

// KeepsConnections implements vmm.Runtime. They end only in a machine that is restored.
func (*Runtime) KeepsConnections() bool { return true }

// CheckRates implements vmm.Runtime.
func (*Runtime) CheckRates(rates apitype.Rates) error {
	if rates.LimitsDisk() {
		return errors.New("gvisor cannot limit the rates of a disk")
	}
	return nil
}

// Limits implements vmm.Runtime. Each guest process costs a few host threads.
func (*Runtime) Limits(s apitype.Shape) cgroup.Limits {
	return cgroup.Limits{
		MilliCPUs:  1000 * s.VCPUs,
		GuardedMiB: s.MemoryMiB + sentryMiB,
		MemoryMiB:  s.MemoryMiB + sentryMiB + graceMiB*s.VCPUs,
		PIDs:       8*s.GuestPIDs() + 512,
	}
}

// Platform implements vmm.Runtime. gVisor's snapshots depend on neither the CPU's model nor the kernel.
func (*Runtime) Platform() platform.Platform {
	local := platform.Local()
	return platform.Platform{Architecture: local.Architecture, CPUFeatures: local.CPUFeatures}
}

// Adopt implements vmm.Runtime.
func (r *Runtime) Adopt(cfg vmm.Config) (_ vmm.Machine, err error) {
	m := r.machine(cfg)
	m.Process, err = vmm.Watch(pidFile(cfg), cfg.Group)
	return m, err
}

// Release implements vmm.Runtime.
func (r *Runtime) Release(cfg vmm.Config) error {
	_ = unix.Unmount(mountPoints(cfg), unix.MNT_DETACH) // if it mattered, removing the folder fails
	removeKeptFiles(cfg)
	return os.RemoveAll(r.machine(cfg).state)
}

type machine struct {
	*vmm.Process
	cfg   vmm.Config
	state string
}

func (r *Runtime) machine(cfg vmm.Config) *machine {
	// The group's name is the one that a machine keeps if it was started ahead.
	return &machine{cfg: cfg, state: filepath.Join(r.RunDir, cfg.Group.Name())}
}

func pidFile(cfg vmm.Config) string { return cfg.Dir + "/pid" }

func (m *machine) runsc(log string, args ...string) *exec.Cmd {
	cmd := exec.Command(m.cfg.Kit+"/runsc", append([]string{
		"--root=" + m.state,
		"--log=" + log,
		"--overlay2=root:dir=" + m.cfg.Dir,
		"--ignore-cgroups",
		"--host-settings=ignore",
		"--gofer-network-namespace=new",
		"--in-sandbox-cgroup=v2",
		"--signal-unkillable-policy=linux",
		"--allow-suid",
		// Root in a microVM can send any frame, so the slot's firewall expects the same here.
		"--net-raw", "--allow-packet-socket-write",
		// With delayed ACKs a download stalls for 40 ms whenever it has filled its window.
		"--tcp-delayed-ack=disabled",
		"--allow-live-tcp-migration=false",
		// Host paths differ between slots; the snapshot's manifest vouches for the rest.
		"--restore-spec-validation=ignore",
	}, args...)...)
	// runsc does one thing at a time, and gives the sentry and the gofer their own counts.
	cmd.Env = []string{"PATH=/usr/sbin:/usr/bin:/sbin:/bin", "GOMAXPROCS=1"}
	return cmd
}

func explain(verb, log string, err error) error {
	var output tail.Buffer
	text, _ := os.ReadFile(log)
	for line := range bytes.Lines(text) {
		var entry struct{ Msg string }
		if json.Unmarshal(line, &entry) == nil && entry.Msg != "" {
			line = []byte(entry.Msg + "\n")
		}
		_, _ = output.Write(line)
	}
	return fmt.Errorf("runsc %s: %w: %s", verb, err, &output)
}

func (m *machine) control(ctx context.Context, args ...string) error {
	log := m.state + "/control.log" // off the data disk, so that it can say when that is full
	_ = os.Remove(log)
	if err := vmm.Launch(ctx, m.runsc(log, append(args, container)...), m.cfg.Group, nil); err != nil {
		return explain(args[0], log, err)
	}
	return nil
}

func (m *machine) Dial(ctx context.Context, port int) (net.Conn, error) {
	return m.cfg.Slot.DialGuest(ctx, port)
}

// paused reads runsc's own record, which saves starting it just to be refused.
func (m *machine) paused() bool {
	files, _ := filepath.Glob(m.state + "/*.state")
	for _, file := range files {
		if state, _ := os.ReadFile(file); strings.Contains(string(state), `"status":"paused"`) {
			return true
		}
	}
	return false
}

func (m *machine) Pause(ctx context.Context) error {
	if m.paused() {
		return nil
	}
	return m.control(ctx, "pause")
}

func (m *machine) Resume(ctx context.Context) error {
	if !m.paused() {
		return nil
	}
	return m.control(ctx, "resume")
}

// LimitDisk has nothing to limit: the disk is a mapped file, which the host's kernel writes back when it likes.
func (*machine) LimitDisk(context.Context, apitype.Rates) error { return errors.ErrUnsupported }

func (*machine) WorkingSet() snapshot.WorkingSet { return snapshot.WorkingSet{} }
