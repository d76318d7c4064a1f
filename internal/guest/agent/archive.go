package agent

import (
	"bufio"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/internal/guest/wire"
	"github.com/hearth-sandbox/hearth/internal/lib/archive"
	"github.com/hearth-sandbox/hearth/internal/lib/fault"
)

// kernelFolders hold no files of the sandbox's own.
var kernelFolders = []string{"/proc", "/sys", "/dev"}

// folderOp works as root, as fileOp does.
func folderOp(conn *wire.Conn, req *wire.Request, body io.Reader) (any, error) {
	who, err := readAccounts().lookup(req.User)
	if err != nil {
		return nil, err
	}
	dir, err := followLinks(who.resolve(req.Path))
	if err != nil {
		return nil, err
	}
	filter, err := archive.Excluding(req.Exclude)
	if err != nil {
		return nil, fault.New(apitype.CodeInvalid, "exclude: %v", err)
	}
	switch {
	case req.Op == wire.OpExtract:
		return nil, extract(who, dir, filter, body)
	case req.Op == wire.OpIndex:
		return nil, sendIndex(conn, dir)
	case req.Comparison == nil:
		return nil, sendArchive(conn, dir, filepath.Base(who.resolve(req.Path)), filter)
	}
	c, err := newComparison(dir, filter, req, body)
	if err != nil {
		return nil, err
	}
	if req.Op == wire.OpCompare {
		return c.page(who.resolve(req.Path), req.Limit)
	}
	return nil, sendTar(conn, c.addChanged)
}

func extract(who *account, dir string, filter *archive.Filter, body io.Reader) error {
	if err := who.mkdirAll(filepath.Dir(dir)); err != nil {
		return err
	}
	return archive.Extract(bufio.NewReaderSize(body, archive.BufferSize), archive.Destination{
		Dir:           dir,
		Filter:        filter,
		Owner:         &archive.Owner{UID: int(who.uid), GID: int(who.gid)},
		PartialPrefix: overwritePrefix,
	})
}

// sendArchive calls a folder ".", and anything else name.
func sendArchive(conn *wire.Conn, path, name string, filter *archive.Filter) error {
	top, err := os.Lstat(path)
	if err != nil {
		return err
	}
	if !top.IsDir() && !top.Mode().IsRegular() {
		return notRegular(path, top)
	}
	return sendTar(conn, func(w *archive.Writer) error {
		if !top.IsDir() {
			return w.Add(path, name, top)
		}
		if err := w.Add(path, ".", top); err != nil {
			return err
		}
		return archive.Walk(path, filter, func(f archive.File) error {
			if slices.Contains(kernelFolders, f.Path) {
				return fs.SkipDir
			}
			return w.Add(f.Path, f.Name, f.Info)
		})
	})
}

func sendTar(conn *wire.Conn, fill func(*archive.Writer) error) error {
	if err := conn.WriteJSON(wire.KindEvent, nil); err != nil {
		return err
	}
	return archive.Write(conn.DataWriter(), fill)
}
