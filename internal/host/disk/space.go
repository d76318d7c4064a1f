// Package disk keeps a full disk from blocking its own cure. It holds a reserve that it releases in steps,
// closes the host before the disk is full, and names a full disk as the cause of a failure.
package disk

import (
	"fmt"
	"runtime"

	"golang.org/x/sys/unix"
)

// space is one reading of a file system. It leaves out the blocks that only root may use.
type space struct {
	size, available int64
	// headroom is the part of available that the file system of the disks has taken.
	headroom           int64
	inodes, freeInodes uint64
}

func measure(dir string) (space, error) {
	var stat unix.Statfs_t
	if err := unix.Statfs(dir, &stat); err != nil {
		return space{}, fmt.Errorf("measure the disk: %w", err)
	}
	return space{
		size:       int64(stat.Blocks) * stat.Frsize,
		available:  int64(stat.Bavail) * stat.Frsize,
		inodes:     stat.Files,
		freeInodes: stat.Ffree,
	}, nil
}

// closeBelow is the free space, beside the reserve, that a host needs to take new work.
func (s space) closeBelow() int64 { return min(s.size/20, 1<<30) }

// openAbove is higher than closeBelow, so that the warm sandboxes of a host that has opened do not close it again.
func (s space) openAbove() int64 { return s.closeBelow() * 5 / 4 }

// floor is the free space that saves need, and that the reserve leaves when it is taken back.
func (s space) floor() int64 { return s.closeBelow() / 4 }

// step is an eighth of the reserve.
func (s space) step() int64 { return min(s.size/256, 32<<20) &^ (64<<10 - 1) }

// wantedHeadroom is what sandboxes can write before the host has to give them more. It leaves half for all else.
func (s space) wantedHeadroom() int64 {
	return min(s.size/16, int64(max(runtime.NumCPU(), 2))<<30, s.available/2)
}

// isTight reports whether copies that only save time should go.
func (s space) isTight() bool { return s.available < min(s.size/8, 16<<30) }

// lacksInodes is never true on a file system that has no fixed number of them.
func (s space) lacksInodes() bool { return s.freeInodes < min(s.inodes/20, 4096) }
