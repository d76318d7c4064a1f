package client

import (
	"context"
	"encoding/json"
	"io"
	"net/url"
	"strings"
	"time"
)

// Limits cap a tenant together with all below it. One that is absent is no limit.
type Limits struct {
	Sandboxes        *int64   `json:"sandboxes,omitempty" doc:"Running or paused at once."`
	VCPUs            *int64   `json:"vcpus,omitempty"`
	MemoryMiB        *int64   `json:"memory_mib,omitempty"`
	StorageMiB       *int64   `json:"storage_mib,omitempty"`
	CreatesPerSecond *float64 `json:"creates_per_second,omitempty"`
	LifetimeSeconds  *int64   `json:"lifetime_seconds,omitempty" doc:"From a create or a resume to the sandbox's timeout."`
}

// Use is what a tenant and all below it hold now.
type Use struct {
	Sandboxes  int64 `json:"sandboxes"`
	VCPUs      int64 `json:"vcpus"`
	MemoryMiB  int64 `json:"memory_mib"`
	StorageMiB int64 `json:"storage_mib"`
}

// TenantRequest replaces a tenant's limits and its policy.
type TenantRequest struct {
	Limits  Limits   `json:"limits"`
	Network *Network `json:"network,omitempty" doc:"A ceiling for every sandbox at or below it."`
}

// Tenant is a node of the tree.
type Tenant struct {
	Path string `json:"path"`
	TenantRequest
	Use       Use       `json:"use"`
	CreatedAt time.Time `json:"created_at"`
}

// TenantList is one page of tenants, in order of path.
type TenantList struct {
	Tenants []Tenant `json:"tenants"`
	Next    string   `json:"next,omitempty"`
}

// KeyRequest makes an API key for a tenant and all below it.
type KeyRequest struct {
	Tenant    *string    `json:"tenant,omitempty" doc:"Default: the caller's."`
	Role      string     `json:"role" doc:"admin, user or viewer."`
	Name      string     `json:"name,omitempty"`
	ExpiresAt *time.Time `json:"expires_at,omitempty"`
}

// Key describes an API key.
type Key struct {
	ID        string     `json:"id"`
	Key       string     `json:"key,omitempty" doc:"Shown only when it is made."`
	Tenant    string     `json:"tenant"`
	Role      string     `json:"role"`
	Name      string     `json:"name"`
	CreatedAt time.Time  `json:"created_at"`
	ExpiresAt *time.Time `json:"expires_at,omitempty"`
}

// KeyList is the keys in the caller's subtree.
type KeyList struct {
	Keys []Key `json:"keys"`
}

// AuditEntry is one change or refusal.
type AuditEntry struct {
	ID        int64     `json:"id"`
	Time      time.Time `json:"time"`
	Tenant    string    `json:"tenant"`
	Actor     string    `json:"actor" doc:"A key's id, system, token or anonymous; for secret.use, the sandbox."`
	Action    string    `json:"action"`
	Target    string    `json:"target"`
	Outcome   string    `json:"outcome" doc:"ok or denied."`
	Address   string    `json:"address"`
	RequestID string    `json:"request_id"`
	Detail    string    `json:"detail"`
}

// AuditPage is entries, newest first.
type AuditPage struct {
	Entries []AuditEntry `json:"entries"`
	Next    string       `json:"next,omitempty"`
}

// AuditOptions selects entries. Zero fields select everything.
type AuditOptions struct {
	Tenant, Actor, Action, Target, Outcome string
	Since, Until                           time.Time
	Cursor                                 string
	Limit                                  int
}

// Usage is what one tenant's own sandboxes used.
type Usage struct {
	Tenant         string  `json:"tenant"`
	SandboxSeconds float64 `json:"sandbox_seconds"`
	VCPUSeconds    float64 `json:"vcpu_seconds"`
	GiBSeconds     float64 `json:"gib_seconds"`
}

// UsageReport covers a subtree over a period.
type UsageReport struct {
	Tenants []Usage `json:"tenants"`
	Total   Usage   `json:"total"`
}

// Event is a step in a sandbox's life.
type Event struct {
	ID      int64     `json:"id"`
	Time    time.Time `json:"time"`
	Type    string    `json:"type" doc:"sandbox. and one of create, pause, suspend, resume, abandon, expire, lose and delete."`
	Tenant  string    `json:"tenant"`
	Sandbox string    `json:"sandbox"`
	Detail  string    `json:"detail" doc:"The template, or a reason."`
}

