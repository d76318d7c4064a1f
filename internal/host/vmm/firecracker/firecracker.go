// Package firecracker runs sandboxes as microVMs, each under the jailer with
// its own user, chroot, PID namespace and seccomp filter.
package firecracker

import (
	"cmp"
	"context"
	"fmt"

	"github.com/firecracker-microvm/firecracker-go-sdk/client/models"
	ops "github.com/firecracker-microvm/firecracker-go-sdk/client/operations"
	"golang.org/x/sync/singleflight"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/internal/guest/guestnet"
	"github.com/hearth-sandbox/hearth/internal/guest/wire"
	"github.com/hearth-sandbox/hearth/internal/host/cgroup"
	"github.com/hearth-sandbox/hearth/internal/host/vmm"
	"github.com/hearth-sandbox/hearth/netns"
	"github.com/hearth-sandbox/hearth/snapshot"
)

// Files in the jail. Snapshots refer to these names.
const (
	rootFile   = "root.erofs"
	joinedFile = "pack.erofs"
	diskFile   = "disk.ext4"
	memoryFile = "memory"
	stateFile  = "vmstate"
	apiSocket  = "api.sock"
	vsockFile  = "vsock.sock"
)

const kernelArgs = "console=ttyS0 quiet loglevel=1 reboot=k panic=1 pci=off net.ifnames=0 " +
	"i8042.noaux i8042.nomux i8042.nopnp i8042.dumbkbd audit=0 cryptomgr.notests=1 " +
	// Zeroing and huge pages would make every clone dirty memory that it never uses.
	"init_on_alloc=0 transparent_hugepage=madvise " +
	// A restore looks like a stall to these.
	"nowatchdog tsc=reliable rcupdate.rcu_cpu_stall_suppress=1"

// Runtime is the vmm.Runtime for Firecracker.
type Runtime struct {
	Firecracker, Jailer string
	Agent               string
	CPUTemplate         CPUTemplate
	// Kernel returns a folder laid out like a Debian kernel package.
	Kernel func(context.Context) (string, error)

	jailerMounts jailerMounts
	joining      singleflight.Group
}

// Name implements vmm.Runtime.
func (*Runtime) Name() string { return "firecracker" }

// Link implements vmm.Runtime.
func (*Runtime) Link() netns.Link { return netns.Tap }

// Limits implements vmm.Runtime. The extra is for device emulation, page tables and the disk's page cache.
func (*Runtime) Limits(s apitype.Shape) cgroup.Limits {
	return cgroup.Limits{
		MilliCPUs: 1000*s.VCPUs + 250,
		MemoryMiB: s.MemoryMiB + s.MemoryMiB/64 + 128,
		PIDs:      s.VCPUs + 32,
	}
}

// PagedFiles implements vmm.Runtime.
func (*Runtime) PagedFiles() []string { return []string{memoryFile, diskFile} }

// DiskName implements vmm.Runtime.
func (*Runtime) DiskName() string { return diskFile }

// LoadsOwnDisk implements vmm.Runtime.
func (*Runtime) LoadsOwnDisk() bool { return false }

// MemoryFiles implements vmm.Runtime.
func (*Runtime) MemoryFiles() []string { return []string{memoryFile, stateFile} }

// FlushOps implements vmm.Runtime.
func (*Runtime) FlushOps() []wire.Op { return []wire.Op{wire.OpHoldDisk} }

// KeepsConnections implements vmm.Runtime. A snapshot resets vsock.
func (*Runtime) KeepsConnections() bool { return false }

// CheckRates implements vmm.Runtime.
func (*Runtime) CheckRates(apitype.Rates) error { return nil }

// Prestart implements vmm.Runtime.
func (r *Runtime) Prestart(ctx context.Context, cfg vmm.Config) (vmm.Prestarted, error) {
	m, err := r.startJail(ctx, cfg)
	if err != nil {
		return nil, err
	}
	return m, nil
}

