package node

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/hearth-sandbox/hearth/internal/lib/durable"
	"github.com/hearth-sandbox/hearth/internal/node/backup"
	"github.com/hearth-sandbox/hearth/store"
)

// restoringDir is where a restore works. While it is there, the data folder is not whole.
const restoringDir = "restoring"

// Restored counts the sandboxes that were running at the backup.
type Restored struct{ Suspended, Lost int }

// Restore fills an empty data folder from a backup. If it fails, it leaves the folder empty.
func Restore(ctx context.Context, dataDir string, from io.Reader, log *slog.Logger) (Restored, error) {
	dataDir, err := makeDataDir(dataDir)
	if err != nil {
		return Restored{}, err
	}
	if err := requireEmpty(dataDir); err != nil {
		return Restored{}, err
	}
	lock, err := durable.TryLock(filepath.Join(dataDir, lockFile))
	if err != nil {
		return Restored{}, fmt.Errorf("cannot use %s: %w", dataDir, err)
	}
	defer lock.Close()
	work := filepath.Join(dataDir, restoringDir)
	if err := os.Mkdir(work, 0o700); err != nil {
		return Restored{}, err
	}
	restored, err := load(ctx, work, dataDir, from, log)
	if err != nil {
		return Restored{}, errors.Join(err, os.RemoveAll(work))
	}
	return restored, moveUp(work)
}

func requireEmpty(dir string) error {
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		if !slices.Contains([]string{"lost+found", lockFile}, entry.Name()) {
			return fmt.Errorf("the data folder %s is not empty: it has %s", dir, entry.Name())
		}
	}
	return err
}

// load makes a data folder in work, which is to become dataDir.
func load(ctx context.Context, work, dataDir string, from io.Reader, log *slog.Logger) (r Restored, err error) {
	if err := backup.Extract(ctx, from, work); err != nil {
		return r, err
	}
	n := &Node{opts: Options{DataDir: work}, log: log}
	defer func() { err = errors.Join(err, n.Stop()) }()
	n.info, err = ReadInfo(work)
	if err != nil {
		return r, fmt.Errorf("the file is not a backup of a node: %w", err)
	}
	if err := n.loadDatabase(ctx); err != nil {
		return r, err
	}
	r.Suspended, r.Lost, err = n.store.SuspendFromBackup(ctx)
	if err != nil {
		return r, err
	}
	// All that the options had elsewhere is now in the folder.
	n.info.PID = 0
	n.info.Options.DataDir = dataDir
	n.info.Options.MasterKeyFile = ""
	n.info.Options.VolumeDir = ""
	return r, n.saveInfo()
}

func (n *Node) loadDatabase(ctx context.Context) error {
	if err := n.makeRunDir(); err != nil {
		return err
	}
	server := n.privatePostgres()
	n.onStop(server.Stop)
	if err := server.Start(ctx); err != nil {
		return err
	}
	if err := server.Load(ctx, n.path(dumpFile)); err != nil {
		return err
	}
	if err := os.Remove(n.path(dumpFile)); err != nil {
		return err
	}
	return n.connectTo(ctx, store.Config{URL: server.URL()})
}

// moveUp makes what work has durable, and moves it to work's parent.
func moveUp(work string) error {
	dir, err := os.Open(work)
	if err != nil {
		return err
	}
	defer dir.Close()
	if err := unix.Syncfs(int(dir.Fd())); err != nil {
		return err
	}
	names, err := dir.Readdirnames(0)
	if err != nil {
		return err
	}
	for _, name := range names {
		if err := durable.Rename(filepath.Join(work, name), filepath.Join(work, "..", name)); err != nil {
			return err
		}
	}
	return os.Remove(work)
}
