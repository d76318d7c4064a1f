package volume

import (
	"os"
	"slices"
	"sync"

	"golang.org/x/sys/unix"
)

// localFileSystems are those that no other machine changes behind this kernel's back.
var localFileSystems = []int64{
	unix.EXT4_SUPER_MAGIC, unix.XFS_SUPER_MAGIC, unix.BTRFS_SUPER_MAGIC, unix.F2FS_SUPER_MAGIC, unix.TMPFS_MAGIC,
}

// Lease lets one process know that no other is changing a volume. It is the kernel's lease on the usage file, which
// every change opens first. Such an open sends the holder SIGIO, and waits for its Release.
type Lease struct {
	// mu is held for each change that this process makes, since its own open would break its lease too.
	mu sync.Mutex
	// turn is locked, so that those who only want the lease do not take it from each other.
	turn, usage *os.File
}

// openUsage returns the usage file, and a function that unlocks it.
func (f Folder) openUsage() (file *os.File, release func(), _ error) {
	l := f.Lease
	if l == nil {
		l = new(Lease)
	}
	l.mu.Lock()
	if l.usage != nil {
		return l.usage, func() {
			_ = unix.Flock(int(l.usage.Fd()), unix.LOCK_UN)
			l.mu.Unlock()
		}, nil
	}
	file, err := os.OpenFile(f.usageFile(), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		l.mu.Unlock()
		return nil, nil, err
	}
	return file, func() {
		_ = file.Close()
		l.mu.Unlock()
	}, nil
}

// TakeLease never waits. It reports false if the volume is in use, or is on a file system that other machines share.
func (f Folder) TakeLease() bool {
	l := f.Lease
	if !l.mu.TryLock() {
		return false
	}
	defer l.mu.Unlock()
	turn, err := os.Open(f.Dir)
	if err != nil {
		return false
	}
	if !isLocal(turn) || unix.Flock(int(turn.Fd()), unix.LOCK_EX|unix.LOCK_NB) != nil {
		_ = turn.Close()
		return false
	}
	usage, err := openLeased(f.usageFile())
	if err != nil {
		_ = turn.Close()
		return false
	}
	l.turn, l.usage = turn, usage
	return true
}

func isLocal(dir *os.File) bool {
	var fs unix.Statfs_t
	return unix.Fstatfs(int(dir.Fd()), &fs) == nil && slices.Contains(localFileSystems, fs.Type)
}

func openLeased(path string) (*os.File, error) {
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE|unix.O_NONBLOCK, 0o600)
	if err != nil {
		return nil, err
	}
	if _, err := unix.FcntlInt(file.Fd(), unix.F_SETLEASE, unix.F_WRLCK); err != nil {
		_ = file.Close()
		return nil, err
	}
	return file, nil
}

// Release lets others change the volume.
func (l *Lease) Release() {
	l.mu.Lock()
	defer l.mu.Unlock()
	_ = l.usage.Close()
	_ = l.turn.Close()
	l.turn, l.usage = nil, nil
}

// HoldStill makes every change of the volume wait until release is called. One with no files yet is fs.ErrNotExist.
func (f Folder) HoldStill() (release func(), _ error) {
	file, release, err := f.openUsage()
	if err != nil {
		return nil, err
	}
	if err := uninterrupted(func() error { return unix.Flock(int(file.Fd()), unix.LOCK_EX) }); err != nil {
		release()
		return nil, err
	}
	return release, nil
}
