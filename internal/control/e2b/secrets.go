package e2b

import (
	"net/http"
	"slices"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/internal/control/service"
	"github.com/hearth-sandbox/hearth/internal/lib/fault"
)

func (d dialect) secretRoutes() []route {
	return []route{
		{
			pattern: "POST /secrets",
			name:    "putSecret",
			role:    service.Member,
			status:  http.StatusCreated,
			handle:  typed(d.createSecret),
		},
		{
			pattern: "GET /secrets",
			name:    "listSecrets",
			role:    service.Viewer,
			handle:  typed(d.listSecrets),
		},
		{
			pattern: "GET /secrets/{name}",
			name:    "getSecret",
			role:    service.Viewer,
			handle:  typed(d.getSecret),
		},
		{
			pattern: "POST /secrets/{name}",
			name:    "putSecret",
			role:    service.Member,
			handle:  typed(d.updateSecret),
		},
		{
			pattern: "DELETE /secrets/{name}",
			name:    "deleteSecret",
			role:    service.Member,
			status:  http.StatusNoContent,
			handle:  d.deleteSecret,
		},
	}
}

type secretBody struct {
	Value    string            `json:"value"`
	Metadata map[string]string `json:"metadata"`
}

type createSecretRequest struct {
	Name string `json:"name"`
	secretBody
	RandomizedPlaceholder bool `json:"randomizedPlaceholder"`
}

func viewSecret(s apitype.Secret) object {
	return object{
		"secretID": s.ID, "name": s.Name, "currentVersion": s.Version, "metadata": s.Metadata,
		"createdAt": s.CreatedAt, "updatedAt": s.UpdatedAt,
	}
}

func (d dialect) createSecret(r *request, in createSecretRequest) (any, error) {
	if err := unsupported("randomized placeholders", in.RandomizedPlaceholder); err != nil {
		return nil, err
	}
	return d.putSecret(r, apitype.Secret{Name: in.Name}, in.secretBody, new(0))
}

func (d dialect) listSecrets(r *request, _ none) (any, error) {
	list, err := d.service.Secrets(r.Ctx, r.Caller)
	if err != nil {
		return nil, err
	}
	return pageOf(r, list.Secrets, viewSecret)
}

func (d dialect) getSecret(r *request, _ none) (any, error) {
	secret, err := d.findSecret(r, r.Param("name"))
	if err != nil {
		return nil, err
	}
	o := viewSecret(*secret)
	if r.Query("includePlaceholder") == "true" {
		o["placeholder"] = "${e2b.secrets." + secret.Name + "}"
	}
	return o, nil
}

func (d dialect) updateSecret(r *request, in secretBody) (any, error) {
	secret, err := d.findSecret(r, r.Param("name"))
	if err != nil {
		return nil, err
	}
	return d.putSecret(r, *secret, in, nil)
}

func (d dialect) deleteSecret(r *request) error {
	secret, err := d.findSecret(r, r.Param("name"))
	if err != nil {
		return err
	}
	return d.service.DeleteSecret(r.Ctx, r.Caller, secret.Owner, secret.Name)
}

func (d dialect) findSecret(r *request, nameOrID string) (*apitype.Secret, error) {
	list, err := d.service.Secrets(r.Ctx, r.Caller)
	if err != nil {
		return nil, err
	}
	for _, secret := range slices.Backward(list.Secrets) { // an owner's comes after the tenant's, and wins
		isUsable := secret.Owner == "" || secret.Owner == r.Caller.Owner
		if secret.ID == nameOrID || secret.Name == nameOrID && isUsable {
			return &secret, nil
		}
	}
	return nil, fault.New(apitype.CodeNotFound, "there is no secret %.200q", nameOrID)
}

func (d dialect) putSecret(r *request, to apitype.Secret, in secretBody, ifVersion *int) (any, error) {
	req := apitype.SecretRequest{Value: in.Value, Metadata: in.Metadata, IfVersion: ifVersion}
	secret, err := d.service.PutSecret(r.Ctx, r.Caller, to.Owner, to.Name, req)
	if err != nil {
		return nil, err
	}
	return viewSecret(*secret), nil
}
