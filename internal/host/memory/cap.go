package memory

import (
	"errors"
	"math"
	"sync"

	"github.com/hearth-sandbox/hearth/internal/host/cgroup"
)

const (
	// startPIDs is more than a start needs.
	startPIDs = 256
	// largestGraceMiB is half of the least that a large machine keeps outside the cap.
	largestGraceMiB = 256
)

// Cap is what all of a host's sandboxes may use together. It leaves the rest to the daemon, Postgres and the system.
type Cap struct {
	group  cgroup.Group
	mib    int
	pids   int
	kernel *kernelCap
}

// kernelCap is the cap as the kernel has it, which at times is higher.
type kernelCap struct {
	mu      sync.Mutex
	setMiB  int
	lentMiB int
	// overhangMiB is for sandboxes that were started under a higher cap. It shrinks as they do.
	overhangMiB int
	// graceMiB keeps the kernel, which kills whole machines, from acting before the daemon does.
	graceMiB int
}

// NewCap returns the cap for the sandboxes below group, which are meant to have hostMiB.
func NewCap(group cgroup.Group, hostMiB int) Cap {
	pids := cgroup.MachinePIDs()
	c := Cap{
		group: group, mib: capMiB(hostMiB, MachineMiB()), pids: pids - min(pids/8, 4096),
		kernel: &kernelCap{setMiB: math.MaxInt},
	}
	if used := group.UsedMiB(); used > c.mib-c.cacheMiB() {
		c.kernel.overhangMiB = used - c.admitsMiB()
	}
	return c
}

func capMiB(hostMiB, machineMiB int) int {
	kept := min(max(machineMiB/16, 512), 4096, machineMiB/2)
	return min(hostMiB, machineMiB-kept)
}

// cacheMiB is kept for the page cache. Guests run from mapped files.
// With no room for those they all stall, and the kernel, which can still drop a page, kills nothing.
func (c Cap) cacheMiB() int { return min(max(c.mib/32, 16), 1024) }

// reserveMiB is given to no start. Running sandboxes grow into it while the host makes room.
func (c Cap) reserveMiB() int { return min(c.mib/8, 2048) }

func (c Cap) admitsMiB() int { return c.mib - c.cacheMiB() - c.reserveMiB() }

// Apply has the kernel enforce the cap, on sandboxes that are running already too. The group must exist.
func (c Cap) Apply() error {
	pidsErr := c.group.LimitPIDs(c.pids)
	memoryErr := c.lend(0)
	return errors.Join(pidsErr, memoryErr)
}

// lend raises the kernel's cap by mib, which may be negative. It never lowers it below what is used, which would kill.
func (c Cap) lend(mib int) error {
	k := c.kernel
	k.mu.Lock()
	defer k.mu.Unlock()
	k.lentMiB += mib
	want := c.mib + k.overhangMiB + k.lentMiB + k.graceMiB
	if want < k.setMiB {
		want = min(max(want, c.group.UsedMiB()+c.cacheMiB()), k.setMiB)
	}
	if want == k.setMiB {
		return nil
	}
	if err := c.group.LimitMemory(want, c.cacheMiB()/2); err != nil {
		return err
	}
	k.setMiB = want
	return nil
}

// spareMiB is what sandboxes that use so much may still take.
func (c Cap) spareMiB(usedMiB int) int {
	k := c.kernel
	k.mu.Lock()
	defer k.mu.Unlock()
	k.overhangMiB = min(k.overhangMiB, max(usedMiB-c.admitsMiB(), 0))
	return c.mib + k.overhangMiB - c.cacheMiB() - usedMiB
}

func (c Cap) hasPIDs() bool { return c.group.PIDCount()+startPIDs <= c.pids }

// Respect has the ledger admit only what fits under the cap. It must be called before the ledger is used.
func (l *Ledger) Respect(c Cap) { l.cap = &c }

// Loosen raises the kernel's cap a little, for as long as the pressure is critical.
func (l *Ledger) Loosen() error { return l.setGrace(true) }

// Tighten brings the kernel's cap down as far as the sandboxes have shrunk.
func (l *Ledger) Tighten() error { return l.setGrace(l.Pressure().IsCritical()) }

func (l *Ledger) setGrace(on bool) error {
	if l.cap == nil {
		return nil
	}
	mib := 0
	if on {
		mib = min(l.cap.reserveMiB(), largestGraceMiB)
	}
	k := l.cap.kernel
	k.mu.Lock()
	k.graceMiB = mib
	k.mu.Unlock()
	return l.cap.lend(0)
}

func (l *Ledger) raiseCap(mib int) error {
	if l.cap == nil {
		return nil
	}
	return l.cap.lend(mib)
}
