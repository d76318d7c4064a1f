package clonefs

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/hearth-sandbox/hearth/internal/lib/sparse"
)

// XFS cannot shrink, and it loses a write for which its device has no block. So the space that it is not to use
// belongs to a ballast: a file that has blocks and is never written. Those blocks are holes in the image, and all
// others are allocated. A full disk then fails a guest's write at once, and never a write-back later.

const (
	blockSize = 4096
	// leastChange keeps the ballast from being cut into crumbs.
	leastChange = 1 << 20
)

// ballast is that file, with the image that it makes holes in.
type ballast struct{ file, image *os.File }

func (m *image) withBallast(path string, fn func(ballast) error) error {
	image, err := os.OpenFile(m.path, os.O_RDWR, 0)
	if err != nil {
		return err
	}
	defer image.Close()
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	defer file.Close()
	return fn(ballast{file, image})
}

// openBallast mends what a daemon that died in the middle of a change has left, or makes the ballast.
func (m *image) openBallast() error {
	if _, err := os.Stat(m.ballastPath()); !errors.Is(err, fs.ErrNotExist) {
		return m.withBallast(m.ballastPath(), func(b ballast) error { return b.punchFrom(0) })
	}
	draft := m.ballastPath() + ".new"
	err := m.withBallast(draft, func(b ballast) error {
		free, err := available(m.dir)
		if err != nil {
			return err
		}
		if err := b.grow(free - leastChange); err != nil {
			return err
		}
		return b.allocateTheRest()
	})
	if err != nil {
		return err
	}
	return os.Rename(draft, m.ballastPath())
}

// fit changes nothing while the free space is within an eighth of headroom.
func (m *image) fit(headroom int64) error {
	free, err := available(m.dir)
	if err != nil {
		return err
	}
	lack := (headroom - free) / blockSize * blockSize
	if max(lack, -lack) < max(headroom/8, leastChange) {
		return nil
	}
	return m.withBallast(m.ballastPath(), func(b ballast) error {
		if lack < 0 {
			return b.grow(-lack)
		}
		freed, err := b.shrink(lack)
		if err != nil || lack-freed < leastChange {
			return err
		}
		return m.extend(b.image, lack-freed)
	})
}

func (b ballast) size() (int64, error) {
	info, err := b.file.Stat()
	if err != nil {
		return 0, err
	}
	return info.Size(), nil
}

// grow takes less if a writer gets to the space first.
func (b ballast) grow(bytes int64) error {
	size, err := b.size()
	if err != nil || bytes <= 0 {
		return err
	}
	err = unix.Fallocate(int(b.file.Fd()), unix.FALLOC_FL_KEEP_SIZE, size, bytes)
	if err != nil && err != unix.ENOSPC {
		return os.NewSyscallError("fallocate", err)
	}
	return b.punchFrom(size)
}

// punchFrom makes holes in the image for the ballast from an offset on, and makes its size match its blocks.
func (b ballast) punchFrom(offset int64) error {
	runs, err := sparse.Runs(b.file, offset)
	if err != nil || len(runs) == 0 {
		return err
	}
	// The size comes first. Blocks beyond it would be freed by the next truncation, without being allocated again.
	if err := b.file.Truncate(runs[len(runs)-1].End); err != nil {
		return err
	}
	return b.setImage(unix.FALLOC_FL_PUNCH_HOLE, runs, offset)
}

// shrink returns how much it has freed.
func (b ballast) shrink(bytes int64) (int64, error) {
	size, err := b.size()
	if err != nil {
		return 0, err
	}
	kept := max(size-bytes, 0)
	runs, err := sparse.Runs(b.file, kept)
	if err != nil {
		return 0, err
	}
	if err := b.setImage(0, runs, kept); err != nil {
		return 0, errors.Join(err, b.setImage(unix.FALLOC_FL_PUNCH_HOLE, runs, kept))
	}
	return size - kept, b.file.Truncate(kept)
}

// setImage allocates, or frees, the image's blocks below the ballast's runs from an offset on.
func (b ballast) setImage(mode uint32, runs []sparse.Run, from int64) error {
	for _, r := range runs {
		start := max(r.Start, from)
		if err := b.fallocateImage(mode, r.Address+start-r.Start, r.End-start); err != nil {
			return err
		}
	}
	return nil
}

func (b ballast) fallocateImage(mode uint32, offset, length int64) error {
	if length <= 0 {
		return nil
	}
	err := unix.Fallocate(int(b.image.Fd()), mode|unix.FALLOC_FL_KEEP_SIZE, offset, length)
	return os.NewSyscallError("fallocate", err)
}

// allocateTheRest allocates all of a new image that is not the ballast's.
func (b ballast) allocateTheRest() error {
	runs, err := sparse.Runs(b.file, 0)
	if err != nil {
		return err
	}
	slices.SortFunc(runs, func(a, b sparse.Run) int { return cmp.Compare(a.Address, b.Address) })
	var done, allocated int64
	for _, r := range append(runs, sparse.Run{Address: firstSize}) {
		if err := b.fallocateImage(0, done, r.Address-done); err != nil {
			return err
		}
		allocated += r.Address - done
		done = r.Address + r.End - r.Start
	}
	var stat unix.Stat_t
	if err := unix.Fstat(int(b.image.Fd()), &stat); err != nil {
		return err
	}
	if stat.Blocks*512 < allocated {
		return errors.New("the data folder's file system cannot set blocks aside")
	}
	return nil
}
