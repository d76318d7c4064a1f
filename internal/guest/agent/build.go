package agent

import (
	"archive/tar"
	"bufio"
	"cmp"
	"errors"
	"io"
	"os"
	"path"
	"strconv"
	"strings"
	"time"

	"github.com/hearth-sandbox/hearth/internal/guest/layer"
	"github.com/hearth-sandbox/hearth/internal/guest/wire"
	"github.com/hearth-sandbox/hearth/internal/lib/bulk"
)

// diff sends what has changed since the last call. The first only looks.
func (a *agent) diff(conn *wire.Conn) (err error) {
	if a.root == nil {
		return errors.New("this sandbox was not started from layers, so it cannot tell what has changed")
	}
	a.seenMu.Lock()
	defer a.seenMu.Unlock()
	if a.seen == nil {
		a.seen, err = layer.Diff(a.root.upperPath(), nil, nil)
		return err
	}
	w := bufio.NewWriterSize(conn.SparseWriter(), bulk.Size/4)
	a.seen, err = layer.Diff(a.root.upperPath(), a.seen, w)
	if err != nil {
		return err
	}
	return w.Flush()
}

// unpack applies a layer or, given a path, copies an archive's files there as a Dockerfile's COPY does.
func unpack(req *wire.Request, body io.Reader) error {
	if req.Path == "" {
		return layer.Apply(body, layer.Options{})
	}
	db := readAccounts()
	who, err := db.lookup(req.User)
	if err != nil {
		return err
	}
	homeUser, err := db.lookup(cmp.Or(req.HomeUser, "root"))
	if err != nil {
		return err
	}
	if _, err := strconv.Atoi(req.User); err == nil {
		who.gid = who.uid
	}
	dir := homeUser.resolve(req.Path)
	var rename string
	if info, err := os.Stat(dir); req.Single && !strings.HasSuffix(req.Path, "/") && (err != nil || !info.IsDir()) {
		dir, rename = path.Split(dir)
	}
	if err := who.mkdirAll(path.Clean(dir)); err != nil {
		return err
	}
	return layer.Apply(body, layer.Options{Plain: true, Edit: func(h *tar.Header) {
		h.Name = path.Join(dir, cmp.Or(rename, h.Name))
		h.Uid, h.Gid = int(who.uid), int(who.gid)
		h.ModTime = time.Now()
		if req.Mode != nil {
			h.Mode = int64(*req.Mode)
		}
	}})
}
