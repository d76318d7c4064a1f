// Package clonefs gives a host a folder in which files can be cloned, whatever file system its data folder has.
//
// Nothing in that folder has to outlast a reboot: it holds running machines' disks, and copies of stored ones.
package clonefs

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/hearth-sandbox/hearth/internal/lib/sparse"
)

const (
	folderName = "disks"
	imageName  = "disks.img"
)

// FS is that folder. With only a Dir, it is one whose files are copied.
type FS struct {
	Dir      string
	CanClone bool
	// WhyNot is set if Open has had to do without clones.
	WhyNot error

	// image is nil unless the folder is a file system in a file.
	image *image
}

// Open uses the data folder if that has reflinks, and otherwise mounts a file of it in runDir.
// It takes over what an earlier daemon has left.
func Open(dataDir, runDir string) (*FS, error) {
	plain := &FS{Dir: filepath.Join(dataDir, folderName)}
	img := &image{path: filepath.Join(dataDir, imageName), dir: filepath.Join(runDir, folderName)}
	mounted := &FS{Dir: img.dir, CanClone: true, image: img}
	device, err := img.device()
	if err != nil {
		return nil, fmt.Errorf("find out whether running sandboxes have their disks in %s: %w", img.path, err)
	}
	if device != "" {
		if err := img.reopen(device); err != nil {
			return nil, fmt.Errorf("open %s, which has the disks of running sandboxes: %w", img.path, err)
		}
		return mounted, nil
	}
	if err := os.RemoveAll(img.path); err != nil {
		return nil, err
	}
	plain.CanClone = sparse.CanClone(dataDir)
	if plain.CanClone {
		return plain, nil
	}
	if machines, _ := os.ReadDir(plain.Machines()); len(machines) > 0 {
		plain.WhyNot = errors.New("the sandboxes that are running have their disks in the data folder")
		return plain, nil
	}
	plain.WhyNot = img.create()
	if plain.WhyNot != nil {
		return plain, mounted.Remove()
	}
	return mounted, plain.Remove()
}

// HasFile reports whether a data folder has a file system in a file, as it may after a reboot.
func HasFile(dataDir string) bool {
	_, err := os.Stat(filepath.Join(dataDir, imageName))
	return err == nil
}

// Check says why a host would do without clones in a folder, if it would. It leaves nothing there.
func Check(dir string) error {
	trial, err := os.MkdirTemp(dir, "hearth-check")
	if err != nil {
		return err
	}
	defer os.RemoveAll(trial)
	opened, err := Open(trial, filepath.Join(trial, "run"))
	if err != nil {
		return err
	}
	return errors.Join(opened.WhyNot, opened.Remove())
}

// Machines is the folder of running machines' disks.
func (f *FS) Machines() string { return filepath.Join(f.Dir, "machines") }

// Saved is the folder of the files that are kept to be cloned.
func (f *FS) Saved() string { return filepath.Join(f.Dir, "saved") }

// Expanded is the folder of the files that restores are reading.
func (f *FS) Expanded() string { return filepath.Join(f.Dir, "expanded") }

// Headroom is the free space that a file system in a file has taken from the data folder's.
func (f *FS) Headroom() int64 {
	if f.image == nil {
		return 0
	}
	free, _ := available(f.Dir)
	return free
}

// Fit grows or shrinks a file system in a file, so that it has about that much Headroom. Calls must not overlap.
func (f *FS) Fit(headroom int64) error {
	if f.image == nil {
		return nil
	}
	return f.image.fit(headroom)
}

// IsInFile reports whether Fit has anything to do.
func (f *FS) IsInFile() bool { return f.image != nil }

// Remove deletes the folder, which no machine may be using.
func (f *FS) Remove() error {
	if f.image == nil {
		return os.RemoveAll(f.Dir)
	}
	f.image.unmount()
	err := os.Remove(f.Dir)
	if errors.Is(err, fs.ErrNotExist) {
		err = nil
	}
	return errors.Join(err, os.RemoveAll(f.image.path))
}
