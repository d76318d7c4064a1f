package client

import (
	"context"

	"github.com/hearth-sandbox/hearth/apitype"
)

// The parts of a policy.
//
//nolint:revive // apitype documents each of them
type (
	RequestRule      = apitype.RequestRule
	BasicCredential  = apitype.BasicCredential
	AWSCredential    = apitype.AWSCredential
	OAuth2Credential = apitype.OAuth2Credential
)

// SetNetwork replaces a sandbox's policy, and returns once it is enforced.
func (c *Client) SetNetwork(ctx context.Context, id string, policy Network) (*Network, error) {
	return call[Network](ctx, c, request{method: "PUT", path: path("sandboxes", id, "network"), json: policy})
}

// EditNetwork replaces what a sandbox's policy allows and denies, and keeps its other parts.
func (c *Client) EditNetwork(ctx context.Context, id string, edit NetworkEdit) (*Network, error) {
	return call[Network](ctx, c, request{method: "PATCH", path: path("sandboxes", id, "network"), json: edit})
}

// EgressLog returns a sandbox's newest decisions. They outlive it by a day.
func (c *Client) EgressLog(ctx context.Context, id string) (*DecisionList, error) {
	return call[DecisionList](ctx, c, request{method: "GET", path: path("sandboxes", id, "network", "log")})
}

// AllowHost opens one host in a sandbox's policy, and returns the policy once it is enforced.
func (c *Client) AllowHost(ctx context.Context, id, host string) (*Network, error) {
	body := apitype.AllowRequest{Host: host}
	return call[Network](ctx, c, request{method: "POST", path: path("sandboxes", id, "network", "allow"), json: body})
}

// Refusals returns a page of what the gateway has refused, newest first. An empty sandbox stands for all.
func (c *Client) Refusals(ctx context.Context, sandbox, cursor string) (*apitype.RefusalList, error) {
	return call[apitype.RefusalList](ctx, c, request{
		method: "GET", path: path("egress", "refusals"), query: params("sandbox", sandbox, "cursor", cursor),
	})
}

// PutSecret stores or replaces a secret.
func (c *Client) PutSecret(ctx context.Context, name string, req SecretRequest) (*Secret, error) {
	return c.PutSecretOf(ctx, "", name, req)
}

// PutSecretOf is PutSecret for a secret that only one owner's sandboxes use. The owner may be apitype.OwnerMe.
func (c *Client) PutSecretOf(ctx context.Context, owner, name string, req SecretRequest) (*Secret, error) {
	r := request{method: "PUT", path: path("secrets", name), query: params("owner", owner), json: req}
	return call[Secret](ctx, c, r)
}

// Secrets lists the secrets that the caller's sandboxes can use.
func (c *Client) Secrets(ctx context.Context) (*SecretList, error) {
	return call[SecretList](ctx, c, request{method: "GET", path: path("secrets")})
}

// DeleteSecret removes a secret.
func (c *Client) DeleteSecret(ctx context.Context, name string) error {
	return c.DeleteSecretOf(ctx, "", name)
}

// DeleteSecretOf removes a secret that PutSecretOf has stored.
func (c *Client) DeleteSecretOf(ctx context.Context, owner, name string) error {
	return c.send(ctx, request{method: "DELETE", path: path("secrets", name), query: params("owner", owner)})
}

// Reseal encrypts everything again under the first key of the master key file.
func (c *Client) Reseal(ctx context.Context) (*Resealed, error) {
	return call[Resealed](ctx, c, request{method: "POST", path: path("master-key", "reseal")})
}

// WorkloadIdentity describes the issuer of sandboxes' identity tokens.
func (c *Client) WorkloadIdentity(ctx context.Context) (*apitype.WorkloadIdentity, error) {
	return call[apitype.WorkloadIdentity](ctx, c, request{method: "GET", path: path("workload-identity")})
}

// RotateWorkloadIdentity has the next key sign those tokens.
func (c *Client) RotateWorkloadIdentity(
	ctx context.Context, req apitype.RotateIdentityRequest,
) (*apitype.WorkloadIdentity, error) {
	r := request{method: "POST", path: path("workload-identity", "rotate"), json: req}
	return call[apitype.WorkloadIdentity](ctx, c, r)
}