func tenantPath(tenant string) string {
	return path(append([]string{"tenants"}, strings.Split(tenant, "/")...)...)
}

// PutTenant creates a tenant, or replaces its limits and its policy.
func (c *Client) PutTenant(ctx context.Context, tenant string, req TenantRequest) (*Tenant, error) {
	return call[Tenant](ctx, c, request{method: "PUT", path: tenantPath(tenant), json: req})
}

// Tenant describes a tenant.
func (c *Client) Tenant(ctx context.Context, tenant string) (*Tenant, error) {
	return call[Tenant](ctx, c, request{method: "GET", path: tenantPath(tenant)})
}

// Tenants returns one page of the caller's subtree.
func (c *Client) Tenants(ctx context.Context, cursor string) (*TenantList, error) {
	return call[TenantList](ctx, c, request{method: "GET", path: path("tenants"), query: params("cursor", cursor)})
}

// DeleteTenant removes an empty tenant, with its keys and secrets.
func (c *Client) DeleteTenant(ctx context.Context, tenant string) error {
	return c.send(ctx, request{method: "DELETE", path: tenantPath(tenant)})
}

// CreateKey returns the only copy of a new key.
func (c *Client) CreateKey(ctx context.Context, req KeyRequest) (*Key, error) {
	return call[Key](ctx, c, request{method: "POST", path: path("keys"), json: req})
}

// Keys lists the keys in the caller's subtree.
func (c *Client) Keys(ctx context.Context) (*KeyList, error) {
	return call[KeyList](ctx, c, request{method: "GET", path: path("keys")})
}

// RevokeKey also ends the key's open streams.
func (c *Client) RevokeKey(ctx context.Context, id string) error {
	return c.send(ctx, request{method: "DELETE", path: path("keys", id)})
}

func instant(t time.Time) string {
	if t.IsZero() {
		return ""
	}
	return t.Format(time.RFC3339Nano)
}

func (o AuditOptions) query() url.Values {
	return params("tenant", o.Tenant, "actor", o.Actor, "action", o.Action, "target", o.Target, "outcome", o.Outcome,
		"since", instant(o.Since), "until", instant(o.Until), "cursor", o.Cursor, "limit", number(o.Limit))
}

// Audit returns one page of the log.
func (c *Client) Audit(ctx context.Context, o AuditOptions) (*AuditPage, error) {
	return call[AuditPage](ctx, c, request{method: "GET", path: path("audit"), query: o.query()})
}

// ExportAudit streams every entry that matches, as JSON Lines.
func (c *Client) ExportAudit(ctx context.Context, o AuditOptions) (io.ReadCloser, error) {
	return c.stream(ctx, request{method: "GET", path: path("audit", "export"), query: o.query()})
}

// Usage reports on a subtree. Zero times mean the beginning and now.
func (c *Client) Usage(ctx context.Context, tenant string, since, until time.Time) (*UsageReport, error) {
	return call[UsageReport](ctx, c, request{method: "GET", path: path("usage"), query: params("tenant", tenant, "since", instant(since), "until", instant(until))})
}

// Events passes fn each lifecycle event after the one with that id, or from now if it is empty, until ctx ends or fn fails.
func (c *Client) Events(ctx context.Context, after string, fn func(Event) error) error {
	events, err := c.subscribe(ctx, request{method: "GET", path: path("events")}, after)
	if err != nil {
		return err
	}
	defer events.body.Close()
	for {
		var event Event
		e, err := events.next()
		if err == nil {
			err = json.Unmarshal(e.data, &event)
		}
		if err == nil {
			err = fn(event)
		}
		if err != nil {
			return err
		}
	}
}

// Drain stops new sandboxes from going to a host and moves the present ones away, or with drain false undoes the first.
func (c *Client) Drain(ctx context.Context, host string, drain bool) (*Drained, error) {
	return call[Drained](ctx, c, request{method: map[bool]string{true: "POST", false: "DELETE"}[drain], path: path("hosts", host, "drain")})
}

// Drained says what became of a host's sandboxes.
type Drained struct {
	Moved int `json:"moved"`
	// Failed maps each sandbox that is not running elsewhere to why. It is still on the host, or suspended.
	Failed map[string]string `json:"failed"`
}
