package agent

import (
	"bufio"
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"strings"
	"syscall"
	"time"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/internal/guest/wire"
	"github.com/hearth-sandbox/hearth/internal/lib/archive"
	"github.com/hearth-sandbox/hearth/internal/lib/fault"
)

// maxPageBytes keeps a page within one frame, even if JSON escapes every byte of its paths.
const maxPageBytes = wire.MaxFrame / 8

// bootedAt comes after a boot from a snapshot's disk, which under gVisor gives every file a new time of change.
var bootedAt = time.Now().UnixNano()

// comparison walks a folder beside a snapshot's index of it. Both are in one order, so neither is kept in memory.
type comparison struct {
	dir    string
	filter *archive.Filter
	index  indexReader
	// after is the last name of the page before, if there was one.
	after string
	// savedAt is zero for a snapshot that is older than this agent.
	savedAt int64
}

// reporter takes each change. A deleted file has only its Name.
type reporter func(kind string, f archive.File) error

func newComparison(dir string, filter *archive.Filter, req *wire.Request, index io.Reader) (*comparison, error) {
	top, err := os.Lstat(dir)
	if err != nil {
		return nil, err
	}
	if !top.IsDir() {
		return nil, fault.New(apitype.CodeInvalid, "%s is not a folder", dir)
	}
	for _, point := range mountPoints() {
		if dir == point || isBelow(dir, point) {
			return nil, fault.New(apitype.CodeInvalid, "%s is on a volume or another mount, which no snapshot has", dir)
		}
	}
	c := &comparison{dir: dir, filter: filter, after: string(req.Cursor), savedAt: req.Comparison.SavedAt}
	c.index.from = bufio.NewReaderSize(index, wire.ChunkSize)
	return c, c.index.advance()
}

func isBelow(name, folder string) bool { return strings.HasPrefix(name, folder+"/") }

// precedes is the order of a walk, in which a folder's content comes right after it.
func precedes(a, b string) bool {
	return strings.ReplaceAll(a, "/", "\x00") < strings.ReplaceAll(b, "/", "\x00")
}

func (c *comparison) run(report reporter) error {
	visit := func(f archive.File) error {
		if precedes(c.after, f.Name) {
			return c.compare(f, report)
		}
		if f.Info.IsDir() && f.Name != c.after && !isBelow(c.after, f.Name) {
			return fs.SkipDir
		}
		return nil
	}
	skipped := func(f archive.File) error { return c.skip(f.Name, report) }
	if err := walkDisk(c.dir, c.filter, visit, skipped); err != nil {
		return err
	}
	return c.reportDeleted(func(string) bool { return true }, report)
}

func (c *comparison) compare(f archive.File, report reporter) error {
	if err := c.reportDeleted(func(name string) bool { return precedes(name, f.Name) }, report); err != nil {
		return err
	}
	if c.index.name != f.Name {
		return report(apitype.ChangeAdded, f)
	}
	before := c.index.fingerprint
	if err := c.index.advance(); err != nil {
		return err
	}
	if before == fingerprint(f) && !c.wasTouched(f) {
		return nil
	}
	return report(apitype.ChangeModified, f)
}

// wasTouched finds a file that has kept its size, and its time to the second, as after `cp -p` or a rename.
func (c *comparison) wasTouched(f archive.File) bool {
	changedAt := f.Info.Sys().(*syscall.Stat_t).Ctim.Nano()
	return f.Info.Mode().IsRegular() && changedAt > max(c.savedAt, bootedAt)
}

// skip passes over what the snapshot has under a mount.
func (c *comparison) skip(mount string, report reporter) error {
	if err := c.reportDeleted(func(name string) bool { return precedes(name, mount) }, report); err != nil {
		return err
	}
	for c.index.name == mount || isBelow(c.index.name, mount) {
		if err := c.index.advance(); err != nil {
			return err
		}
	}
	return nil
}

// reportDeleted moves on in the index for as long as its names are ones that the walk has passed.
func (c *comparison) reportDeleted(passed func(name string) bool, report reporter) error {
	for c.index.name != "" && passed(c.index.name) {
		name := c.index.name
		ignored, err := c.filter.Ignores(name)
		if err != nil {
			return err
		}
		if !ignored && precedes(c.after, name) {
			if err := report(apitype.ChangeDeleted, archive.File{Name: name}); err != nil {
				return err
			}
		}
		if err := c.index.advance(); err != nil {
			return err
		}
	}
	return nil
}

var errPageFull = errors.New("the page is full")

// page gives paths below dir, which is the folder as the caller named it.
func (c *comparison) page(dir string, limit int) (*wire.Differences, error) {
	page := new(wire.Differences)
	var last string
	size := 0
	err := c.run(func(kind string, f archive.File) error {
		if len(page.Changes) == limit || size > maxPageBytes {
			page.Next = []byte(last)
			return errPageFull
		}
		page.Changes = append(page.Changes, wire.Difference{Path: path.Join(dir, f.Name), Kind: kind})
		size += len(dir) + len(f.Name)
		last = f.Name
		return nil
	})
	if err == errPageFull {
		return page, nil
	}
	return page, err
}

func (c *comparison) addChanged(w *archive.Writer) error {
	return c.run(func(kind string, f archive.File) error {
		if kind == apitype.ChangeDeleted {
			return nil
		}
		return w.Add(f.Path, f.Name, f.Info)
	})
}
