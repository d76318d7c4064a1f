package instance

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/hearth-sandbox/hearth/internal/host/paged"
	"github.com/hearth-sandbox/hearth/internal/lib/sparse"
	"github.com/hearth-sandbox/hearth/snapshot"
)

// A machine's disk is a clone of a saved disk, which is a snapshot's disk as one file. The machine keeps a link to
// that file as its base. Its next snapshot is another clone, and stores the blocks that it does not share with the base.
const (
	liveFile     = "disk"
	capturedFile = "captured"
	// basePrefix is followed by the Identity of the snapshot.
	basePrefix = "base-"
	// savedDiskIdle is how long a saved disk is kept after its last use. Making it again means copying it.
	savedDiskIdle = time.Hour
)

func (l *Launcher) diskFolder(name string) string { return filepath.Join(l.Disks.Machines(), name) }

func (l *Launcher) savedDisk(a *snapshot.Artifact) string {
	return filepath.Join(l.Disks.Saved(), a.Name+"@"+paged.Identity(a))
}

func besideDisk(diskFile, name string) string { return filepath.Join(filepath.Dir(diskFile), name) }

// cloneDisk gives a machine that is starting the disk of a snapshot.
func (l *Launcher) cloneDisk(ctx context.Context, from *source, diskFile string) error {
	name := l.Runtime.DiskName()
	if !l.Disks.CanClone {
		if err := from.files.Write(ctx, name, diskFile); err != nil {
			return err
		}
		return os.Chmod(diskFile, 0o600)
	}
	if err := from.files.CheckPacks(name); err != nil { // the next snapshot would require those packs
		return err
	}
	base := besideDisk(diskFile, basePrefix+paged.Identity(from.snapshot))
	if err := l.linkSavedDisk(ctx, from, base); err != nil {
		return err
	}
	return sparse.Clone(base, diskFile, 0o600)
}

// linkSavedDisk makes the saved disk if there is none.
func (l *Launcher) linkSavedDisk(ctx context.Context, from *source, link string) error {
	saved := l.savedDisk(from.snapshot)
	unlock, err := l.savedDisks.Lock(ctx, saved)
	if err != nil {
		return err
	}
	defer unlock()
	if err := os.Link(saved, link); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := from.files.Write(ctx, l.Runtime.DiskName(), link); err != nil {
		return err
	}
	_ = os.Link(link, saved) // or the next start makes its own
	return nil
}

// writeBackDisk comes before a freeze, since a clone waits for the pages that are only in the cache.
func (in *Instance) writeBackDisk() {
	if !in.launcher.Disks.CanClone {
		return
	}
	disk, err := os.Open(in.cfg.DiskFile)
	if err != nil {
		return // an earlier release has started the machine
	}
	defer disk.Close()
	_ = unix.SyncFileRange(int(disk.Fd()), 0, 0, unix.SYNC_FILE_RANGE_WRITE_AND_WAIT) // the clone meets any error
}

// captureDisk returns a clone or a copy of a frozen machine's disk.
func (in *Instance) captureDisk(live string) (string, error) {
	captured := besideDisk(in.cfg.DiskFile, capturedFile)
	if err := os.MkdirAll(filepath.Dir(captured), 0o700); err != nil { // an earlier release made none
		return "", err
	}
	if err := os.RemoveAll(captured); err != nil {
		return "", err
	}
	return captured, sparse.Clone(live, captured, 0o444)
}

// diskChanges says where a captured disk may differ from that of the snapshot with an Identity. It reports false
// if that is not known.
func (in *Instance) diskChanges(captured, since string) ([]sparse.Span, bool) {
	if since == "" || !in.launcher.Disks.CanClone {
		return nil, false
	}
	changes, err := sparse.Changes(besideDisk(captured, basePrefix+since), captured)
	return changes, err == nil
}

// rebase makes a captured disk the machine's base, and a snapshot's saved disk. If it fails, later steps only cost more.
func (in *Instance) rebase(captured string, published *snapshot.Artifact) {
	if !in.launcher.Disks.CanClone {
		return
	}
	entries, _ := os.ReadDir(filepath.Dir(captured))
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), basePrefix) {
			_ = os.Remove(besideDisk(captured, entry.Name()))
		}
	}
	_ = os.Link(captured, in.launcher.savedDisk(published))
	_ = os.Rename(captured, besideDisk(captured, basePrefix+paged.Identity(published)))
}

// CollectSavedDisks removes those whose snapshots have gone, and those that no machine has had as its base lately.
// If the disk is tight it does not wait for that.
func (l *Launcher) CollectSavedDisks(isTight bool) {
	entries, _ := os.ReadDir(l.Disks.Saved())
	for _, entry := range entries {
		path := filepath.Join(l.Disks.Saved(), entry.Name())
		var stat syscall.Stat_t
		if syscall.Stat(path, &stat) != nil {
			continue
		}
		name, identity, _ := strings.Cut(entry.Name(), "@")
		_, err := os.Stat(l.Artifacts.Path(snapshot.Snapshot, name))
		isGone := errors.Is(err, fs.ErrNotExist)
		if isGone && stat.Nlink > 1 {
			l.removeBases(identity)
		}
		unlinkedFor := time.Since(time.Unix(stat.Ctim.Unix())) // each link and unlink sets that time
		if isGone || stat.Nlink == 1 && (isTight || unlinkedFor > savedDiskIdle) {
			_ = os.Remove(path) // a start that wants it now makes it again
		}
	}
}

// removeBases frees the blocks that only a deleted snapshot had.
func (l *Launcher) removeBases(identity string) {
	machines, _ := os.ReadDir(l.Disks.Machines())
	for _, machine := range machines {
		_ = os.Remove(filepath.Join(l.diskFolder(machine.Name()), basePrefix+identity))
	}
}

// resetSavedDisks removes what an earlier daemon left, which a loss of power may have damaged.
func (l *Launcher) resetSavedDisks() error {
	if err := os.RemoveAll(l.Disks.Saved()); err != nil {
		return err
	}
	return os.MkdirAll(l.Disks.Saved(), 0o700)
}
