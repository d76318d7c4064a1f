package rest

import (
	"net/http"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/internal/control/service"
)

func (d dialect) overviewRoutes() []route {
	return []route{
		{
			pattern: "GET /overview",
			name:    "getOverview",
			summary: "Sum up this API node's recent creates, the demand on pools, and the states of sandboxes",
			role:    service.Viewer,
			handler: typed(d.getOverview),
		},
		{
			pattern: "GET /whoami",
			name:    "getIdentity",
			summary: "Describe the caller's own key",
			role:    service.Viewer,
			handler: typed(d.getIdentity),
		},
		{
			pattern: "DELETE /session",
			name:    "endSession",
			summary: "Sign out. A key that is no session stays valid",
			role:    service.Viewer,
			status:  http.StatusNoContent,
			handler: typed(d.endSession),
		},
	}
}

func (d dialect) getOverview(r *request, _ none) (*apitype.Overview, error) {
	return d.service.Overview(r.Ctx, r.Caller)
}

func (d dialect) getIdentity(r *request, _ none) (*apitype.Identity, error) {
	return d.service.Identity(r.Caller)
}

func (d dialect) endSession(r *request, _ none) (*none, error) {
	return nil, d.service.EndSession(r.Ctx, r.Caller)
}
