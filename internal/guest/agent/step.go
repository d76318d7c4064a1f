package agent

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/hearth-sandbox/hearth/internal/guest/wire"
	"github.com/hearth-sandbox/hearth/internal/lib/loop"
)

// filesDir is the memory that the content of file mounts is in.
const filesDir = "/dev/.hearth-files"

// step runs a build's command, as a container of its own would.
func (a *agent) step(ctx context.Context, conn *wire.Conn, req *wire.Request) (any, error) {
	var m stepMounts
	if err := m.mountAll(req.Mounts); err != nil {
		return nil, errors.Join(err, m.undo())
	}
	result, runErr := a.commands.exec(ctx, conn, req)
	killErr := a.commands.groups.killLingering(ctx)
	undoErr := m.undo()
	return result, errors.Join(runErr, killErr, undoErr)
}

// killLingering ends what commands have left running, and waits until it has gone.
func (c *cgroups) killLingering(ctx context.Context) error {
	entries, err := os.ReadDir(workRoot)
	if err != nil {
		return err
	}
	for _, e := range entries {
		group := filepath.Join(workRoot, e.Name())
		for e.IsDir() && strings.Contains(readOrEmpty(group+"/cgroup.events"), "populated 1") {
			_ = writeFile(group+"/cgroup.kill", []byte("1"), 0)
			loop.Sleep(ctx, 5*time.Millisecond)
			if ctx.Err() != nil {
				return ctx.Err()
			}
		}
	}
	return nil
}

// stepMounts remembers what it has done, so that none of it is in the step's layer.
type stepMounts struct {
	undos []func() error
	files int
}

func (m *stepMounts) undo() error {
	var errs []error
	for _, undo := range slices.Backward(m.undos) {
		errs = append(errs, undo())
	}
	return errors.Join(errs...)
}

func (m *stepMounts) mountAll(mounts []wire.Mount) error {
	// A folder comes before what is in it, and stays writable until that has its mount point.
	slices.SortStableFunc(mounts, func(a, b wire.Mount) int { return strings.Compare(a.Target, b.Target) })
	for _, mount := range mounts {
		if err := m.mount(mount); err != nil {
			return fmt.Errorf("mount %s: %w", mount.Target, err)
		}
	}
	for _, mount := range mounts {
		if !mount.ReadOnly && mount.Kind != wire.MountFile {
			continue
		}
		if err := unix.Mount("", mount.Target, "", unix.MS_REMOUNT|unix.MS_BIND|unix.MS_RDONLY, ""); err != nil {
			return fmt.Errorf("make %s read-only: %w", mount.Target, err)
		}
	}
	return nil
}

func (m *stepMounts) mount(mount wire.Mount) error {
	switch mount.Kind {
	case wire.MountTmpfs:
		return m.mountTmpfs(mount.Target, mount.Size)
	case wire.MountBind:
		return m.bind(mount.Source, mount.Target)
	case wire.MountFile:
		source, err := m.writeFile(mount)
		if err != nil {
			return err
		}
		return m.bind(source, mount.Target)
	}
	return fmt.Errorf("%q is not a kind of mount", mount.Kind)
}

func (m *stepMounts) mountTmpfs(target string, size int64) error {
	options := "mode=1777"
	if size > 0 {
		options += fmt.Sprint(",size=", size)
	}
	if err := m.makeMountPoint(target, true); err != nil {
		return err
	}
	return m.attach("tmpfs", target, "tmpfs", unix.MS_NOSUID, options)
}

func (m *stepMounts) bind(source, target string) error {
	info, err := os.Stat(source)
	if err != nil {
		return err
	}
	if err := m.makeMountPoint(target, info.IsDir()); err != nil {
		return err
	}
	return m.attach(source, target, "", unix.MS_BIND, "")
}

func (m *stepMounts) attach(source, target, fstype string, flags uintptr, options string) error {
	if err := unix.Mount(source, target, fstype, flags, options); err != nil {
		return err
	}
	m.undos = append(m.undos, func() error {
		// Failing is right if the step has moved the mount, since its files would get into the layer.
		return os.NewSyscallError("unmount "+target, unix.Unmount(target, unix.MNT_DETACH))
	})
	return nil
}

// writeFile puts a file mount's content in memory, and returns its path.
func (m *stepMounts) writeFile(mount wire.Mount) (string, error) {
	if m.files == 0 {
		if err := m.mountTmpfs(filesDir, 0); err != nil {
			return "", err
		}
		if err := os.Chmod(filesDir, 0o700); err != nil {
			return "", err
		}
	}
	m.files++
	name := fmt.Sprint(filesDir, "/", m.files)
	if err := writeFile(name, mount.Content, 0o600); err != nil {
		return "", err
	}
	if err := os.Chown(name, mount.UID, mount.GID); err != nil {
		return "", err
	}
	return name, unix.Chmod(name, mount.Mode)
}

// makeMountPoint makes what is missing of a path. That is removed afterwards, unless the step has put files in it.
func (m *stepMounts) makeMountPoint(name string, isDir bool) error {
	if _, err := os.Stat(name); !os.IsNotExist(err) {
		return err
	}
	name, err := followLinks(name)
	if err != nil {
		return err
	}
	if err := m.makeMountPoint(filepath.Dir(name), true); err != nil {
		return err
	}
	if isDir {
		err = os.Mkdir(name, 0o755)
	} else {
		err = writeFile(name, nil, 0o644)
	}
	if err != nil {
		return err
	}
	m.undos = append(m.undos, func() error {
		_ = os.Remove(name)
		return nil
	})
	return nil
}
