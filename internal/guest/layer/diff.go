package layer

import (
	"archive/tar"
	"io"
	"io/fs"
	"maps"
	"os"
	"path"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/hearth-sandbox/hearth/internal/lib/archive"
)

// NotOfTheImage are mounts, and the files that each sandbox gets for itself.
var NotOfTheImage = []string{
	"/proc", "/sys", "/dev", "/etc/hosts", "/etc/hostname", "/etc/resolv.conf", "/etc/machine-id",
}

type fingerprint struct {
	mode, uid, gid    uint32
	inode             uint64
	size              int64
	modified, changed syscall.Timespec
	whiteout, opaque  bool
}

func (f fingerprint) isDir() bool { return f.mode&syscall.S_IFMT == syscall.S_IFDIR }

// State is an overlay's upper folder as it was last seen. It maps each folder to its entries.
type State map[string]map[string]fingerprint

// Diff writes what has changed in an overlay's upper folder since before as a layer, and returns the state now.
// With no writer it only looks. It never reads the lower layers, so its cost does not depend on their size.
func Diff(upper string, before State, to io.Writer) (State, error) {
	d := &differ{upper: upper, before: before, now: State{}}
	if to == nil {
		return d.now, d.compareDir("/", false)
	}
	d.out = archive.NewWriter(to)
	d.out.Edit = addCapabilities
	if err := d.compareDir("/", false); err != nil {
		return nil, err
	}
	return d.now, d.out.Close()
}

type differ struct {
	upper       string
	before, now State
	out         *archive.Writer
	// unwritten are the folders above the present entry that have not changed. They are written if it has.
	unwritten []entry
}

type entry struct {
	name string
	info fs.FileInfo
}

// compareDir writes all of a folder that is replaced, which is one that hides everything that was there before.
func (d *differ) compareDir(dir string, replaced bool) error {
	children, err := os.ReadDir(d.upper + dir)
	if err != nil {
		return err
	}
	before := d.before[dir]
	if replaced {
		before = nil
	}
	now := map[string]fingerprint{}
	d.now[dir] = now
	for _, child := range children {
		name := path.Join(dir, child.Name())
		info, err := child.Info()
		if os.IsNotExist(err) || slices.Contains(NotOfTheImage, name) {
			continue
		}
		if err != nil {
			return err
		}
		now[child.Name()] = d.fingerprint(name, info)
		if err := d.compare(entry{name, info}, before[child.Name()], now[child.Name()], replaced); err != nil {
			return err
		}
	}
	for _, base := range slices.Sorted(maps.Keys(before)) {
		if _, kept := now[base]; kept {
			continue
		}
		if err := d.writeMarker(dir, Whiteout+base); err != nil {
			return err
		}
	}
	return nil
}

func (d *differ) fingerprint(name string, info fs.FileInfo) fingerprint {
	s := info.Sys().(*syscall.Stat_t)
	if s.Mode&syscall.S_IFMT == syscall.S_IFCHR && s.Rdev == 0 {
		return fingerprint{whiteout: true} // all whiteouts share an inode, whose times say nothing
	}
	return fingerprint{
		mode: s.Mode, uid: s.Uid, gid: s.Gid, inode: s.Ino, size: s.Size, modified: s.Mtim, changed: s.Ctim,
		opaque: info.IsDir() && attribute(d.upper+name, "trusted.overlay.opaque") == "y",
	}
}

func (d *differ) compare(e entry, before, now fingerprint, inReplaced bool) error {
	switch {
	case now.isDir():
		return d.compareSubdir(e, before, now, inReplaced)
	case now == before:
		return nil
	case now.whiteout:
		return d.writeMarker(path.Dir(e.name), Whiteout+path.Base(e.name))
	}
	d.unwritten = append(d.unwritten, e)
	return d.flush()
}

func (d *differ) compareSubdir(e entry, before, now fingerprint, inReplaced bool) error {
	d.unwritten = append(d.unwritten, e)
	replaced := now.opaque && !before.opaque
	if now != before {
		if err := d.flush(); err != nil {
			return err
		}
	}
	if replaced {
		if err := d.writeMarker(e.name, Opaque); err != nil {
			return err
		}
	}
	if err := d.compareDir(e.name, replaced || inReplaced); err != nil {
		return err
	}
	d.unwritten = d.unwritten[:max(len(d.unwritten)-1, 0)]
	return nil
}

func (d *differ) flush() error {
	entries := d.unwritten
	d.unwritten = nil
	if d.out == nil {
		return nil
	}
	for _, e := range entries {
		if err := d.out.Add(d.upper+e.name, e.name[1:], e.info); err != nil {
			return err
		}
	}
	return nil
}

func (d *differ) writeMarker(dir, name string) error {
	if err := d.flush(); err != nil || d.out == nil {
		return err
	}
	return d.out.WriteHeader(&tar.Header{Name: path.Join(dir, name)[1:], Typeflag: tar.TypeReg})
}

func addCapabilities(source string, h *tar.Header) {
	if h.Typeflag != tar.TypeReg || h.Mode&0o111 == 0 {
		return
	}
	if value := attribute(source, CapabilityAttribute); value != "" {
		h.PAXRecords = map[string]string{CapabilityRecord: value}
	}
}

// attribute returns a short extended attribute, or nothing.
func attribute(file, name string) string {
	var value [64]byte
	n, err := unix.Lgetxattr(file, name, value[:])
	if err != nil {
		return ""
	}
	return string(value[:n])
}
