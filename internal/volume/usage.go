package volume

import (
	"cmp"
	"encoding/binary"
	"io"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// block is what every name costs, and the unit that sizes are rounded up to.
	block = 4096
	// recountInterval stops a full volume from being walked at every refused write.
	recountInterval = time.Minute

	// The usage file holds the bytes in use and the time of the last count. One more byte is set for as long as
	// the files may differ from that record. Older servers of the same folder neither read nor write it.
	recordSize = 16
	dirtyAt    = recordSize
)

// usage is what a volume's files take. It is kept in a locked file, so the limit holds across processes and hosts.
type usage struct {
	folder           Folder
	root             tree
	file             *os.File
	bytes, countedAt int64
	// changed is set if the record must be written again.
	changed bool
	// dirty is set once the file is marked, and inDoubt if it must stay so.
	dirty, inDoubt bool
}

func blocks(size int64) int64 { return (size + block - 1) / block * block }

func (f Folder) usageFile() string { return f.Dir + "/usage" }

// account calls fn under the volume's lock, and records what it has spent.
func (f Folder) account(root tree, fn func(*usage) error) error {
	file, release, err := f.openUsage()
	if err != nil {
		return err
	}
	defer release()
	if err := uninterrupted(func() error { return unix.Flock(int(file.Fd()), unix.LOCK_EX) }); err != nil {
		return err
	}
	u := &usage{folder: f, root: root, file: file}
	if err := u.load(); err != nil {
		return err
	}
	err = fn(u)
	saveErr := u.save()
	return cmp.Or(err, saveErr)
}

func (u *usage) load() error {
	var record [recordSize + 1]byte
	n, err := u.file.ReadAt(record[:], 0)
	if err != nil && err != io.EOF {
		return err
	}
	u.bytes = int64(binary.BigEndian.Uint64(record[:]))
	u.countedAt = int64(binary.BigEndian.Uint64(record[8:]))
	if n >= recordSize && record[dirtyAt] == 0 {
		return nil
	}
	u.recount()
	return nil
}

func (u *usage) write(dirty bool) error {
	var record [recordSize + 1]byte
	binary.BigEndian.PutUint64(record[:], uint64(u.bytes))
	binary.BigEndian.PutUint64(record[8:], uint64(u.countedAt))
	if dirty {
		record[dirtyAt] = 1
	}
	_, err := u.file.WriteAt(record[:], 0)
	return err
}

// markDirty comes before a change, so that if the process dies, the next holder of the lock counts again.
func (u *usage) markDirty() error {
	if u.dirty {
		return nil
	}
	u.changed = true
	err := u.write(true)
	u.dirty = err == nil
	return err
}

func (u *usage) save() error {
	if !u.changed {
		return nil
	}
	return u.write(u.inDoubt)
}

// tally adds up what entries take. A file with several names takes its size once.
type tally struct {
	bytes  int64
	linked map[uint64]bool
}

func (t *tally) add(e Entry) {
	t.bytes += block
	if !e.isRegular() || t.linked[e.Inode] {
		return
	}
	t.bytes += blocks(e.Size)
	if e.Links > 1 {
		if t.linked == nil {
			t.linked = map[uint64]bool{}
		}
		t.linked[e.Inode] = true
	}
}

// recount walks the whole volume, and removes the abandoned partial files that it meets.
// If it fails the record stays as it was, since what cannot be read must not make the volume unusable.
func (u *usage) recount() {
	u.changed = true
	u.countedAt = time.Now().Unix()
	var total tally
	err := u.root.visit(".", func(dir tree, e Entry) error {
		if u.folder.isAbandoned(e) {
			if err := u.remove(dir, e.Name, e); err == nil {
				return nil
			}
		}
		total.add(e)
		return nil
	})
	if err == nil {
		u.bytes = total.bytes
	}
}

// makeRoom frees what crashes have left, if bytes do not fit otherwise.
func (u *usage) makeRoom(bytes int64) error {
	fits := func() bool { return u.bytes+bytes <= u.folder.Limit }
	if !fits() {
		u.removeDeadUploads()
	}
	if !fits() && time.Since(time.Unix(u.countedAt, 0)) > recountInterval {
		u.recount()
	}
	if !fits() {
		return syscall.ENOSPC
	}
	return nil
}

// spend makes a change that takes so many bytes, or frees them if the number is negative.
func (u *usage) spend(bytes int64, change func() error) error {
	if bytes == 0 {
		return change()
	}
	if bytes > 0 {
		if err := u.makeRoom(bytes); err != nil {
			return err
		}
	}
	// A removal goes ahead without the mark, since it may be the cure for a full disk.
	if err := u.markDirty(); err != nil && bytes > 0 {
		return err
	}
	if err := change(); err != nil {
		return err
	}
	u.bytes = max(0, u.bytes+bytes)
	return nil
}

func (u *usage) resize(from, to int64, change func() error) error {
	return u.spend(blocks(to)-blocks(from), change)
}

// remove takes away the name of the file or the empty folder e.
func (u *usage) remove(dir tree, name string, e Entry) error {
	return u.spend(-freedBy(e), func() error { return dir.remove(name, e.IsDir()) })
}

func freedBy(e Entry) int64 {
	if e.isRegular() && e.Links == 1 {
		return block + blocks(e.Size)
	}
	return block
}

func (e *Entry) isRegular() bool { return e.Mode&syscall.S_IFMT == syscall.S_IFREG }
