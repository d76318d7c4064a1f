package service

import (
	"archive/tar"
	"context"
	"io"
	"path"
	"strings"
	"time"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/internal/guest/wire"
	"github.com/hearth-sandbox/hearth/internal/lib/archive"
	"github.com/hearth-sandbox/hearth/internal/lib/bulk"
	"github.com/hearth-sandbox/hearth/internal/lib/fault"
)

// oldAgent moves a folder with a call for each file, for an agent in a snapshot that is older than archives.
type oldAgent struct {
	service *Service
	ctx     context.Context
	caller  Caller
	Folder
}

func (a oldAgent) request(op wire.Op, name string) *wire.Request {
	return &wire.Request{Op: op, Path: path.Join(a.Path, name), User: a.User}
}

func (a oldAgent) extract(from io.Reader) error {
	filter, err := archive.Excluding(a.Exclude)
	if err != nil {
		return err
	}
	if err := a.mkdir("."); err != nil {
		return err
	}
	var top wire.Entry
	if err := a.service.Do(a.ctx, a.caller, a.Sandbox, a.request(wire.OpStat, "."), &top); err != nil {
		return err
	}
	a.Path = top.Path
	return archive.Read(from, filter, func(h *tar.Header, content io.Reader) error {
		at := path.Join(a.Path, h.Name)
		switch h.Typeflag {
		case tar.TypeDir:
			return a.mkdir(h.Name)
		case tar.TypeSymlink:
			return a.run("ln", "-sfn", "--", h.Linkname, at)
		case tar.TypeLink:
			return a.run("ln", "-f", "--", path.Join(a.Path, h.Linkname), at)
		case tar.TypeReg, tar.TypeCont, tar.TypeGNUSparse:
			return a.write(h, content)
		}
		return nil
	})
}

func (a oldAgent) mkdir(name string) error {
	err := a.service.Do(a.ctx, a.caller, a.Sandbox, a.request(wire.OpMkdir, name), nil)
	if fault.Is(err, apitype.CodeExists) {
		return nil
	}
	return err
}

func (a oldAgent) write(h *tar.Header, content io.Reader) error {
	req := a.request(wire.OpWrite, h.Name)
	req.Mode = new(uint32(h.Mode & 0o777))
	call, err := a.service.Open(a.ctx, a.caller, a.Sandbox, req)
	if err != nil {
		return err
	}
	return call.Upload(content, nil)
}

func (a oldAgent) run(argv ...string) error {
	req := &wire.Request{Op: wire.OpExec, User: a.User, Exec: &wire.Exec{Argv: argv, Cwd: "/", Timeout: time.Minute}}
	command, err := a.service.Stream(a.ctx, a.caller, a.Sandbox, req)
	if err != nil {
		return err
	}
	defer command.Close()
	exit, err := command.Follow(func(wire.Frame) error { return nil })
	if err == nil && exit.Code != 0 {
		return invalid("cannot make the link %.200q: ln exited with %d", argv[len(argv)-1], exit.Code)
	}
	return err
}

func (a oldAgent) archive() (io.ReadCloser, error) {
	filter, err := archive.Excluding(a.Exclude)
	if err != nil {
		return nil, err
	}
	entries, err := a.list()
	if err != nil {
		return nil, err
	}
	r, w := io.Pipe()
	go func() { _ = w.CloseWithError(a.writeTar(tar.NewWriter(w), entries, filter)) }()
	return r, nil
}

// named is an entry with its name in the archive.
type named struct {
	name string
	wire.Entry
}

func (a oldAgent) list() ([]named, error) {
	var top wire.Entry
	if err := a.service.Do(a.ctx, a.caller, a.Sandbox, a.request(wire.OpStat, "."), &top); err != nil {
		return nil, err
	}
	if top.Target != "" { // the link is followed, and its own mode means nothing
		top.Target = ""
		top.Mode = 0o755
	}
	if !top.Dir {
		return []named{{path.Base(top.Path), top}}, nil
	}
	req := a.request(wire.OpReadDir, ".")
	req.Depth = maxListingDepth
	below, err := a.service.ReadDir(a.ctx, a.caller, a.Sandbox, req)
	entries := []named{{".", top}}
	for _, e := range below {
		entries = append(entries, named{path.Clean("./" + strings.TrimPrefix(e.Path, top.Path)), e})
	}
	return entries, err
}

func (a oldAgent) writeTar(w *tar.Writer, entries []named, filter *archive.Filter) error {
	for _, e := range entries {
		ignored, err := filter.Ignores(e.name)
		if err == nil && !ignored {
			err = a.add(w, e)
		}
		if err != nil {
			return err
		}
	}
	return w.Close()
}

func (a oldAgent) add(w *tar.Writer, e named) error {
	h := &tar.Header{Name: e.name, Mode: int64(e.Mode), ModTime: e.Modified.Truncate(time.Second), Linkname: e.Target}
	switch {
	case e.Target != "":
		h.Typeflag = tar.TypeSymlink
		return w.WriteHeader(h)
	case e.Dir:
		h.Typeflag = tar.TypeDir
		return w.WriteHeader(h)
	}
	var opened wire.Entry
	req := &wire.Request{Op: wire.OpRead, Path: e.Path, User: a.User}
	call, err := a.service.Begin(a.ctx, a.caller, a.Sandbox, req, &opened)
	if fault.Is(err, apitype.CodeInvalid) && e.Size == 0 { // a socket, a FIFO or a device
		return nil
	}
	if err != nil {
		return err
	}
	defer call.Close()
	h.Size = opened.Size
	if err := w.WriteHeader(h); err != nil {
		return err
	}
	return bulk.Copy(w, call.Data())
}
