package paged

import (
	"context"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"github.com/hearth-sandbox/hearth/internal/lib/keylock"
	"github.com/hearth-sandbox/hearth/snapshot"
)

const (
	// earlierDir is where an earlier release kept them.
	earlierDir snapshot.Kind = "expanded"
	// expandedIdle is how long whole files wait for another restore.
	expandedIdle = 10 * time.Second
)

// Expansions are snapshots' files made whole again, as a runtime reads them. All who restore one snapshot get the
// same files, and so share their pages. Reset makes it ready.
type Expansions struct {
	dir       string
	expanding keylock.Locks
}

// Expand returns a folder with a snapshot's files, which stays until release is called. It may lack those in omit.
func (x *Expansions) Expand(ctx context.Context, files *Files, omit ...string) (dir string, release func(), _ error) {
	a := files.Snapshot
	if !isPaged(a) {
		return a.Dir, func() {}, nil
	}
	id := Identity(a)
	unpin := files.artifacts.Pin(id)
	dir = filepath.Join(x.dir, id)
	if err := x.fill(ctx, files, dir, omit); err != nil {
		unpin()
		return "", nil, err
	}
	return dir, unpin, nil
}

func (x *Expansions) fill(ctx context.Context, files *Files, dir string, omit []string) error {
	unlock, err := x.expanding.Lock(ctx, dir)
	if err != nil {
		return err
	}
	defer unlock()
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	names := slices.Collect(maps.Keys(files.Snapshot.Files))
	for name := range files.pages.Files {
		if !slices.Contains(omit, name) {
			names = append(names, name)
		}
	}
	for _, name := range names {
		write := func(to string) error { return files.Write(ctx, name, to) }
		if err := writeIfAbsent(filepath.Join(dir, name), write); err != nil {
			return err
		}
	}
	return nil
}

func writeIfAbsent(path string, write func(to string) error) error {
	if _, err := os.Stat(path); err == nil {
		return nil
	}
	draft := path + ".part"
	defer os.Remove(draft)
	if err := write(draft); err != nil {
		return err
	}
	return os.Rename(draft, path)
}

// Offer takes a whole file from which a snapshot has just been made, which spares a restore that follows soon.
func (x *Expansions) Offer(artifacts *snapshot.Store, a *snapshot.Artifact, name, path string) {
	id := Identity(a)
	defer artifacts.Pin(id)()
	dir := filepath.Join(x.dir, id)
	if os.MkdirAll(dir, 0o700) == nil && os.Chmod(path, 0o444) == nil {
		_ = os.Rename(path, filepath.Join(dir, name))
	}
}

// Collect removes the files that no restore has asked for lately. It keeps
// those that a machine has a link to, for the next clone to share.
func (x *Expansions) Collect(ctx context.Context, artifacts *snapshot.Store) error {
	entries, _ := os.ReadDir(x.dir)
	for _, e := range entries {
		if artifacts.Pinned(e.Name()) {
			continue
		}
		dir := filepath.Join(x.dir, e.Name())
		unlock, err := x.expanding.Lock(ctx, dir)
		if err != nil {
			return err
		}
		if !artifacts.Pinned(e.Name()) && artifacts.IdleFor(e.Name()) > expandedIdle {
			removeUnlinked(dir)
		}
		unlock()
	}
	return nil
}

func removeUnlinked(dir string) {
	files, _ := os.ReadDir(dir)
	for _, file := range files {
		if info, err := file.Info(); err == nil && info.Sys().(*syscall.Stat_t).Nlink == 1 {
			_ = os.Remove(filepath.Join(dir, file.Name()))
		}
	}
	_ = os.Remove(dir) // it stays unless it is empty
}

// Reset starts with an empty folder, since nothing in it is synced. It must come before any other call.
func (x *Expansions) Reset(artifacts *snapshot.Store, dir string) error {
	x.dir = dir
	return errors.Join(os.RemoveAll(dir), os.RemoveAll(artifacts.Path(earlierDir, ".")))
}
