package memory

import (
	"errors"

	"github.com/hearth-sandbox/hearth/internal/host/cgroup"
)

// startPIDs is more than a start needs.
const startPIDs = 256

// Cap is what all of a host's sandboxes may use together. It leaves the rest to the daemon, Postgres and the system.
type Cap struct {
	group cgroup.Group
	mib   int
	pids  int
}

// NewCap returns the cap for the sandboxes below group, which are meant to have hostMiB.
func NewCap(group cgroup.Group, hostMiB int) Cap {
	pids := cgroup.MachinePIDs()
	return Cap{group: group, mib: capMiB(hostMiB, MachineMiB()), pids: pids - min(pids/8, 4096)}
}

func capMiB(hostMiB, machineMiB int) int {
	kept := min(max(machineMiB/16, 512), 4096, machineMiB/2)
	return min(hostMiB, machineMiB-kept)
}

// Apply has the kernel enforce the cap, on sandboxes that are running already too. The group must exist.
func (c Cap) Apply() error {
	pidsErr := c.group.LimitPIDs(c.pids)
	memoryErr := c.group.LimitMemory(c.mib)
	return errors.Join(pidsErr, memoryErr)
}

// spareMiB is the memory that is left under the cap, beside a share for the page cache. Guests run from mapped
// files. With no room for those they all stall, and the kernel, which can still drop a page, kills nothing.
func (c Cap) spareMiB() int {
	cacheMiB := min(max(c.mib/32, 16), 1024)
	return c.mib - cacheMiB - c.group.UsedMiB()
}

// roomMiB is spareMiB, or zero if a start would find no process ids.
func (c Cap) roomMiB() int {
	if c.group.PIDCount()+startPIDs > c.pids {
		return 0
	}
	return c.spareMiB()
}

// Respect has the ledger admit only what fits under the cap. It must be called before the ledger is used.
func (l *Ledger) Respect(c Cap) {
	machineMiB := l.availableMiB
	// The headroom is for what runs outside the cap, so all the room under it may be given out.
	l.availableMiB = func() int { return min(machineMiB(), c.roomMiB()+headroomMiB) }
	l.overCap = func() bool { return c.spareMiB() < 0 }
}

// IsOverCap reports whether a sandbox must end so that the others can go on.
func (l *Ledger) IsOverCap() bool { return l.overCap() }
