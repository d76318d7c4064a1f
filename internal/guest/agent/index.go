package agent

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/hearth-sandbox/hearth/internal/guest/layer"
	"github.com/hearth-sandbox/hearth/internal/guest/wire"
	"github.com/hearth-sandbox/hearth/internal/lib/archive"
)

// An index has a name and a fingerprint for each file, in the order of a walk, and a NUL after each.
// A newer agent writes it than reads it, so the fingerprint's form never changes.

// fingerprint leaves out a folder's size and time, which only say that something in it has changed.
func fingerprint(f archive.File) string {
	s := f.Info.Sys().(*syscall.Stat_t)
	text := fmt.Sprintf("%o %d %d", s.Mode, s.Uid, s.Gid)
	switch f.Info.Mode().Type() {
	case 0:
		return fmt.Sprint(text, " ", s.Size, " ", f.Info.ModTime().Round(time.Second).Unix()) // as gVisor saves a disk
	case fs.ModeSymlink:
		target, _ := os.Readlink(f.Path) // one that has just gone differs all the same
		return text + " " + target
	}
	return text
}

// mountPoints lists the places whose content is not on the sandbox's disk, and so in none of its snapshots.
func mountPoints() (points []string) {
	unescape := strings.NewReplacer(`\040`, " ", `\011`, "\t", `\012`, "\n", `\134`, `\`)
	for line := range strings.Lines(readOrEmpty("/proc/self/mounts")) {
		if fields := strings.Split(line, " "); len(fields) > 1 && fields[1] != "/" {
			points = append(points, unescape.Replace(fields[1]))
		}
	}
	return points
}

// walkDisk is archive.Walk for what a snapshot keeps and an archive can hold. It tells skipped what it passes over.
func walkDisk(dir string, filter *archive.Filter, visit, skipped func(archive.File) error) error {
	elsewhere := slices.Concat(mountPoints(), layer.NotOfTheImage, []string{pathHookFile}) // each boot writes these
	return archive.Walk(dir, filter, func(f archive.File) error {
		if f.Info.Mode()&(fs.ModeSocket|fs.ModeDevice) != 0 {
			return nil
		}
		if !slices.Contains(elsewhere, f.Path) {
			return visit(f)
		}
		if err := skipped(f); err != nil || !f.Info.IsDir() {
			return err
		}
		return fs.SkipDir
	})
}

func sendIndex(conn *wire.Conn, dir string) error {
	w := bufio.NewWriterSize(conn.DataWriter(), archive.BufferSize)
	describe := func(f archive.File) error {
		_, err := w.WriteString(f.Name + "\x00" + fingerprint(f) + "\x00")
		return err
	}
	err := walkDisk(dir, nil, describe, func(archive.File) error { return nil })
	// All that is in a folder which the snapshot lacks is new.
	if err != nil && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, syscall.ENOTDIR) {
		return err
	}
	return w.Flush()
}

// indexReader is at one entry of an index. Its name is empty at the end.
type indexReader struct {
	from              *bufio.Reader
	name, fingerprint string
}

func (r *indexReader) advance() error {
	name, err := r.from.ReadString(0)
	if err == io.EOF {
		r.name = ""
		return nil
	}
	if err != nil {
		return err
	}
	fingerprint, err := r.from.ReadString(0)
	r.name = strings.TrimSuffix(name, "\x00")
	r.fingerprint = strings.TrimSuffix(fingerprint, "\x00")
	return err
}
