package rest

import (
	"net/http"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/internal/control/service"
)

func (d dialect) imageRoutes() []route {
	return []route{
		{
			pattern: "POST /images",
			name:    "pullImage",
			summary: "Look an image up in its registry now, and store it",
			role:    service.Member,
			status:  http.StatusAccepted,
			handler: typed(d.pullImage),
		},
		{
			pattern: "GET /images",
			name:    "listImages",
			summary: "List the images that the tenant has pulled",
			role:    service.Viewer,
			query:   []string{"limit", "cursor"},
			handler: typed(d.listImages),
		},
		{
			pattern: "DELETE /images",
			name:    "deleteImage",
			summary: "Delete a pulled image and its pools",
			role:    service.User,
			status:  http.StatusNoContent,
			query:   []string{"image"},
			handler: typed(d.deleteImage),
		},
		{
			pattern: "PUT /pools",
			name:    "setImagePool",
			summary: "Size an image's pool, after pulling the image if need be",
			role:    service.Operator,
			query:   []string{"image"},
			handler: typed(d.setImagePool),
		},
		{
			pattern: "PUT /registries/{host}",
			name:    "putRegistry",
			summary: "Store the credentials for a registry",
			role:    service.Admin,
			handler: typed(d.putRegistry),
		},
		{
			pattern: "GET /registries",
			name:    "listRegistries",
			summary: "List the credentials that the tenant's pulls use",
			role:    service.Viewer,
			handler: typed(d.listRegistries),
		},
		{
			pattern: "DELETE /registries/{host}",
			name:    "deleteRegistry",
			summary: "Delete the credentials for a registry",
			role:    service.Admin,
			status:  http.StatusNoContent,
			handler: typed(d.deleteRegistry),
		},
	}
}

func (d dialect) pullImage(r *request, in apitype.PullRequest) (*apitype.Build, error) {
	return d.service.PullImage(r.Ctx, r.Caller, in.Image)
}

func (d dialect) listImages(r *request, _ none) (*apitype.ImageList, error) {
	page, err := parsePage(r)
	if err != nil {
		return nil, err
	}
	return d.service.Images(r.Ctx, r.Caller, page)
}

func (d dialect) deleteImage(r *request, _ none) (*none, error) {
	return nil, d.service.DeleteImage(r.Ctx, r.Caller, r.Query("image"))
}

func (d dialect) setImagePool(r *request, in apitype.PoolRequest) (*apitype.Pool, error) {
	return d.service.SetImagePool(r.Ctx, r.Caller, r.Query("image"), in)
}

func (d dialect) putRegistry(r *request, in apitype.RegistryRequest) (*apitype.Registry, error) {
	return d.service.PutRegistry(r.Ctx, r.Caller, r.Param("host"), in)
}

func (d dialect) listRegistries(r *request, _ none) (*apitype.RegistryList, error) {
	return d.service.Registries(r.Ctx, r.Caller)
}

func (d dialect) deleteRegistry(r *request, _ none) (*none, error) {
	return nil, d.service.DeleteRegistry(r.Ctx, r.Caller, r.Param("host"))
}
