// Package vmm is the seam between Hearth and whatever gives a sandbox its own
// kernel. Everything above it is the same code on both runtimes.
package vmm

import (
	"context"
	"net"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/internal/guest/wire"
	"github.com/hearth-sandbox/hearth/internal/host/cgroup"
	"github.com/hearth-sandbox/hearth/internal/platform"
	"github.com/hearth-sandbox/hearth/internal/volume"
	"github.com/hearth-sandbox/hearth/netns"
	"github.com/hearth-sandbox/hearth/snapshot"
)

// Config is everything that one machine is made of. The caller owns all of it,
// and ends a machine by destroying its Group.
type Config struct {
	apitype.Shape
	Dir   string // private, and on the same file system as the artifacts
	Kit   string // the runtime's files, as Runtime.Kit laid them out
	Root  Root   // only set for a Boot or a Restore
	Slot  *netns.Slot
	Group cgroup.Group
	// DiskFile is where the machine's disk belongs. It may be on another file system than Dir.
	// If a snapshot has a file with the DiskName, the caller has put that there, unless it gives a LoadingDisk.
	DiskFile string
	// SavedDisk, if set for a Boot, is a folder with the rest of a snapshot's disk, no larger than the Shape's.
	SavedDisk string
	// LoadingDisk, if set, is a snapshot's disk as a file that loads as it is read.
	LoadingDisk string
	// MemoryFile, if set, is the memory of a snapshot whose folder lacks it. Only a runtime that maps memory gets one.
	MemoryFile string
	// Prestarted, if set, came from Prestart with the same Kit, Slot, Group and VCPUs. Dir may have been renamed.
	Prestarted Prestarted
}

// HoldFile exists while an attached volume must take no changes from the machine.
func (c Config) HoldFile() string { return c.Dir + "/hold-volumes" }

// JournalFile is in a machine's Dir, and has its last requests to volumes. A snapshot takes it along.
const JournalFile = "volume-journal"

// Runtime starts machines.
type Runtime interface {
	Name() string
	Link() netns.Link
	// Programs maps the name of each file of a kit that is not among GuestFiles to where it is installed.
	Programs() (map[string]string, error)
	// Kit copies into dir every program that a machine depends on. A snapshot restores only under its own kit.
	Kit(ctx context.Context, dir string) error
	// Limits is the guest's shape plus the runtime's own needs.
	Limits(apitype.Shape) cgroup.Limits
	// Platform is this host, as far as the runtime's snapshots depend on it.
	Platform() platform.Platform
	// PagedFiles names the large files of a snapshot, with the one that holds the memory first.
	PagedFiles() []string
	// DiskName is the file of a snapshot that is a copy of the DiskFile.
	DiskName() string
	// LoadsOwnDisk reports whether a machine fills its DiskFile from a LoadingDisk.
	// If not, that one is writable, and the host fills the DiskFile behind it.
	LoadsOwnDisk() bool
	// MemoryFiles names the files of a snapshot that a boot from its disk does without.
	MemoryFiles() []string
	// FlushOps are the calls that make a running guest's disk fit for a boot, and keep it so until the guest is thawed.
	FlushOps() []wire.Op
	// KeepsConnections reports whether those that Dial has made outlast a Capture.
	KeepsConnections() bool
	// CheckRates refuses limits that the runtime cannot enforce.
	CheckRates(apitype.Rates) error
	// Prestart does the part of a start that needs only the Kit, Dir, Slot, Group and VCPUs.
	// It returns errors.ErrUnsupported if the kit cannot.
	Prestart(ctx context.Context, cfg Config) (Prestarted, error)
	Boot(ctx context.Context, cfg Config) (Machine, error)
	Restore(ctx context.Context, cfg Config, snapshot string) (Machine, error)
	// RestoreVolume prepares one of the volumes that a snapshot has mounted, before its Restore.
	RestoreVolume(ctx context.Context, cfg Config, index int, folder volume.Folder) error
	// Adopt takes over a machine that an earlier daemon started.
	Adopt(cfg Config) (Machine, error)
	// Release frees what the runtime keeps outside cfg.Dir, once the machine's processes are gone.
	Release(cfg Config) error
}

// Prestarted is a runtime's process that has no guest yet.
type Prestarted interface {
	// Done is closed if it has died.
	Done() <-chan struct{}
	Close()
}

// PagedFile is a large file of a snapshot.
type PagedFile struct {
	Name, Path string
	// Live marks the disk, which the machine goes on using. It is not in the snapshot's folder.
	Live bool
	// OnlyChanges marks a file whose holes are pages that have not changed.
	OnlyChanges bool
}

// Machine is a started guest.
type Machine interface {
	// Dial connects to one of the ports that guestnet names.
	Dial(ctx context.Context, port int) (net.Conn, error)
	// Pause and Resume do nothing to a machine that is already in that state.
	Pause(ctx context.Context) error
	Resume(ctx context.Context) error
	// Capture writes the machine's state into dir, and describes the PagedFiles. If there is a Live one, the machine
	// stays paused. onlyChanges lets it leave out the memory that is as at the last Capture, Restore or Boot.
	Capture(ctx context.Context, dir string, onlyChanges bool) ([]PagedFile, error)
	// CaptureDisk is Capture for the disk alone. It leaves the tracking of changes to memory as it is.
	CaptureDisk(ctx context.Context, dir string) ([]PagedFile, error)
	// AttachVolume returns where the guest finds a new volume, or nothing if the guest is to mount it by itself.
	AttachVolume(ctx context.Context, index int, folder volume.Folder) (string, error)
	// ServeVolumes answers the guest's requests to the volumes that it mounts by itself.
	// It returns once ctx has ended and no request is in progress, or at once if there are no such volumes.
	ServeVolumes(ctx context.Context, folders []volume.Folder)
	// UseDiskFile tells a machine that the host has filled its DiskFile.
	UseDiskFile(ctx context.Context) error
	// LimitDisk replaces the limits on the disk's rates. Zero is no limit.
	LimitDisk(ctx context.Context, rates apitype.Rates) error
	// WorkingSet is empty if the runtime reads a snapshot whole.
	WorkingSet() snapshot.WorkingSet
	// Done is closed when the machine has died.
	Done() <-chan struct{}
	// Close lets go of the machine and leaves it running.
	Close()
}
