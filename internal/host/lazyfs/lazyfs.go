// Package lazyfs shows a runtime files whose bytes the host may not have yet, through FUSE.
//
// The FUSE server is a process of its own, since a mount ends with its server. It only reads local files, and asks
// the daemon to load what they lack. While the daemon or the object store is away, such a read waits.
package lazyfs

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/hearth-sandbox/hearth/internal/host/cgroup"
	"github.com/hearth-sandbox/hearth/snapshot"
)

// Command is the argument with which this program runs Serve.
const Command = "serve-loading-files"

// What an FS has in its Dir.
const (
	mountDir   = "files"
	layoutsDir = "layouts"
	socketFile = "daemon.sock"
)

// layoutLife is far longer than a start takes to open its files.
const layoutLife = time.Hour

// Layout says what a file is made of. A server may be of an earlier release, so fields are only ever added.
type Layout struct {
	Size    int64    `json:"size"`
	Sources []Source `json:"sources"`
	// Extents are in order. What they leave out is zeros.
	Extents []Extent `json:"extents"`
	// Copy, if set, makes the file writable. It is an empty file that takes the writes, and that the server fills
	// with the rest. The server then removes its Marker.
	Copy string `json:"copy,omitempty"`
	// Nonce keeps such a file apart from an earlier one.
	Nonce string `json:"nonce,omitempty"`
}

// Marker exists while a Copy lacks some of its file.
func Marker(copyPath string) string { return copyPath + ".loading" }

// Source is an artifact's large file.
type Source struct {
	Ref  snapshot.Ref `json:"ref"`
	Path string       `json:"path"`
}

// Extent is a range of a file that is also a range of a Source.
type Extent struct {
	Offset int64 `json:"offset"`
	Length int64 `json:"length"`
	Source int   `json:"source"`
	At     int64 `json:"at"`
}

// ErrNoFUSE means that the host must load whole files.
var ErrNoFUSE = errors.New("files cannot be loaded on demand here")

// FS is the daemon's side.
type FS struct {
	// Dir is gone after a reboot, and has a short path.
	Dir string
	// Group holds the server. It is outside the daemon's, and outside the sandboxes' common limits.
	Group     cgroup.Group
	Artifacts *snapshot.Store
	Log       *slog.Logger

	mu      sync.Mutex
	sweptAt time.Time
}

// Whole is the Layout of an artifact's large file.
func Whole(ctx context.Context, artifacts *snapshot.Store, ref snapshot.Ref) (Layout, error) {
	file, err := artifacts.OpenFile(ctx, ref)
	if err != nil {
		return Layout{}, err
	}
	defer file.Close()
	source := Source{Ref: ref, Path: artifacts.LargeFile(ref)}
	return Layout{Size: file.Size, Sources: []Source{source}, Extents: []Extent{{Length: file.Size}}}, nil
}

// Path returns a file with that layout. All who ask for the same one get the same file, and so share its pages.
// It takes a nil FS.
func (f *FS) Path(ctx context.Context, layout Layout) (string, error) {
	if f == nil {
		return "", ErrNoFUSE
	}
	text, err := json.Marshal(layout)
	if err != nil {
		return "", err
	}
	name := fmt.Sprintf("%x", sha256.Sum256(text))
	f.mu.Lock()
	defer f.mu.Unlock()
	if err := f.ensureServerLocked(ctx); err != nil {
		f.Log.Warn("loading whole files before a start", "cause", err)
		return "", ErrNoFUSE
	}
	f.sweepLocked()
	draft := filepath.Join(f.Dir, layoutsDir, "draft")
	if err := os.WriteFile(draft, text, 0o600); err != nil {
		return "", err
	}
	if err := os.Rename(draft, filepath.Join(f.Dir, layoutsDir, name)); err != nil {
		return "", err
	}
	return filepath.Join(f.Dir, mountDir, name), nil
}

func (f *FS) sweepLocked() {
	if time.Since(f.sweptAt) < layoutLife {
		return
	}
	f.sweptAt = time.Now()
	entries, _ := os.ReadDir(filepath.Join(f.Dir, layoutsDir))
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil && time.Since(info.ModTime()) > layoutLife {
			_ = os.Remove(filepath.Join(f.Dir, layoutsDir, entry.Name()))
		}
	}
}

func (f *FS) ensureServerLocked(ctx context.Context) error {
	var stat unix.Statfs_t
	if unix.Statfs(filepath.Join(f.Dir, mountDir), &stat) == nil && stat.Type == unix.FUSE_SUPER_MAGIC {
		return nil
	}
	f.unmount() // a server that has died leaves its mount
	for _, name := range []string{mountDir, layoutsDir} {
		if err := os.MkdirAll(filepath.Join(f.Dir, name), 0o700); err != nil {
			return err
		}
	}
	if err := f.Group.CreateUnlimited(); err != nil {
		return err
	}
	cmd := exec.Command("/proc/self/exe", Command, f.Dir)
	cmd.Args[0] = "hearth"
	cmd.Dir = "/"
	cmd.Env = []string{}
	said, err := f.Group.StartServer(ctx, cmd)
	if err != nil {
		return err
	}
	if said != mountedWord {
		return fmt.Errorf("the FUSE server did not start: %.500s", said)
	}
	return nil
}

func (f *FS) unmount() { _ = unix.Unmount(filepath.Join(f.Dir, mountDir), unix.MNT_DETACH) } // there may be none

// Remove ends the server, which no machine may be using.
func (f *FS) Remove() error {
	f.unmount()
	if err := f.Group.Destroy(); err != nil {
		return err
	}
	return os.RemoveAll(f.Dir)
}
