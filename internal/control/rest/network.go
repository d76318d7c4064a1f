package rest

import (
	"net/http"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/internal/control/service"
)

func (d dialect) networkRoutes() []route {
	return []route{
		{
			pattern: "PUT /sandboxes/{id}/network",
			name:    "setNetwork",
			summary: "Replace a sandbox's egress policy; it is enforced when this returns",
			role:    service.Member,
			handler: typed(d.setNetwork),
		},
		{
			pattern: "PATCH /sandboxes/{id}/network",
			name:    "editNetwork",
			summary: "Replace what a sandbox's egress policy allows and denies, and keep its other parts",
			role:    service.Member,
			handler: typed(d.editNetwork),
		},
		{
			pattern: "GET /sandboxes/{id}/network/log",
			name:    "getEgressLog",
			summary: "List the gateway's newest decisions about a sandbox",
			role:    service.Viewer,
			handler: typed(d.getEgressLog),
		},
		{
			pattern: "POST /sandboxes/{id}/network/allow",
			name:    "allowHost",
			summary: "Open one host in a sandbox's egress policy, and keep the rest",
			role:    service.Member,
			handler: typed(d.allowHost),
		},
		{
			pattern: "GET /egress/refusals",
			name:    "listRefusals",
			summary: "List what the gateway has refused the caller's sandboxes, newest first",
			role:    service.Viewer,
			query:   []string{"sandbox", "cursor", "limit"},
			handler: typed(d.listRefusals),
		},
		{
			pattern: "GET /secrets",
			name:    "listSecrets",
			summary: "List secrets, without their values",
			role:    service.Viewer,
			handler: typed(d.listSecrets),
		},
		{
			pattern: "PUT /secrets/{name}",
			name:    "putSecret",
			summary: "Store a secret that can never be read back. One for the whole tenant needs an admin",
			role:    service.Member,
			query:   []string{"owner"},
			handler: typed(d.putSecret),
		},
		{
			pattern: "DELETE /secrets/{name}",
			name:    "deleteSecret",
			summary: "Delete a secret",
			role:    service.Member,
			status:  http.StatusNoContent,
			query:   []string{"owner"},
			handler: typed(d.deleteSecret),
		},
		{
			pattern: "POST /master-key/reseal",
			name:    "resealSecrets",
			summary: "Encrypt all stored secrets again under the newest master key",
			role:    service.Operator,
			handler: typed(d.resealSecrets),
		},
		{
			pattern: "GET /workload-identity",
			name:    "getWorkloadIdentity",
			summary: "Describe the issuer of sandboxes' identity tokens",
			role:    service.Viewer,
			handler: typed(d.getWorkloadIdentity),
		},
		{
			pattern: "POST /workload-identity/rotate",
			name:    "rotateWorkloadIdentity",
			summary: "Sign sandboxes' identity tokens with the next key",
			role:    service.Operator,
			handler: typed(d.rotateWorkloadIdentity),
		},
	}
}

func (d dialect) setNetwork(r *request, in apitype.Network) (*apitype.Network, error) {
	return d.service.SetNetwork(r.Ctx, r.Caller, r.Param("id"), in, nil)
}

func (d dialect) editNetwork(r *request, in apitype.NetworkEdit) (*apitype.Network, error) {
	return d.service.EditNetwork(r.Ctx, r.Caller, r.Param("id"), in)
}

func (d dialect) getEgressLog(r *request, _ none) (*apitype.DecisionList, error) {
	return d.service.EgressLog(r.Ctx, r.Caller, r.Param("id"))
}

func (d dialect) allowHost(r *request, in apitype.AllowRequest) (*apitype.Network, error) {
	return d.service.AllowHost(r.Ctx, r.Caller, r.Param("id"), in)
}

func (d dialect) listRefusals(r *request, _ none) (*apitype.RefusalList, error) {
	page, err := parsePage(r)
	if err != nil {
		return nil, err
	}
	return d.service.Refusals(r.Ctx, r.Caller, r.Query("sandbox"), page)
}

func (d dialect) listSecrets(r *request, _ none) (*apitype.SecretList, error) {
	return d.service.Secrets(r.Ctx, r.Caller)
}

func (d dialect) putSecret(r *request, in apitype.SecretRequest) (*apitype.Secret, error) {
	return d.service.PutSecret(r.Ctx, r.Caller, r.Query("owner"), r.Param("name"), in)
}

func (d dialect) deleteSecret(r *request, _ none) (*none, error) {
	return nil, d.service.DeleteSecret(r.Ctx, r.Caller, r.Query("owner"), r.Param("name"))
}

func (d dialect) resealSecrets(r *request, _ none) (*apitype.Resealed, error) {
	return d.service.Reseal(r.Ctx, r.Caller)
}

func (d dialect) getWorkloadIdentity(r *request, _ none) (*apitype.WorkloadIdentity, error) {
	return d.service.WorkloadIdentity(r.Ctx, r.Caller)
}

func (d dialect) rotateWorkloadIdentity(
	r *request, in apitype.RotateIdentityRequest,
) (*apitype.WorkloadIdentity, error) {
	return d.service.RotateIdentity(r.Ctx, r.Caller, in)
}
