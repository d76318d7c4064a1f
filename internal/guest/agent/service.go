package agent

import (
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/hearth-sandbox/hearth/internal/guest/wire"
)

// setUpService gives the sandbox the names and the mounts of a Compose service.
func (a *agent) setUpService(service *wire.Service, mounts []wire.Mount) error {
	if err := unix.Sethostname([]byte(service.Hostname)); err != nil {
		return fmt.Errorf("set the hostname: %w", err)
	}
	if err := overwrite("/etc/hostname", service.Hostname+"\n"); err != nil {
		return err
	}
	if err := overwrite("/etc/hosts", loopbackHosts+strings.Join(service.Hosts, "\n")+"\n"); err != nil {
		return err
	}
	if len(mounts) == 0 {
		return nil
	}
	// The way through it would pass by the permissions of a mount's parents.
	if err := superuser.mkdirAll(wire.StagingDir); err != nil {
		return err
	}
	if err := os.Chmod(wire.StagingDir, 0o700); err != nil {
		return err
	}
	for _, volume := range service.Volumes {
		if err := fillVolume(volume); err != nil {
			return fmt.Errorf("make a volume of %s: %w", volume.From, err)
		}
	}
	return new(stepMounts).mountAll(mounts)
}

func fillVolume(v wire.Volume) error {
	if v.From == "" {
		return superuser.mkdirAll(v.Dir)
	}
	if err := superuser.mkdirAll(v.From); err != nil {
		return err
	}
	if !v.Shared {
		return new(stepMounts).bind(v.From, v.Dir)
	}
	if filled, err := os.ReadDir(v.Dir); err != nil || len(filled) > 0 {
		return err
	}
	from, err := followLinks(v.From)
	if err != nil {
		return err
	}
	return filepath.Walk(from, func(path string, info fs.FileInfo, err error) error {
		if err != nil {
			return err
		}
		return copyEntry(path, filepath.Join(v.Dir, strings.TrimPrefix(path, from)), info)
	})
}

// copyEntry keeps the owner and the mode. It leaves out what a volume cannot hold.
func copyEntry(from, to string, info fs.FileInfo) error {
	owner := info.Sys().(*syscall.Stat_t)
	var err error
	switch info.Mode().Type() {
	case fs.ModeDir:
		err = os.MkdirAll(to, 0o700)
	case fs.ModeSymlink:
		target, err := os.Readlink(from)
		if err != nil {
			return err
		}
		return os.Symlink(target, to)
	case 0:
		err = copyFile(from, to)
	default:
		return nil
	}
	if err != nil {
		return err
	}
	if err := os.Chown(to, int(owner.Uid), int(owner.Gid)); err != nil {
		return err
	}
	return os.Chmod(to, info.Mode()&(fs.ModePerm|fs.ModeSticky))
}

func copyFile(from, to string) error {
	source, err := os.Open(from)
	if err != nil {
		return err
	}
	defer source.Close()
	copied, err := os.Create(to)
	if err != nil {
		return err
	}
	defer copied.Close()
	if _, err := io.Copy(copied, source); err != nil {
		return err
	}
	return copied.Close()
}
