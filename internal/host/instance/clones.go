package instance

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/hearth-sandbox/hearth/internal/host/paged"
	"github.com/hearth-sandbox/hearth/internal/lib/sparse"
	"github.com/hearth-sandbox/hearth/snapshot"
)

// A machine's disk is a clone of a saved file, to which the machine keeps a link as its base. Its next snapshot takes
// another clone, and stores the blocks that the two do not share. A microVM's memory has a base too, which it maps.
const (
	liveFile = "disk"
	// capturedPrefix starts the names of a save's own files and folders.
	capturedPrefix = "captured@"
	basePrefix     = "base@"
)

func (l *Launcher) diskFolder(name string) string { return filepath.Join(l.Disks.Machines(), name) }

// basePath takes the machine's diskFolder, and the Identity of a snapshot.
func basePath(dir, file, identity string) string {
	return filepath.Join(dir, basePrefix+file+"@"+identity)
}

// ensureBase returns the machine's link to a snapshot's saved file.
func (l *Launcher) ensureBase(ctx context.Context, dir string, from *paged.Files, file string) (string, error) {
	if err := from.CheckPacks(file); err != nil { // the next snapshot would require them
		return "", err
	}
	base := basePath(dir, file, paged.Identity(from.Snapshot))
	if _, err := os.Stat(base); !errors.Is(err, fs.ErrNotExist) {
		return base, err
	}
	return base, l.linkSavedFile(ctx, from, file, base)
}

// cloneDisk gives a machine that is starting the disk of a snapshot.
func (l *Launcher) cloneDisk(ctx context.Context, from *paged.Files, diskFile string) error {
	name := l.Runtime.DiskName()
	if !l.Disks.CanClone {
		if err := from.Write(ctx, name, diskFile); err != nil {
			return err
		}
		return os.Chmod(diskFile, 0o600)
	}
	base, err := l.ensureBase(ctx, filepath.Dir(diskFile), from, name)
	if err != nil {
		return err
	}
	return sparse.Clone(base, diskFile, 0o600)
}

func (in *Instance) diskFolder() string { return filepath.Dir(in.cfg.DiskFile) }

// writeBackDisk comes before a freeze, since a clone waits for the pages that are only in the cache.
func (in *Instance) writeBackDisk() error {
	if !in.launcher.Disks.CanClone {
		return nil
	}
	disk, err := os.Open(in.cfg.DiskFile)
	if errors.Is(err, fs.ErrNotExist) {
		return nil // an earlier release has started the machine
	}
	if err != nil {
		return err
	}
	defer disk.Close()
	err = unix.SyncFileRange(int(disk.Fd()), 0, 0, unix.SYNC_FILE_RANGE_WRITE_AND_WAIT)
	return os.NewSyscallError("write the disk back", err)
}

// adoptDisk removes what a save that was cut has left, and goes on with what the last daemon was waiting for.
func (in *Instance) adoptDisk() {
	_ = os.MkdirAll(in.diskFolder(), 0o700) // an earlier release made none, and a save reports its lack
	for _, dir := range []string{in.cfg.Dir, in.diskFolder()} {
		entries, _ := os.ReadDir(dir)
		for _, entry := range entries {
			if strings.HasPrefix(entry.Name(), capturedPrefix) {
				_ = os.RemoveAll(filepath.Join(dir, entry.Name())) // or it goes with the machine
			}
		}
	}
	if in.isFillingDisk() {
		go in.useDiskOnceFilled()
	}
}

func (in *Instance) capturedPath(file string) string {
	return filepath.Join(in.diskFolder(), capturedPrefix+file)
}

// captureClone makes a clone or a copy that is to be a file of the next snapshot.
func (in *Instance) captureClone(from, file string) error {
	if err := os.RemoveAll(in.capturedPath(file)); err != nil {
		return err
	}
	return sparse.Clone(from, in.capturedPath(file), 0o444)
}

// diskChanges says where the captured disk may differ from that of the snapshot with an Identity.
// It reports false if that is not known.
func (in *Instance) diskChanges(since string) ([]sparse.Span, bool) {
	if since == "" || !in.launcher.Disks.CanClone {
		return nil, false
	}
	name := in.launcher.Runtime.DiskName()
	changes, err := sparse.Changes(basePath(in.diskFolder(), name, since), in.capturedPath(name))
	return changes, err == nil
}

// captureOver makes a whole captured file out of a parent's and a file that has only the changes.
func (in *Instance) captureOver(ctx context.Context, parent *snapshot.Artifact, file, changes string) error {
	files, err := paged.OpenFiles(in.launcher.Artifacts, parent)
	if err != nil {
		return err
	}
	base, err := in.launcher.ensureBase(ctx, in.diskFolder(), files, file)
	if err != nil {
		return err
	}
	if err := in.captureClone(base, file); err != nil {
		return err
	}
	return sparse.Overlay(changes, in.capturedPath(file))
}

// rebase makes a captured file the machine's base and a snapshot's saved file. A failure only slows later steps.
func (in *Instance) rebase(published *snapshot.Artifact, file string) {
	if !in.launcher.Disks.CanClone {
		return
	}
	entries, _ := os.ReadDir(in.diskFolder())
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), basePrefix+file+"@") {
			_ = os.Remove(filepath.Join(in.diskFolder(), entry.Name()))
		}
	}
	_ = os.Link(in.capturedPath(file), in.launcher.savedPath(published, file))
	_ = os.Rename(in.capturedPath(file), basePath(in.diskFolder(), file, paged.Identity(published)))
}
