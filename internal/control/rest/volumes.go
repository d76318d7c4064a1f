package rest

import (
	"net/http"
	"strconv"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/internal/control/httpio"
	"github.com/hearth-sandbox/hearth/internal/control/service"
	"github.com/hearth-sandbox/hearth/internal/guest/wire"
	"github.com/hearth-sandbox/hearth/internal/volume"
)

func (d dialect) volumeRoutes() []route {
	return []route{
		{
			pattern: "POST /volumes",
			name:    "createVolume",
			summary: "Create a volume",
			role:    service.Member,
			status:  http.StatusCreated,
			headers: []string{idempotencyKey},
			handler: typed(d.createVolume),
		},
		{
			pattern: "GET /volumes",
			name:    "listVolumes",
			summary: "List volumes",
			role:    service.Viewer,
			handler: typed(d.listVolumes),
		},
		{
			pattern: "GET /volumes/{volume}",
			name:    "getVolume",
			summary: "Describe a volume",
			role:    service.Viewer,
			handler: typed(d.getVolume),
		},
		{
			pattern: "DELETE /volumes/{volume}",
			name:    "deleteVolume",
			summary: "Delete a volume that no sandbox has",
			role:    service.Member,
			status:  http.StatusNoContent,
			handler: typed(d.deleteVolume),
		},
		{
			pattern: "PUT /volumes/{volume}/files",
			name:    "writeVolumeFile",
			summary: "Write a file, creating its parents",
			role:    service.Member,
			query:   []string{"path", "mode"},
			handler: typed(d.writeVolumeFile),
		},
		{
			pattern: "GET /volumes/{volume}/files",
			name:    "readVolumeFile",
			summary: "Read a file",
			role:    service.Member,
			query:   []string{"path"},
			handler: typed(d.readVolumeFile),
		},
		{
			pattern: "DELETE /volumes/{volume}/files",
			name:    "removeVolumeFile",
			summary: "Remove a file or a tree",
			role:    service.Member,
			status:  http.StatusNoContent,
			query:   []string{"path"},
			handler: typed(d.removeVolumeFile),
		},
		{
			pattern: "GET /volumes/{volume}/files/list",
			name:    "listVolumeFiles",
			summary: "List a directory",
			role:    service.Member,
			query:   []string{"path", "depth", "cursor", "limit"},
			handler: typed(d.listVolumeFiles),
		},
	}
}

func (d dialect) createVolume(r *request, in apitype.VolumeRequest) (*apitype.Volume, error) {
	in.IdempotencyKey = r.Header(idempotencyKey)
	return d.service.CreateVolume(r.Ctx, r.Caller, in)
}

func (d dialect) listVolumes(r *request, _ none) (*apitype.VolumeList, error) {
	return d.service.Volumes(r.Ctx, r.Caller)
}

func (d dialect) getVolume(r *request, _ none) (*apitype.Volume, error) {
	return d.service.Volume(r.Ctx, r.Caller, r.Param("volume"))
}

func (d dialect) deleteVolume(r *request, _ none) (*none, error) {
	return nil, d.service.DeleteVolume(r.Ctx, r.Caller, r.Param("volume"))
}

// volumePath opens the route's volume, and returns the path that the request names in it.
func (d dialect) volumePath(r *request) (*service.VolumeFiles, string, error) {
	files, err := d.service.VolumeFiles(r.Ctx, r.Caller, r.Param("volume"))
	if err != nil {
		return nil, "", err
	}
	path := r.Query("path")
	if path == "" {
		return nil, "", invalid("path is required")
	}
	return files, path, nil
}

func (d dialect) writeVolumeFile(r *request, _ rawBytes) (*apitype.File, error) {
	files, path, err := d.volumePath(r)
	if err != nil {
		return nil, err
	}
	mode, err := parseMode(r)
	if err != nil {
		return nil, err
	}
	entry, err := files.WriteFile(path, volume.Attributes{Mode: mode}, httpio.Body(r.HTTP))
	if err != nil {
		return nil, err
	}
	return new(viewVolumeEntry(entry)), nil
}

func (d dialect) readVolumeFile(r *request, _ none) (*rawBytes, error) {
	files, path, err := d.volumePath(r)
	if err != nil {
		return nil, err
	}
	file, err := files.Open(path)
	if err != nil {
		return nil, err
	}
	httpio.Download(r.HTTP, file)
	return nil, nil
}

func (d dialect) removeVolumeFile(r *request, _ none) (*none, error) {
	files, path, err := d.volumePath(r)
	if err != nil {
		return nil, err
	}
	return nil, files.Remove(path)
}

func (d dialect) listVolumeFiles(r *request, _ none) (*apitype.FileList, error) {
	files, path, err := d.volumePath(r)
	if err != nil {
		return nil, err
	}
	depth, err := r.Int("depth", 0)
	if err != nil {
		return nil, err
	}
	page, err := parsePage(r)
	if err != nil {
		return nil, err
	}
	entries, next, err := files.List(path, depth, page)
	if err != nil {
		return nil, err
	}
	list := &apitype.FileList{Files: make([]apitype.File, len(entries)), Next: next}
	for i, entry := range entries {
		list.Files[i] = viewVolumeEntry(entry)
	}
	return list, nil
}

func viewVolumeEntry(e volume.Entry) apitype.File {
	return viewFile(wire.Entry{
		Path: e.Name, Dir: e.IsDir(), Size: e.Size, Mode: e.Mode & 0o7777, Modified: e.Modified, Target: e.Target,
		Owner: strconv.Itoa(int(e.UID)), Group: strconv.Itoa(int(e.GID)),
	})
}
