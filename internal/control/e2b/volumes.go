package e2b

import (
	"net/http"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/internal/control/service"
)

func (d dialect) volumeRoutes() []route {
	return []route{
		{
			pattern: "POST /volumes",
			name:    "createVolume",
			role:    service.Member,
			status:  http.StatusCreated,
			handle:  typed(d.createVolume),
		},
		{
			pattern: "GET /volumes",
			name:    "listVolumes",
			role:    service.Viewer,
			handle:  typed(d.listVolumes),
		},
		{
			pattern: "GET /volumes/{volume}",
			name:    "getVolume",
			role:    service.Member,
			handle:  typed(d.getVolume),
		},
		{
			pattern: "DELETE /volumes/{volume}",
			name:    "deleteVolume",
			role:    service.Member,
			status:  http.StatusNoContent,
			handle:  d.deleteVolume,
		},
	}
}

func viewVolume(v apitype.Volume) object { return object{"volumeID": v.ID, "name": v.Name} }

func (d dialect) createVolume(r *request, in struct{ Name string }) (any, error) {
	v, err := d.service.CreateVolume(r.Ctx, r.Caller, apitype.VolumeRequest{Name: in.Name})
	if err != nil {
		return nil, err
	}
	return d.volumeWithToken(r, v.ID)
}

func (d dialect) listVolumes(r *request, _ none) (any, error) {
	list, err := d.service.Volumes(r.Ctx, r.Caller)
	if err != nil {
		return nil, err
	}
	return each(list.Volumes, viewVolume), nil
}

func (d dialect) getVolume(r *request, _ none) (any, error) {
	return d.volumeWithToken(r, r.Param("volume"))
}

func (d dialect) volumeWithToken(r *request, ref string) (any, error) {
	v, token, err := d.service.VolumeWithToken(r.Ctx, r.Caller, ref)
	if err != nil {
		return nil, err
	}
	o := viewVolume(*v)
	o["token"] = token
	return o, nil
}

func (d dialect) deleteVolume(r *request) error {
	return d.service.DeleteVolume(r.Ctx, r.Caller, r.Param("volume"))
}
