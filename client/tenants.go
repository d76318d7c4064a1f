package client

import (
	"context"
	"encoding/json"
	"io"
	"net/url"
	"strings"
	"time"
)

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

// SetRetention sets how long the caller's tenant keeps new snapshots and newly suspended sandboxes.
func (c *Client) SetRetention(ctx context.Context, req Retention) (*Tenant, error) {
	return call[Tenant](ctx, c, request{method: "PATCH", path: path("retention"), json: req})
}

// CreateKey returns the only copy of a new key.
func (c *Client) CreateKey(ctx context.Context, req KeyRequest) (*Key, error) {
	r := request{method: "POST", path: path("keys"), json: req, headers: idempotent(req.IdempotencyKey)}
	return undoable(ctx, c, r, call[Key], func(ctx context.Context, key *Key) error { return c.RevokeKey(ctx, key.ID) })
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

func auditQuery(o AuditOptions) url.Values {
	return params("tenant", o.Tenant, "actor", o.Actor, "action", o.Action, "target", o.Target, "outcome", o.Outcome,
		"since", instant(o.Since), "until", instant(o.Until), "cursor", o.Cursor, "limit", number(o.Limit))
}

// Audit returns one page of the log.
func (c *Client) Audit(ctx context.Context, o AuditOptions) (*AuditPage, error) {
	return call[AuditPage](ctx, c, request{method: "GET", path: path("audit"), query: auditQuery(o)})
}

// ExportAudit streams every entry that matches, as JSON Lines.
func (c *Client) ExportAudit(ctx context.Context, o AuditOptions) (io.ReadCloser, error) {
	return c.stream(ctx, request{method: "GET", path: path("audit", "export"), query: auditQuery(o)})
}

// Usage reports on a subtree. Zero times mean the beginning and now.
func (c *Client) Usage(ctx context.Context, tenant string, since, until time.Time) (*UsageReport, error) {
	return c.UsageWith(ctx, UsageOptions{Tenant: tenant, Since: since, Until: until})
}

func usageQuery(o UsageOptions) url.Values {
	return params("tenant", o.Tenant, "since", instant(o.Since), "until", instant(o.Until), "group_by", o.GroupBy)
}

// UsageWith is Usage with options.
func (c *Client) UsageWith(ctx context.Context, o UsageOptions) (*UsageReport, error) {
	return call[UsageReport](ctx, c, request{method: "GET", path: path("usage"), query: usageQuery(o)})
}

// ExportUsage returns a report as CSV.
func (c *Client) ExportUsage(ctx context.Context, o UsageOptions) (io.ReadCloser, error) {
	return c.stream(ctx, request{method: "GET", path: path("usage", "export"), query: usageQuery(o)})
}

// Events passes fn each lifecycle event after the one with that id, or from now if it is empty,
// until ctx ends or fn fails.
func (c *Client) Events(ctx context.Context, after string, fn func(Event) error) error {
	events, err := c.subscribe(ctx, request{method: "GET", path: path("events")}, after)
	if err != nil {
		return err
	}
	defer events.body.Close()
	for {
		e, err := events.next()
		if err != nil {
			return err
		}
		var event Event
		if err := json.Unmarshal(e.data, &event); err != nil {
			return err
		}
		if err := fn(event); err != nil {
			return err
		}
	}
}

// Drain stops new sandboxes from going to a host and moves the present ones away, or with drain false undoes the first.
func (c *Client) Drain(ctx context.Context, host string, drain bool) (*Drained, error) {
	method := "DELETE"
	if drain {
		method = "POST"
	}
	return call[Drained](ctx, c, request{method: method, path: path("hosts", host, "drain")})
}
