package apitype

import "time"

// Network is a sandbox's egress policy.
// An entry is a name, a *. wildcard, an address or a CIDR, with an optional :port.
type Network struct {
	Default string `json:"default,omitempty" doc:"allow or deny. If absent: deny with an allow list, and else allow."`

	Allow       []string     `json:"allow,omitzero"`
	Deny        []string     `json:"deny,omitempty" doc:"Wins over allow."`
	Passthrough []string     `json:"passthrough,omitempty" doc:"Names whose TLS is not terminated. Grants no access."`
	Credentials []Credential `json:"credentials,omitempty"`

	Requests []RequestRule `json:"requests,omitempty" doc:"A host that is named here allows only these."`
}

// RequestRule allows some requests to a host, and so refuses the host's other traffic. It grants no access.
type RequestRule struct {
	Host       string   `json:"host"`
	PathPrefix string   `json:"path_prefix,omitempty"`
	Methods    []string `json:"methods,omitzero" doc:"Default: any."`
	WebSocket  bool     `json:"websocket,omitempty" doc:"Allow an upgrade, after which messages are not judged."`
}

// Credential authenticates matching HTTPS requests, outside the sandbox. It grants no access.
// It has headers, or one of basic, aws and oauth2, or both.
type Credential struct {
	Host       string   `json:"host"`
	PathPrefix string   `json:"path_prefix,omitempty"`
	Methods    []string `json:"methods,omitempty" doc:"Default: any."`

	Headers map[string]string `json:"headers,omitempty" doc:"A value may hold ${secret:NAME} or ${identity:AUDIENCE}."`

	Basic  *BasicCredential  `json:"basic,omitempty"`
	AWS    *AWSCredential    `json:"aws,omitempty"`
	OAuth2 *OAuth2Credential `json:"oauth2,omitempty"`
}

// BasicCredential is HTTP's Basic authentication. Its values are written as those of headers are.
type BasicCredential struct {
	Username string `json:"username,omitempty"`
	Password string `json:"password,omitempty"`
}

// AWSCredential signs requests with Signature Version 4. Its keys may hold ${secret:NAME}.
type AWSCredential struct {
	AccessKeyID     string `json:"access_key_id"`
	SecretAccessKey string `json:"secret_access_key"`
	SessionToken    string `json:"session_token,omitempty"`
	Service         string `json:"service" doc:"The only one that is signed for, such as s3."`
	Region          string `json:"region,omitempty" doc:"Default: the client's, or else that in the host's name."`
}

// OAuth2Credential sends an access token that the cluster gets and renews.
// It uses the refresh token or the GitHub App's key if it has one, and else the grant for client credentials.
type OAuth2Credential struct {
	TokenURL     string `json:"token_url"`
	ClientID     string `json:"client_id"`
	ClientSecret string `json:"client_secret,omitempty" doc:"A ${secret:NAME}."`
	RefreshToken string `json:"refresh_token,omitempty" doc:"A ${secret:NAME}."`
	GitHubAppKey string `json:"github_app_key,omitempty" doc:"A ${secret:NAME} that holds a private key in PEM."`

	Scopes       []string          `json:"scopes,omitempty" doc:"For a GitHub App, permissions such as contents:read."`
	Repositories []string          `json:"repositories,omitempty" doc:"Limits a GitHub App's token to these."`
	Params       map[string]string `json:"params,omitempty" doc:"More for client credentials, such as audience."`

	Username string `json:"username,omitempty" doc:"If set, the token is this user's Basic password, as git needs."`
}

// WorkloadIdentity describes the issuer of the tokens that ${identity:AUDIENCE} stands for.
type WorkloadIdentity struct {
	Issuer string        `json:"issuer" doc:"Its discovery document is at /.well-known/openid-configuration."`
	Keys   []IdentityKey `json:"keys"`
}

// IdentityKey is one of the keys that the issuer publishes.
type IdentityKey struct {
	ID        string    `json:"id"`
	State     string    `json:"state" doc:"retired, signing or next."`
	CreatedAt time.Time `json:"created_at"`
}

// RotateIdentityRequest has the next key sign from now on.
type RotateIdentityRequest struct {
	Revoke bool `json:"revoke,omitempty" doc:"Replace all keys at once, so that no earlier token is valid."`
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

// Refusal is a decision against one of the caller's sandboxes.
type Refusal struct {
	Sandbox string `json:"sandbox"`
	Tenant  string `json:"tenant"`
	Ended   bool   `json:"ended" doc:"The sandbox is deleted or lost, so its policy cannot change."`
	Allow   string `json:"allow,omitempty" doc:"The host to allow, if the sandbox's own policy refused it."`
	Now     string `json:"now,omitempty" doc:"With allow: allowed if it would pass now, forbidden if a tenant refuses."`
	Decision
}

// The values of Refusal.Now.
const (
	NowAllowed   = "allowed"
	NowForbidden = "forbidden"
)

// NetworkEdit replaces what a policy allows and denies, and keeps its other parts.
type NetworkEdit struct {
	Default string   `json:"default,omitempty"`
	Allow   []string `json:"allow,omitzero"`
	Deny    []string `json:"deny,omitempty"`

	IfRevision *int `json:"if_revision,omitempty" doc:"Refuse the edit unless this is the sandbox's revision."`
}

// RefusalList is one page of refusals, newest first.
type RefusalList struct {
	Refusals []Refusal `json:"refusals"`
	Next     string    `json:"next,omitempty"`
}

// AllowRequest opens one host in a sandbox's policy, and keeps the rest of the policy.
type AllowRequest struct {
	Host string `json:"host" doc:"A name or an address, with an optional :port."`
}

// SecretRequest stores a value that can never be read back.
type SecretRequest struct {
	Value string `json:"value"`

	Hosts []string `json:"hosts,omitzero" doc:"The only hosts that it may be sent to. If absent, a binding stays."`

	Metadata map[string]string `json:"metadata,omitzero" doc:"If absent, existing metadata stays."`

	IfVersion *int `json:"if_version,omitempty" doc:"Refuse the write unless this is its version. 0 means none yet."`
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
	Owner     string            `json:"owner,omitempty" doc:"If set, only this owner's sandboxes use it."`
}

// SecretList is a tenant's own secrets and those that it inherits.
type SecretList struct {
	Secrets []Secret `json:"secrets"`
}

// Resealed counts the values that are now encrypted under the newest master key.
type Resealed struct {
	Count int `json:"count"`
}
