package rest

import (
	"net/http"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/internal/control/service"
)

func (d dialect) tenantRoutes() []route {
	return []route{
		{
			pattern: "GET /tenants",
			name:    "listTenants",
			summary: "List the caller's subtree",
			role:    service.Viewer,
			query:   []string{"cursor", "limit"},
			handler: typed(d.listTenants),
		},
		{
			pattern: "GET /tenants/{tenant:*}",
			name:    "getTenant",
			summary: "Describe a tenant; the root's path is empty",
			role:    service.Viewer,
			handler: typed(d.getTenant),
		},
		{
			pattern: "PUT /tenants/{tenant:*}",
			name:    "putTenant",
			summary: "Create a tenant below the caller's, or replace its limits and policy",
			role:    service.Admin,
			handler: typed(d.putTenant),
		},
		{
			pattern: "DELETE /tenants/{tenant:*}",
			name:    "deleteTenant",
			summary: "Delete an empty tenant",
			role:    service.Admin,
			status:  http.StatusNoContent,
			handler: typed(d.deleteTenant),
		},
		{
			pattern: "PATCH /retention",
			name:    "setRetention",
			summary: "Set how long the caller's tenant keeps new snapshots and newly suspended sandboxes",
			role:    service.Admin,
			handler: typed(d.setRetention),
		},
		{
			pattern: "POST /keys",
			name:    "createKey",
			summary: "Make an API key",
			role:    service.Admin,
			status:  http.StatusCreated,
			headers: []string{idempotencyKey},
			handler: typed(d.createKey),
		},
		{
			pattern: "GET /keys",
			name:    "listKeys",
			summary: "List API keys",
			role:    service.Admin,
			handler: typed(d.listKeys),
		},
		{
			pattern: "DELETE /keys/{key}",
			name:    "revokeKey",
			summary: "Revoke an API key and end its streams",
			role:    service.Admin,
			status:  http.StatusNoContent,
			handler: typed(d.revokeKey),
		},
	}
}

func (d dialect) listTenants(r *request, _ none) (*apitype.TenantList, error) {
	page, err := parsePage(r)
	if err != nil {
		return nil, err
	}
	return d.service.Tenants(r.Ctx, r.Caller, page)
}

func (d dialect) getTenant(r *request, _ none) (*apitype.Tenant, error) {
	return d.service.Tenant(r.Ctx, r.Caller, r.Param("tenant"))
}

func (d dialect) putTenant(r *request, in apitype.TenantRequest) (*apitype.Tenant, error) {
	return d.service.PutTenant(r.Ctx, r.Caller, r.Param("tenant"), in)
}

func (d dialect) deleteTenant(r *request, _ none) (*none, error) {
	return nil, d.service.DeleteTenant(r.Ctx, r.Caller, r.Param("tenant"))
}

func (d dialect) setRetention(r *request, in apitype.Retention) (*apitype.Tenant, error) {
	return d.service.SetRetention(r.Ctx, r.Caller, in)
}

func (d dialect) createKey(r *request, in apitype.KeyRequest) (*apitype.Key, error) {
	in.IdempotencyKey = r.Header(idempotencyKey)
	return d.service.CreateKey(r.Ctx, r.Caller, in)
}

func (d dialect) listKeys(r *request, _ none) (*apitype.KeyList, error) {
	return d.service.Keys(r.Ctx, r.Caller)
}

func (d dialect) revokeKey(r *request, _ none) (*none, error) {
	return nil, d.service.RevokeKey(r.Ctx, r.Caller, r.Param("key"))
}
