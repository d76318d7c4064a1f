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

	"github.com/hearth-sandbox/hearth/internal/host/paged"
	"github.com/hearth-sandbox/hearth/snapshot"
)

// A saved file is a snapshot's disk, or a microVM's memory, kept whole where it can be cloned.
// It is named SNAPSHOT@IDENTITY@FILE, and can be made again from the snapshot.

// savedFileIdle is how long one is kept after its last use.
const savedFileIdle = time.Hour

func (l *Launcher) savedPath(a *snapshot.Artifact, file string) string {
	return filepath.Join(l.Disks.Saved(), a.Name+"@"+paged.Identity(a)+"@"+file)
}

// linkSavedFile makes the saved file if there is none.
func (l *Launcher) linkSavedFile(ctx context.Context, from *paged.Files, file, link string) error {
	saved := l.savedPath(from.Snapshot, file)
	unlock, err := l.savedFiles.Lock(ctx, saved)
	if err != nil {
		return err
	}
	defer unlock()
	if err := os.Link(saved, link); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	draft := link + ".part"
	defer os.Remove(draft)
	if err := from.Write(ctx, file, draft); err != nil {
		return err
	}
	_ = os.Link(draft, saved) // or the next start makes its own
	return os.Rename(draft, link)
}

// CollectSavedFiles removes those whose snapshots have gone, and those that no machine has had as its base lately.
// If the disk is tight it does not wait for that.
func (l *Launcher) CollectSavedFiles(isTight bool) {
	entries, _ := os.ReadDir(l.Disks.Saved())
	for _, entry := range entries {
		path := filepath.Join(l.Disks.Saved(), entry.Name())
		var stat syscall.Stat_t
		if syscall.Stat(path, &stat) != nil {
			continue
		}
		name, rest, _ := strings.Cut(entry.Name(), "@")
		identity, file, _ := strings.Cut(rest, "@")
		_, err := os.Stat(l.Artifacts.Path(snapshot.Snapshot, name))
		isGone := errors.Is(err, fs.ErrNotExist)
		if isGone && stat.Nlink > 1 {
			l.removeBases(file, identity)
		}
		unlinkedFor := time.Since(time.Unix(stat.Ctim.Unix())) // each link and unlink sets that time
		if isGone || stat.Nlink == 1 && (isTight || unlinkedFor > savedFileIdle) {
			_ = os.Remove(path) // a start that wants it now makes it again
		}
	}
}

// removeBases frees the blocks that only a deleted snapshot had.
func (l *Launcher) removeBases(file, identity string) {
	machines, _ := os.ReadDir(l.Disks.Machines())
	for _, machine := range machines {
		_ = os.Remove(basePath(l.diskFolder(machine.Name()), file, identity))
	}
}

// resetSavedFiles removes what an earlier daemon left, unless a machine that it has left running has it as its base.
// A loss of power may have damaged the others.
func (l *Launcher) resetSavedFiles() error {
	for _, name := range l.disksWithoutFolder() {
		if err := os.RemoveAll(l.diskFolder(name)); err != nil {
			return err
		}
	}
	l.CollectSavedFiles(true)
	return os.MkdirAll(l.Disks.Saved(), 0o700)
}

// disksWithoutFolder names the machines whose own folders a loss of power has undone.
func (l *Launcher) disksWithoutFolder() (names []string) {
	machines, _ := os.ReadDir(l.Disks.Machines())
	for _, machine := range machines {
		if _, err := os.Stat(l.folder(machine.Name())); errors.Is(err, fs.ErrNotExist) {
			names = append(names, machine.Name())
		}
	}
	return names
}
