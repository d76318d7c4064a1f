package client

import (
	"context"
	"time"
)

// Network is a sandbox's egress policy. An entry is a name, a *. wildcard, an address or a CIDR, with an optional :port.
type Network struct {
	Default     string       `json:"default,omitempty" doc:"allow or deny. If absent: deny when there is an allow list, and otherwise allow."`
	Allow       []string     `json:"allow,omitzero"`
	Deny        []string     `json:"deny,omitempty" doc:"Wins over allow."`
	Passthrough []string     `json:"passthrough,omitempty" doc:"Names whose TLS is not terminated. This grants no access."`
	Credentials []Credential `json:"credentials,omitempty"`
}

// Credential sets headers on matching HTTPS requests, outside the sandbox. It grants no access.
type Credential struct {
	Host       string            `json:"host"`
	PathPrefix string            `json:"path_prefix,omitempty"`
	Methods    []string          `json:"methods,omitempty" doc:"Default: any."`
	Headers    map[string]string `json:"headers" doc:"A value may hold ${secret:NAME}."`
}

// Decision is one verdict of the gateway.
type Decision struct {
	Time    time.Time `json:"time"`
	Kind    string    `json:"kind" doc:"dns, tcp, tls or http."`
	Target  string    `json:"target"`
	Allowed bool      `json:"allowed"`
	Rule    string    `json:"rule"`
}

// DecisionList is a sandbox's newest decisions, oldest first.
type DecisionList struct {
	Decisions []Decision `json:"decisions"`
}

// SecretRequest stores a value that can never be read back.
type SecretRequest struct {
	Value    string            `json:"value"`
	Hosts    []string          `json:"hosts,omitzero" doc:"The only hosts that it may be sent to. If absent, an existing binding stays."`
	Metadata map[string]string `json:"metadata,omitzero" doc:"If absent, existing metadata stays."`
}

// Secret describes a secret, without its value.
type Secret struct {
	ID        string            `json:"id"`
	Tenant    string            `json:"tenant"`
	Name      string            `json:"name"`
	Hosts     []string          `json:"hosts"`
	Metadata  map[string]string `json:"metadata"`
	Version   int               `json:"version"`
	CreatedAt time.Time         `json:"created_at"`
	UpdatedAt time.Time         `json:"updated_at"`
}

// SecretList is a tenant's own secrets and those that it inherits.
type SecretList struct {
	Secrets []Secret `json:"secrets"`
}

// Resealed counts the values that are now encrypted under the newest master key.
type Resealed struct {
	Count int `json:"count"`
}

// SetNetwork replaces a sandbox's policy, and returns once it is enforced.
func (c *Client) SetNetwork(ctx context.Context, id string, policy Network) (*Network, error) {
	return call[Network](ctx, c, request{method: "PUT", path: path("sandboxes", id, "network"), json: policy})
}

// EgressLog returns a sandbox's newest decisions. They outlive it by a day.
func (c *Client) EgressLog(ctx context.Context, id string) (*DecisionList, error) {
	return call[DecisionList](ctx, c, request{method: "GET", path: path("sandboxes", id, "network", "log")})
}

// PutSecret stores or replaces a secret.
func (c *Client) PutSecret(ctx context.Context, name string, req SecretRequest) (*Secret, error) {
	return call[Secret](ctx, c, request{method: "PUT", path: path("secrets", name), json: req})
}

// Secrets lists the secrets that the caller's sandboxes can use.
func (c *Client) Secrets(ctx context.Context) (*SecretList, error) {
	return call[SecretList](ctx, c, request{method: "GET", path: path("secrets")})
}

// DeleteSecret removes a secret.
func (c *Client) DeleteSecret(ctx context.Context, name string) error {
	return c.send(ctx, request{method: "DELETE", path: path("secrets", name)})
}

// Reseal encrypts everything again under the first key of the master key file.
func (c *Client) Reseal(ctx context.Context) (*Resealed, error) {
	return call[Resealed](ctx, c, request{method: "POST", path: path("master-key", "reseal")})
}
