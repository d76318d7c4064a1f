package rest

import (
	"fmt"
	"net/http"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/internal/control/httpio"
	"github.com/hearth-sandbox/hearth/internal/control/service"
	"github.com/hearth-sandbox/hearth/internal/guest/wire"
)

func (d dialect) fileRoutes() []route {
	return []route{
		{
			pattern: "PUT /sandboxes/{id}/files",
			name:    "writeFile",
			summary: "Write a file, creating its parents",
			role:    service.Member,
			query:   []string{"path", "user", "mode", "modified_at"},
			handler: typed(d.writeFile),
		},
		{
			pattern: "GET /sandboxes/{id}/files",
			name:    "readFile",
			summary: "Read a file",
			role:    service.Member,
			query:   []string{"path", "user"},
			handler: typed(d.readFile),
		},
		{
			pattern: "DELETE /sandboxes/{id}/files",
			name:    "removeFile",
			summary: "Remove a file or a tree",
			role:    service.Member,
			status:  http.StatusNoContent,
			query:   []string{"path", "user"},
			handler: typed(d.removeFile),
		},
		{
			pattern: "GET /sandboxes/{id}/files/list",
			name:    "listFiles",
			summary: "List a directory",
			role:    service.Member,
			query:   []string{"path", "user", "depth"},
			handler: typed(d.listFiles),
		},
		{
			pattern: "GET /sandboxes/{id}/files/stat",
			name:    "statFile",
			summary: "Describe a file",
			role:    service.Member,
			query:   []string{"path", "user"},
			handler: typed(d.statFile),
		},
		{
			pattern: "POST /sandboxes/{id}/files/mkdir",
			name:    "makeDirectory",
			summary: "Create a directory and its parents",
			role:    service.Member,
			status:  http.StatusCreated,
			query:   []string{"path", "user"},
			handler: typed(d.makeDirectory),
		},
		{
			pattern: "POST /sandboxes/{id}/files/move",
			name:    "moveFile",
			summary: "Rename a file or a directory",
			role:    service.Member,
			query:   []string{"path", "to", "user"},
			handler: typed(d.moveFile),
		},
	}
}

func fileRequest(r *request, op wire.Op) *wire.Request {
	return &wire.Request{Op: op, Path: r.Query("path"), User: r.Query("user"), Destination: r.Query("to")}
}

func viewFile(e wire.Entry) apitype.File {
	f := apitype.File{
		Path: e.Path, Type: "file", Size: e.Size, Mode: fmt.Sprintf("%04o", e.Mode),
		Owner: e.Owner, Group: e.Group, ModifiedAt: e.Modified, Target: e.Target, Resolved: e.Resolved,
	}
	if e.Target != "" {
		f.Type = "symlink"
	} else if e.Dir {
		f.Type = "directory"
	}
	return f
}

func (d dialect) writeFile(r *request, _ rawBytes) (*apitype.File, error) {
	mode, err := parseMode(r)
	if err != nil {
		return nil, err
	}
	req := fileRequest(r, wire.OpWrite)
	req.Mode = mode
	req.Modified, err = parseTime(r, "modified_at")
	if err != nil {
		return nil, err
	}
	var entry wire.Entry
	if err := d.upload(r, req, &entry); err != nil {
		return nil, err
	}
	return new(viewFile(entry)), nil
}

func (d dialect) readFile(r *request, _ none) (*rawBytes, error) {
	call, err := d.service.Begin(r.Ctx, r.Caller, r.Param("id"), fileRequest(r, wire.OpRead), nil)
	if err != nil {
		return nil, err
	}
	httpio.Download(r.HTTP, call.Data())
	return nil, nil
}

func (d dialect) removeFile(r *request, _ none) (*none, error) {
	return nil, d.call(r, fileRequest(r, wire.OpRemove), nil)
}

func (d dialect) listFiles(r *request, _ none) (*apitype.FileList, error) {
	depth, err := r.Int("depth", 0)
	if err != nil {
		return nil, err
	}
	req := fileRequest(r, wire.OpReadDir)
	req.Depth = depth
	entries, err := d.service.ReadDir(r.Ctx, r.Caller, r.Param("id"), req)
	if err != nil {
		return nil, err
	}
	list := &apitype.FileList{Files: make([]apitype.File, len(entries))}
	for i, entry := range entries {
		list.Files[i] = viewFile(entry)
	}
	return list, nil
}

func (d dialect) statFile(r *request, _ none) (*apitype.File, error) {
	return d.callForFile(r, wire.OpStat)
}

func (d dialect) makeDirectory(r *request, _ none) (*apitype.File, error) {
	return d.callForFile(r, wire.OpMkdir)
}

func (d dialect) moveFile(r *request, _ none) (*apitype.File, error) {
	return d.callForFile(r, wire.OpMove)
}

func (d dialect) callForFile(r *request, op wire.Op) (*apitype.File, error) {
	var entry wire.Entry
	if err := d.call(r, fileRequest(r, op), &entry); err != nil {
		return nil, err
	}
	return new(viewFile(entry)), nil
}
