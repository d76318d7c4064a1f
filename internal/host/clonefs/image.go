package clonefs

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/hearth-sandbox/hearth/internal/lib/osthread"
)

// firstSize is two allocation groups, which is the least that XFS takes. Nearly all of it starts as ballast.
const firstSize = 4 << 30

// image is an XFS in a file, on a loop device.
type image struct {
	path, dir string
}

func run(program string, args ...string) (string, error) {
	var complaint bytes.Buffer
	cmd := exec.Command(program, args...)
	cmd.Stderr = &complaint
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%s: %w: %s", program, err, bytes.TrimSpace(complaint.Bytes()))
	}
	return strings.TrimSpace(string(out)), nil
}

// device is empty if the file has none, as after a reboot or in a copy of the data folder.
// It also finds a file system that only running machines hold, as after a restart in a new container.
func (m *image) device() (string, error) {
	if _, err := os.Stat(m.path); errors.Is(err, fs.ErrNotExist) {
		return "", nil
	}
	return run("losetup", "--list", "--noheadings", "--output=NAME", "--associated", m.path)
}

func (m *image) isMounted() bool {
	points, _ := osthread.MountPoints()
	return slices.Contains(points, m.dir)
}

func (m *image) create() error {
	m.unmount() // one whose file has been deleted
	if err := os.WriteFile(m.path, nil, 0o600); err != nil {
		return err
	}
	if err := os.Truncate(m.path, firstSize); err != nil {
		return err
	}
	// A map of owners would take 2% of the space, and serves only repairs.
	_, err := run("mkfs.xfs", "-q", "-K", "-s", "size=4096", "-m", "reflink=1,rmapbt=0",
		"-d", fmt.Sprint("agsize=", firstSize/2), "-l", "size=64m", m.path)
	if err != nil {
		return err
	}
	// Without direct I/O every page would be cached twice.
	device, err := run("losetup", "--find", "--show", "--direct-io=on", "--sector-size=4096", m.path)
	if err != nil {
		return err
	}
	mountErr := m.mount(device)
	// For a device that is in use, this only has the kernel free it afterwards.
	if _, err := run("losetup", "--detach", device); err != nil || mountErr != nil {
		return cmp.Or(mountErr, err)
	}
	return m.openBallast()
}

func (m *image) reopen(device string) error {
	if !m.isMounted() {
		if err := m.mount(device); err != nil {
			return err
		}
	}
	return m.openBallast()
}

func (m *image) mount(device string) error {
	if err := os.MkdirAll(m.dir, 0o700); err != nil {
		return err
	}
	const flags = unix.MS_NOATIME | unix.MS_NODEV | unix.MS_NOSUID
	if err := unix.Mount(device, m.dir, "xfs", flags, ""); err != nil {
		return fmt.Errorf("mount %s as XFS: %w", device, err)
	}
	return os.Chmod(m.dir, 0o700)
}

func (m *image) unmount() { _ = unix.Unmount(m.dir, unix.MNT_DETACH) } // if it mattered, removing the folder fails

// extend adds free space at the end.
func (m *image) extend(file *os.File, bytes int64) error {
	device, err := m.device()
	if err != nil {
		return err
	}
	info, err := file.Stat()
	if err != nil {
		return err
	}
	if err := unix.Fallocate(int(file.Fd()), 0, info.Size(), bytes); err != nil {
		_ = file.Truncate(info.Size()) // a part may have been allocated
		return os.NewSyscallError("fallocate", err)
	}
	if _, err := run("losetup", "--set-capacity", device); err != nil {
		return err
	}
	_, err = run("xfs_growfs", "-d", m.dir)
	return err
}

func (m *image) ballastPath() string { return filepath.Join(m.dir, "ballast") }

func available(dir string) (int64, error) {
	var stat unix.Statfs_t
	err := unix.Statfs(dir, &stat)
	return int64(stat.Bavail) * stat.Frsize, os.NewSyscallError("statfs", err)
}
