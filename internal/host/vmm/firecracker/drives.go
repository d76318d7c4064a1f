package firecracker

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/firecracker-microvm/firecracker-go-sdk/client/models"
	ops "github.com/firecracker-microvm/firecracker-go-sdk/client/operations"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/internal/host/vmm"
)

// diskDrive is the id of the guest's writable disk. The images of its root follow.
const diskDrive = "drive0"

// makeDisk writes a new disk, or gives a snapshot's its size. The guest grows that one's file system.
func makeDisk(ctx context.Context, cfg vmm.Config) error {
	path, size := cfg.DiskFile, int64(cfg.DiskMiB)<<20
	if cfg.SavedDisk != "" {
		return os.Truncate(path, size)
	}
	if err := os.WriteFile(path, nil, 0o600); err != nil {
		return err
	}
	if err := os.Truncate(path, size); err != nil {
		return err
	}
	// The guest flushes the disk before each pause, so a journal would protect nothing.
	mkfs := exec.CommandContext(ctx, "mke2fs", "-q", "-t", "ext4", "-b", "4096", "-m", "0",
		"-O", "^has_journal,^resize_inode,meta_bg", "-E", "lazy_itable_init=1,nodiscard", path)
	if out, err := mkfs.CombinedOutput(); err != nil {
		return fmt.Errorf("mke2fs: %w: %s", err, out)
	}
	return nil
}

func (m *machine) addDrives(ctx context.Context) error {
	if err := m.addDisk(ctx); err != nil {
		return err
	}
	for i, image := range m.root.drives {
		id := fmt.Sprint("drive", 1+i)
		drive := ops.NewPutGuestDriveByIDParamsWithContext(ctx).WithDriveID(id).WithBody(&models.Drive{
			DriveID: &id, PathOnHost: &image.name, IsReadOnly: new(true), IsRootDevice: new(false),
		})
		if _, err := m.api.PutGuestDriveByID(drive); err != nil {
			return err
		}
	}
	return nil
}

// addDisk lets the guest's discards free blocks on the host, unless this Firecracker is older than 1.17.0.
func (m *machine) addDisk(ctx context.Context) error {
	drive := map[string]any{
		"drive_id": diskDrive, "path_on_host": diskFile, "is_read_only": false, "is_root_device": false,
		"discard": true,
	}
	err := m.put(ctx, "/drives/"+diskDrive, drive)
	if err == nil || !strings.Contains(err.Error(), "unknown field `discard`") {
		return err
	}
	delete(drive, "discard")
	return m.put(ctx, "/drives/"+diskDrive, drive)
}

func (m *machine) LimitDisk(ctx context.Context, rates apitype.Rates) error {
	// A bucket of size zero is no limit.
	perSecond := func(n int64) *models.TokenBucket {
		return &models.TokenBucket{Size: &n, RefillTime: new(int64(1000))}
	}
	limiter := &models.RateLimiter{
		Bandwidth: perSecond(int64(rates.DiskMiBPerSecond) << 20),
		Ops:       perSecond(int64(rates.DiskIOPS)),
	}
	params := ops.NewPatchGuestDriveByIDParamsWithContext(ctx).WithDriveID(diskDrive)
	params.Body = &models.PartialDrive{DriveID: new(diskDrive), RateLimiter: limiter}
	if _, err := m.api.PatchGuestDriveByID(params); err != nil {
		return m.explain("limit the disk", err)
	}
	return nil
}

func (m *machine) CaptureDisk(ctx context.Context, _ string) ([]vmm.PagedFile, error) {
	if err := m.Pause(ctx); err != nil {
		return nil, err
	}
	disk, err := m.liveDisk()
	return []vmm.PagedFile{disk}, err
}

func (m *machine) liveDisk() (vmm.PagedFile, error) {
	disk := vmm.PagedFile{Name: diskFile, Path: m.cfg.DiskFile, Live: true}
	if _, err := os.Stat(disk.Path); !errors.Is(err, fs.ErrNotExist) {
		return disk, err
	}
	// An earlier release put it into the jail. It is linked out and checked, since the VMM owns that folder.
	disk.Path = filepath.Join(m.cfg.Dir, diskFile)
	_ = os.Remove(disk.Path)
	if err := os.Link(filepath.Join(jailRoot(m.cfg), diskFile), disk.Path); err != nil {
		return disk, err
	}
	return disk, requireRegular(disk.Path)
}

// UseDiskFile has the VMM open its drive's path again, where the file itself now is.
func (m *machine) UseDiskFile(ctx context.Context) error {
	if err := m.mountInJail(m.cfg.DiskFile, diskFile); err != nil {
		return err
	}
	params := ops.NewPatchGuestDriveByIDParamsWithContext(ctx).WithDriveID(diskDrive)
	params.Body = &models.PartialDrive{DriveID: new(diskDrive), PathOnHost: diskFile}
	if _, err := m.api.PatchGuestDriveByID(params); err != nil {
		return m.explain("change the disk's file", err)
	}
	return nil
}
