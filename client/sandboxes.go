package client

import (
	"context"
	"errors"
	"net/url"
	"strconv"
)

// Create returns a running sandbox.
func (c *Client) Create(ctx context.Context, req CreateRequest) (*Sandbox, error) {
	r := createRequest(req, req.IdempotencyKey, "sandboxes")
	return undoable(ctx, c, r, call[Sandbox], func(ctx context.Context, sb *Sandbox) error {
		return c.Delete(ctx, sb.ID)
	})
}

// CreateBatch returns running sandboxes. If it fails, it leaves none.
func (c *Client) CreateBatch(ctx context.Context, req BatchRequest) (*SandboxList, error) {
	r := createRequest(req, req.IdempotencyKey, "sandboxes", "batch")
	return undoable(ctx, c, r, call[SandboxList], c.deleteAll)
}

// createRequest asks for new sandboxes.
func createRequest(body any, key string, segments ...string) request {
	return request{method: "POST", path: path(segments...), json: body, headers: idempotent(key), endsAtHangUp: true}
}

func (c *Client) deleteAll(ctx context.Context, list *SandboxList) error {
	var errs []error
	for _, sb := range list.Sandboxes {
		errs = append(errs, c.Delete(ctx, sb.ID))
	}
	return errors.Join(errs...)
}

// Get describes a sandbox.
func (c *Client) Get(ctx context.Context, id string) (*Sandbox, error) {
	return call[Sandbox](ctx, c, request{method: "GET", path: path("sandboxes", id)})
}

// Update changes a sandbox's timeout or metadata.
func (c *Client) Update(ctx context.Context, id string, req UpdateRequest) (*Sandbox, error) {
	return call[Sandbox](ctx, c, request{method: "PATCH", path: path("sandboxes", id), json: req})
}

// Delete ends a sandbox in any state.
func (c *Client) Delete(ctx context.Context, id string) error {
	return c.send(ctx, request{method: "DELETE", path: path("sandboxes", id)})
}

// DeleteMatching ends every sandbox that has all that metadata, which must not be empty.
func (c *Client) DeleteMatching(ctx context.Context, metadata map[string]string) (*Deleted, error) {
	query := withMetadata(params(), metadata)
	return call[Deleted](ctx, c, request{method: "DELETE", path: path("sandboxes"), query: query})
}

func withMetadata(query url.Values, metadata map[string]string) url.Values {
	for key, value := range metadata {
		query.Add("metadata", key+"="+value)
	}
	return query
}

// ListOptions selects a page of sandboxes. Zero fields select everything.
type ListOptions struct {
	State, Template string
	Metadata        map[string]string
	Cursor          string
	Limit           int
	ID, Owner       string
	// Total asks for SandboxList.Total.
	Total bool
}

// List returns one page of sandboxes.
func (c *Client) List(ctx context.Context, o ListOptions) (*SandboxList, error) {
	query := params("state", o.State, "template", o.Template, "cursor", o.Cursor, "limit", number(o.Limit),
		"id", o.ID, "owner", o.Owner)
	if o.Total {
		query.Set("total", "true")
	}
	query = withMetadata(query, o.Metadata)
	return call[SandboxList](ctx, c, request{method: "GET", path: path("sandboxes"), query: query})
}

func number(n int) string {
	if n == 0 {
		return ""
	}
	return strconv.Itoa(n)
}

func sizeQuery(s Size) url.Values {
	return params("vcpus", number(s.VCPUs), "memory_mib", number(s.MemoryMiB), "disk_mib", number(s.DiskMiB))
}

// Pool describes a template's pool at one size.
func (c *Client) Pool(ctx context.Context, template string, size Size) (*Pool, error) {
	return call[Pool](ctx, c, request{method: "GET", path: path("pools", template), query: sizeQuery(size)})
}

// SetPool sets how many sandboxes of a template each host keeps warm.
func (c *Client) SetPool(ctx context.Context, template string, req PoolRequest) (*Pool, error) {
	return call[Pool](ctx, c, request{method: "PUT", path: path("pools", template), json: req})
}

// Pools lists the pools.
func (c *Client) Pools(ctx context.Context) (*PoolList, error) {
	return call[PoolList](ctx, c, request{method: "GET", path: path("pools")})
}

// Hosts lists the hosts.
func (c *Client) Hosts(ctx context.Context) (*HostList, error) {
	return call[HostList](ctx, c, request{method: "GET", path: path("hosts")})
}

// CreateJoinToken makes a token with which hosts can join.
func (c *Client) CreateJoinToken(ctx context.Context, req JoinTokenRequest) (*JoinToken, error) {
	return call[JoinToken](ctx, c, request{method: "POST", path: path("hosts", "tokens"), json: req})
}

// RevokeHost shuts out a host that has joined. Its sandboxes are lost.
func (c *Client) RevokeHost(ctx context.Context, id string) error {
	return c.send(ctx, request{method: "DELETE", path: path("hosts", id)})
}

// Floor has the server time the least that a create could cost on its database.
func (c *Client) Floor(ctx context.Context) (*Floor, error) {
	return call[Floor](ctx, c, request{method: "POST", path: path("bench", "floor")})
}

// Ready returns nil once creates can succeed.
func (c *Client) Ready(ctx context.Context) error {
	return c.send(ctx, request{method: "GET", path: "/readyz"})
}
