package rest

import (
	"context"
	"net/http"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/internal/control/httpio"
	"github.com/hearth-sandbox/hearth/internal/control/service"
)

func (d dialect) composeRoutes() []route {
	return []route{
		{
			pattern: "POST /projects",
			name:    "createProject",
			summary: "Start the services of a Compose file, or say what the caller must send or wait for first",
			role:    service.Member,
			handler: typed(d.createProject),
		},
		{
			pattern: "GET /projects/{project}",
			name:    "getProject",
			summary: "Describe the services of a Compose project",
			role:    service.Viewer,
			handler: typed(d.getProject),
		},
		{
			pattern: "DELETE /projects/{project}",
			name:    "deleteProject",
			summary: "Delete every service of a Compose project",
			role:    service.Member,
			status:  http.StatusNoContent,
			handler: typed(d.deleteProject),
		},
	}
}

// createProject gives up if its client does, since a health check may take minutes and nobody would get the sandboxes.
func (d dialect) createProject(r *request, in apitype.ComposeRequest) (*apitype.ComposeReply, error) {
	ctx, cancel := context.WithCancelCause(r.Ctx)
	defer cancel(nil)
	stopWatching := httpio.Watch(r.HTTP, func() { cancel(errHungUp) })
	defer stopWatching()
	return d.service.Compose(ctx, r.Caller, in)
}

func (d dialect) getProject(r *request, _ none) (*apitype.Project, error) {
	return d.service.Project(r.Ctx, r.Caller, r.Param("project"))
}

func (d dialect) deleteProject(r *request, _ none) (*none, error) {
	return nil, d.service.DeleteProject(r.Ctx, r.Caller, r.Param("project"))
}
