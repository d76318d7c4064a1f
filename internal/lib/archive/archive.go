// Package archive writes files from disk into a tar archive and back, on any operating system.
package archive

import (
	"archive/tar"
	"bufio"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/internal/lib/bulk"
	"github.com/hearth-sandbox/hearth/internal/lib/fault"
)

// BufferSize saves a system call for each header and each small file.
const BufferSize = bulk.Size / 2

// Writer archives files from disk.
type Writer struct {
	*tar.Writer
	// Edit, if set, may change the header of the file at source.
	Edit func(source string, h *tar.Header)

	linked map[fileID]string
}

type fileID struct{ device, inode uint64 }

// attributes are what an archive records beyond the portable part of fs.FileInfo.
type attributes struct {
	mode       int64
	uid, gid   int
	id         fileID
	hardLinked bool
}

// NewWriter returns a Writer that must be closed.
func NewWriter(to io.Writer) *Writer {
	return &Writer{Writer: tar.NewWriter(to), linked: map[fileID]string{}}
}

// Write sends a whole archive of what fill adds, through a buffer. If fill fails, the archive has no end.
func Write(to io.Writer, fill func(*Writer) error) error {
	buffer := bufio.NewWriterSize(to, BufferSize)
	w := NewWriter(buffer)
	if err := fill(w); err != nil {
		return err
	}
	if err := w.Close(); err != nil {
		return err
	}
	return buffer.Flush()
}

// AddTree archives what is below dir and is wanted.
func (w *Writer) AddTree(dir string, filter *Filter) error {
	return Walk(dir, filter, func(f File) error { return w.Add(f.Path, f.Name, f.Info) })
}

// Add archives the file at source under name. Sockets, devices and what has just gone are left out.
func (w *Writer) Add(source, name string, info fs.FileInfo) error {
	attrs := attributesOf(info)
	h := &tar.Header{Name: filepath.ToSlash(name), Mode: attrs.mode, Uid: attrs.uid, Gid: attrs.gid}
	h.ModTime = info.ModTime().Truncate(time.Second)
	switch {
	case info.IsDir():
		h.Typeflag = tar.TypeDir
	case info.Mode()&fs.ModeSymlink != 0:
		target, err := os.Readlink(source)
		if err != nil {
			return unlessGone(err)
		}
		h.Typeflag, h.Linkname = tar.TypeSymlink, filepath.ToSlash(target)
	case info.Mode()&fs.ModeNamedPipe != 0:
		h.Typeflag = tar.TypeFifo
	case !info.Mode().IsRegular():
		return nil
	case w.linked[attrs.id] != "":
		h.Typeflag, h.Linkname = tar.TypeLink, w.linked[attrs.id]
	default:
		h.Typeflag, h.Size = tar.TypeReg, info.Size()
		return w.addRegular(source, h, attrs)
	}
	return w.writeHeader(source, h)
}

func (w *Writer) writeHeader(source string, h *tar.Header) error {
	if w.Edit != nil {
		w.Edit(source, h)
	}
	return w.WriteHeader(h)
}

func (w *Writer) addRegular(source string, h *tar.Header, attrs attributes) error {
	// Without O_NONBLOCK, a FIFO that has just taken the file's place would wait for a writer.
	f, err := openFile(source, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return unlessGone(err)
	}
	defer f.Close()
	if attrs.hardLinked {
		w.linked[attrs.id] = h.Name
	}
	if err := w.writeHeader(source, h); err != nil {
		return err
	}
	content := &io.LimitedReader{R: f, N: h.Size}
	if err := bulk.Copy(w, content); err != nil {
		return err
	}
	if content.N > 0 {
		return fault.New(apitype.CodeConflict, "%s shrank while it was being read", source)
	}
	return nil
}

// Permissions are the Unix permission bits that a file should have when it is copied to Linux.
func Permissions(info fs.FileInfo) fs.FileMode { return fs.FileMode(attributesOf(info).mode).Perm() }
