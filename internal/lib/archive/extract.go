package archive

import (
	"archive/tar"
	"cmp"
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"time"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/internal/lib/fault"
	"github.com/hearth-sandbox/hearth/internal/lib/ident"
)

// Owner is a user and a group.
type Owner struct{ UID, GID int }

// Destination is a folder that an archive is added to. Its parent must exist.
type Destination struct {
	Dir    string
	Filter *Filter
	// Owner is set inside a sandbox, where the archive is its owner's. Then new files are theirs, setuid bits are kept,
	// and the links to folders that were there before are followed. Otherwise nothing is ever written through a link.
	Owner *Owner
	// PartialPrefix starts the name of a file that is about to replace another.
	PartialPrefix string
}

type extraction struct {
	Destination
	// folders are those that may be written into. One that the extraction has made has a header.
	folders map[string]*tar.Header
	// made has those headers, each after its parent's.
	made []*tar.Header
	// links are the symbolic links that the archive has brought.
	links map[string]bool
}

// Extract keeps modes, times and links, and leaves out devices. It replaces a file only once all of its successor has
// arrived, never replaces a folder, and leaves the owners and modes of existing folders as they are.
func Extract(from io.Reader, to Destination) error {
	x := &extraction{Destination: to, folders: map[string]*tar.Header{}, links: map[string]bool{}}
	err := Read(from, to.Filter, x.add)
	if err == nil {
		err = x.enter(".") // an empty archive makes an empty folder
	}
	// Last, because a folder may be read-only, and each entry changes its folder's time.
	for _, h := range slices.Backward(x.made) {
		attributesErr := setAttributes(x.path(h.Name), h, to.Owner)
		err = cmp.Or(err, attributesErr)
	}
	return err
}

func (x *extraction) path(name string) string { return filepath.Join(x.Dir, filepath.FromSlash(name)) }

// checkLocal refuses what only Windows takes for more than a name, such as NUL, C:x and ..\x.
func checkLocal(name string) error {
	if local := filepath.FromSlash(name); !filepath.IsLocal(local) || filepath.ToSlash(local) != name {
		return invalid("the archive has the name %.200q, which no file can have here", name)
	}
	return nil
}

func (x *extraction) add(h *tar.Header, content io.Reader) error {
	if err := checkLocal(h.Name); err != nil {
		return err
	}
	switch h.Typeflag {
	case tar.TypeDir:
		return x.addFolder(h)
	case tar.TypeReg, tar.TypeCont, tar.TypeGNUSparse:
		return x.place(h, func(at string, owner *Owner) error { return writeNew(at, h, content, owner) })
	case tar.TypeSymlink:
		x.links[h.Name] = true
		return x.place(h, byPath(h, func(at string) error { return os.Symlink(filepath.FromSlash(h.Linkname), at) }))
	case tar.TypeLink:
		return x.addHardLink(h)
	case tar.TypeFifo:
		if err := x.place(h, byPath(h, makeFIFO)); err != errors.ErrUnsupported { // as on Windows
			return err
		}
	}
	return nil
}

func (x *extraction) addFolder(h *tar.Header) error {
	if err := x.enter(h.Name); err != nil {
		return err
	}
	if made := x.folders[h.Name]; made != nil {
		made.Mode, made.ModTime = h.Mode, h.ModTime
	}
	return nil
}

// enter makes sure that name, and all above it, are folders.
func (x *extraction) enter(name string) error {
	if _, entered := x.folders[name]; entered {
		return nil
	}
	if name != "." {
		if err := x.enter(path.Dir(name)); err != nil {
			return err
		}
	}
	err := x.makeFolder(name)
	if !errors.Is(err, fs.ErrExist) {
		return err
	}
	stat := os.Lstat
	if name == "." || x.Owner != nil && !x.links[name] {
		stat = os.Stat
	}
	if existing, err := stat(x.path(name)); err == nil && existing.IsDir() {
		x.folders[name] = nil
		return nil
	}
	if _, err := os.Readlink(x.path(name)); err != nil || name == "." {
		return fault.New(apitype.CodeExists, "%s is not a folder, and the archive has one there", x.path(name))
	}
	if err := os.Remove(x.path(name)); err != nil {
		return err
	}
	return x.makeFolder(name)
}

func (x *extraction) makeFolder(name string) error {
	if err := os.Mkdir(x.path(name), 0o700); err != nil {
		return err
	}
	h := &tar.Header{Name: name, Typeflag: tar.TypeDir, Mode: 0o755, ModTime: time.Now()}
	x.folders[name] = h
	x.made = append(x.made, h)
	return nil
}

func (x *extraction) addHardLink(h *tar.Header) error {
	if err := checkLocal(h.Linkname); err != nil {
		return err
	}
	_, entered := x.folders[path.Dir(h.Linkname)]
	target, err := os.Lstat(x.path(h.Linkname))
	if !entered || err != nil {
		return invalid("%.200q is a hard link to %.200q, which has not been copied", h.Name, h.Linkname)
	}
	if target.Mode()&fs.ModeSymlink != 0 { // macOS would link to where it leads
		h.Typeflag = tar.TypeSymlink
		h.Linkname, err = os.Readlink(x.path(h.Linkname))
		if err != nil {
			return err
		}
		return x.add(h, nil)
	}
	if existing, err := os.Lstat(x.path(h.Name)); err == nil && os.SameFile(existing, target) {
		return nil // a rename between two names of one file would leave both
	}
	return x.place(h, func(at string, _ *Owner) error { return os.Link(x.path(h.Linkname), at) })
}

func (x *extraction) place(h *tar.Header, create creator) error {
	if err := x.enter(path.Dir(h.Name)); err != nil {
		return err
	}
	err := create(x.path(h.Name), x.Owner)
	if errors.Is(err, fs.ErrExist) {
		return x.replace(h, create)
	}
	return err
}

func (x *extraction) replace(h *tar.Header, create creator) error {
	target := x.path(h.Name)
	old, err := os.Lstat(target)
	if err != nil {
		return err
	}
	if _, entered := x.folders[h.Name]; entered || old.IsDir() {
		return fault.New(apitype.CodeExists, "%s is a folder, and the archive has a file there", target)
	}
	owner := x.Owner
	if owner != nil && old.Mode().IsRegular() {
		owner = &Owner{attributesOf(old).uid, attributesOf(old).gid}
		if *owner != *x.Owner {
			h.Mode &= 0o1777 // setuid was meant for another
		}
	}
	partial := filepath.Join(filepath.Dir(target), x.PartialPrefix+ident.New())
	err = create(partial, owner)
	if err == nil {
		err = os.Rename(partial, target)
	}
	if err != nil {
		_ = os.Remove(partial)
	}
	return err
}