// Boot implements vmm.Runtime.
func (r *Runtime) Boot(ctx context.Context, cfg vmm.Config) (vmm.Machine, error) {
	shared := map[string]string{
		snapshot.KernelFile: cfg.Kit + "/" + snapshot.KernelFile,
		snapshot.InitrdFile: cfg.Kit + "/" + snapshot.InitrdFile,
	}
	if err := makeDisk(ctx, cfg); err != nil {
		return nil, err
	}
	m, err := r.prepareJail(ctx, cfg, shared)
	if err != nil {
		return nil, err
	}
	if err := m.configure(ctx, r.CPUTemplate); err != nil {
		m.Close()
		return nil, m.explain("boot", err)
	}
	return m, nil
}

// configure goes through the SDK's generated client, because its wrappers impose a 500 ms timeout.
func (m *machine) configure(ctx context.Context, cpu CPUTemplate) error {
	size := ops.NewPutMachineConfigurationParamsWithContext(ctx).WithBody(&models.MachineConfiguration{
		VcpuCount: new(int64(m.cfg.VCPUs)), MemSizeMib: new(int64(m.cfg.MemoryMiB)), Smt: new(false),
		TrackDirtyPages: true, CPUTemplate: models.CPUTemplate(cpu.static),
	})
	if _, err := m.api.PutMachineConfiguration(size); err != nil {
		return err
	}
	if err := cpu.apply(ctx, m); err != nil {
		return err
	}
	// The balloon is never inflated. It is the guest's way to tell the host of the memory that it has freed.
	balloon := map[string]any{"amount_mib": 0, "deflate_on_oom": false, "free_page_reporting": true}
	if err := m.put(ctx, "/balloon", balloon); err != nil {
		return err
	}
	kernel := ops.NewPutGuestBootSourceParamsWithContext(ctx).WithBody(&models.BootSource{
		KernelImagePath: new(snapshot.KernelFile), InitrdPath: snapshot.InitrdFile,
		BootArgs: fmt.Sprintf("%s -- -microvm -max-pids=%d -root=%s", kernelArgs, m.cfg.GuestPIDs(), m.root.plan),
	})
	if _, err := m.api.PutGuestBootSource(kernel); err != nil {
		return err
	}
	if err := m.addDrives(ctx); err != nil {
		return err
	}
	link := ops.NewPutGuestNetworkInterfaceByIDParamsWithContext(ctx).WithIfaceID(guestnet.GuestLink)
	link.Body = &models.NetworkInterface{
		IfaceID: new(guestnet.GuestLink), HostDevName: new(netns.LinkName), GuestMac: guestnet.GuestMAC.String(),
	}
	if _, err := m.api.PutGuestNetworkInterfaceByID(link); err != nil {
		return err
	}
	vsock := ops.NewPutGuestVsockParamsWithContext(ctx).WithBody(&models.Vsock{
		GuestCid: new(int64(3)), UdsPath: new(vsockFile),
	})
	if _, err := m.api.PutGuestVsock(vsock); err != nil {
		return err
	}
	start := ops.NewCreateSyncActionParamsWithContext(ctx).WithInfo(&models.InstanceActionInfo{
		ActionType: new(models.InstanceActionInfoActionTypeInstanceStart),
	})
	_, err := m.api.CreateSyncAction(start)
	return err
}

// Restore implements vmm.Runtime. Memory is mapped privately from the snapshot's file, which all clones share.
func (r *Runtime) Restore(ctx context.Context, cfg vmm.Config, snapshot string) (vmm.Machine, error) {
	shared := map[string]string{
		memoryFile: cmp.Or(cfg.MemoryFile, snapshot+"/"+memoryFile),
		stateFile:  snapshot + "/" + stateFile,
	}
	m, err := r.prepareJail(ctx, cfg, shared)
	if err != nil {
		return nil, err
	}
	_, err = m.api.LoadSnapshot(ops.NewLoadSnapshotParamsWithContext(ctx).WithBody(&models.SnapshotLoadParams{
		MemFilePath: new(memoryFile), SnapshotPath: new(stateFile), ResumeVM: true, EnableDiffSnapshots: true,
	}))
	if err != nil {
		m.Close()
		return nil, m.explain("load the snapshot", err)
	}
	return m, nil
}

// Adopt implements vmm.Runtime.
func (*Runtime) Adopt(cfg vmm.Config) (vmm.Machine, error) { return attach(cfg, drainConsole(cfg)) }

// Release implements vmm.Runtime.
func (*Runtime) Release(vmm.Config) error { return nil }
