package service

import (
	"cmp"
	"context"
	"fmt"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/internal/lib/fault"
	"github.com/hearth-sandbox/hearth/internal/model"
	"github.com/hearth-sandbox/hearth/store"
)

// Role is what a key may do within its tenant's subtree. Each may make the calls of those before it.
type Role int

// The roles. A Member reaches only what is its owner's. Operator is an admin of the root tenant.
const (
	Viewer Role = iota + 1
	Member
	User
	Admin
	Operator
)

var roleNames = map[Role]string{
	Viewer: "viewer", Member: "member", User: "user", Admin: "admin", Operator: "root tenant's admin",
}

func (r Role) String() string { return roleNames[r] }

// parseRole knows the roles that a key can be given.
func parseRole(name string) (Role, error) {
	for _, role := range []Role{Viewer, Member, User, Admin} {
		if name == role.String() {
			return role, nil
		}
	}
	return 0, invalid("role is %q; it must be one of: admin, user, member, viewer", cmp.Or(name, "missing"))
}

func roleOf(key store.Key) Role {
	role, _ := parseRole(key.Role) // any other may do nothing
	if role == Admin && key.Tenant == "" {
		return Operator
	}
	return role
}

// Caller is an authenticated request.
type Caller struct {
	// Name is what the audit log calls the caller: a person, a key's id, or "token".
	Name      string
	Address   string
	RequestID string

	Tenant string
	Role   Role
	// Owner owns what the caller makes.
	Owner string
	// key is nil for a caller that has shown none.
	key *store.Key
	// Subject is the one sandbox, volume or upload that a token opens. Such a caller must be used for nothing else.
	Subject string
	// Valid ends when the key is revoked or expires, or the node stops. Requests and streams run under it.
	Valid context.Context
	// HardTimeouts is for a dialect in which even a default timeout does not wait for work.
	HardTimeouts bool
	// Gone, if set, reports whether the client has hung up. It works only while the request is being handled.
	Gone func() bool
}

// Require refuses a caller below role.
func (c Caller) Require(role Role) error {
	if c.Role < role {
		return fault.New(apitype.CodeForbidden, "this needs the role %s, and the key has %s", role, c.Role)
	}
	return nil
}

// scope is the sandboxes, snapshots, volumes and personal secrets that the caller may reach.
func (c Caller) scope() model.Scope {
	if c.Role == Member {
		return model.Scope{Tenant: c.Tenant, Owner: c.Owner}
	}
	return model.Scope{Tenant: c.Tenant}
}

// scopeOf narrows scope to the owner that a request names, if it names one.
func (c Caller) scopeOf(owner string) (model.Scope, error) {
	scope := c.scope()
	switch {
	case owner == "":
		return scope, nil
	case owner == apitype.OwnerMe:
		owner = c.Owner
	case !scope.Covers(c.Tenant, owner):
		return scope, fault.New(apitype.CodeForbidden, "a member reaches only what is its own")
	}
	scope.Owner = owner
	return scope, checkText("owner", owner, maxOwnerBytes)
}

// ownKey keeps a member's idempotency key from finding what another has made.
func (c Caller) ownKey(idempotencyKey string) string {
	if c.Role != Member || idempotencyKey == "" {
		return idempotencyKey
	}
	return fmt.Sprintf("%q %s", c.Owner, idempotencyKey)
}

// goneUnless returns nil for a request with an idempotency key, whose client may be back for what it has made.
func (c Caller) goneUnless(idempotencyKey string) func() bool {
	if idempotencyKey != "" {
		return nil
	}
	return c.Gone
}

func (c Caller) actor() model.Actor {
	return model.Actor{Name: c.Name, Address: c.Address, RequestID: c.RequestID}
}

// Credential is what a request shows: an APIKey, a Token, an UploadLink, a Signature or a PortAccess.
type Credential interface {
	authenticate(*Service) (Caller, error)
}

// Authenticate checks a credential. With an error it returns as much of the caller as is known, for the audit log.
func (s *Service) Authenticate(credential Credential) (Caller, error) {
	return credential.authenticate(s)
}

func unauthorized(format string, args ...any) error {
	return fault.New(apitype.CodeUnauthorized, format, args...)
}
