package rest

import (
	"net/http"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/internal/control/httpio"
	"github.com/hearth-sandbox/hearth/internal/control/service"
)

func (d dialect) folderRoutes() []route {
	return []route{
		{
			pattern: "PUT /sandboxes/{id}/files/archive",
			name:    "writeArchive",
			summary: "Add a tar's files to a directory, creating it and its parents",
			role:    service.Member,
			status:  http.StatusNoContent,
			query:   []string{"path", "user", "exclude"},
			handler: typed(d.writeArchive),
		},
		{
			pattern: "GET /sandboxes/{id}/files/archive",
			name:    "readArchive",
			summary: "Read a directory as a tar, or only what has changed in it since a snapshot",
			role:    service.Member,
			query:   []string{"path", "user", "exclude", "since"},
			handler: typed(d.readArchive),
		},
		{
			pattern: "GET /sandboxes/{id}/files/changes",
			name:    "listFileChanges",
			summary: "List what has changed in a directory since a snapshot",
			role:    service.Member,
			query:   []string{"path", "user", "exclude", "since", "cursor", "limit"},
			handler: typed(d.listFileChanges),
		},
	}
}

func folderOf(r *request) service.Folder {
	return service.Folder{
		Sandbox: r.Param("id"), Path: r.Query("path"), User: r.Query("user"),
		Exclude: r.Values("exclude"), Since: r.Query("since"),
	}
}

func (d dialect) writeArchive(r *request, _ rawBytes) (*none, error) {
	return nil, d.service.WriteArchive(r.Ctx, r.Caller, folderOf(r), httpio.Body(r.HTTP))
}

func (d dialect) readArchive(r *request, _ none) (*rawBytes, error) {
	tar, err := d.service.ReadArchive(r.Ctx, r.Caller, folderOf(r))
	if err != nil {
		return nil, err
	}
	httpio.Download(r.HTTP, tar)
	return nil, nil
}

func (d dialect) listFileChanges(r *request, _ none) (*apitype.FileChangeList, error) {
	page, err := parsePage(r)
	if err != nil {
		return nil, err
	}
	return d.service.FileChanges(r.Ctx, r.Caller, folderOf(r), page)
}
