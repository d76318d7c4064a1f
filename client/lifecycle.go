package client

import (
	"context"
	"net/url"

	"github.com/hearth-sandbox/hearth/apitype"
)

func idempotent(key string) map[string]string { return map[string]string{"Idempotency-Key": key} }

// Pause freezes a sandbox in its host's memory.
func (c *Client) Pause(ctx context.Context, id string) (*Sandbox, error) {
	return call[Sandbox](ctx, c, request{method: "POST", path: path("sandboxes", id, "pause")})
}

// Suspend stores a sandbox's memory and disk durably, and frees its place on the host.
func (c *Client) Suspend(ctx context.Context, id string) (*Sandbox, error) {
	return call[Sandbox](ctx, c, request{method: "POST", path: path("sandboxes", id, "suspend")})
}

// SuspendWith is Suspend with options.
func (c *Client) SuspendWith(ctx context.Context, id string, req SuspendRequest) (*Sandbox, error) {
	return call[Sandbox](ctx, c, request{method: "POST", path: path("sandboxes", id, "suspend"), json: req})
}

// Resume returns once a sandbox is running.
func (c *Client) Resume(ctx context.Context, id string, req ResumeRequest) (*Sandbox, error) {
	return call[Sandbox](ctx, c, request{method: "POST", path: path("sandboxes", id, "resume"), json: req})
}

// Rollback puts a sandbox back to one of its own snapshots, given by id or name.
func (c *Client) Rollback(ctx context.Context, id, snapshot string) (*Sandbox, error) {
	req := apitype.RollbackRequest{Snapshot: snapshot}
	return call[Sandbox](ctx, c, request{method: "POST", path: path("sandboxes", id, "rollback"), json: req})
}

// Fork returns all the copies that were asked for, or none.
func (c *Client) Fork(ctx context.Context, id string, req ForkRequest) (*SandboxList, error) {
	r := createRequest(req, req.IdempotencyKey, "sandboxes", id, "fork")
	return undoable(ctx, c, r, call[SandboxList], c.deleteAll)
}

// CreateSnapshot saves a running or paused sandbox.
func (c *Client) CreateSnapshot(ctx context.Context, id string, req SnapshotRequest) (*Snapshot, error) {
	r := request{
		method: "POST", path: path("sandboxes", id, "snapshots"), json: req, headers: idempotent(req.IdempotencyKey),
	}
	if req.Name != "" { // the name may have moved to it, and would be lost with it
		return call[Snapshot](ctx, c, r)
	}
	return undoable(ctx, c, r, call[Snapshot], func(ctx context.Context, s *Snapshot) error {
		return c.DeleteSnapshot(ctx, s.ID)
	})
}

// Snapshots returns one page of snapshots, of one sandbox if it is named.
func (c *Client) Snapshots(ctx context.Context, sandbox, cursor string) (*SnapshotList, error) {
	return c.SnapshotsMatching(ctx, SnapshotFilter{Sandbox: sandbox}, cursor)
}

func snapshotQuery(f SnapshotFilter, cursor string) url.Values {
	return withMetadata(params("sandbox", f.Sandbox, "name", f.Name, "owner", f.Owner, "cursor", cursor), f.Metadata)
}

// SnapshotsMatching returns one page of the snapshots that match.
func (c *Client) SnapshotsMatching(ctx context.Context, f SnapshotFilter, cursor string) (*SnapshotList, error) {
	return call[SnapshotList](ctx, c, request{method: "GET", path: path("snapshots"), query: snapshotQuery(f, cursor)})
}

// UpdateSnapshot changes a snapshot's metadata or its expiry.
func (c *Client) UpdateSnapshot(ctx context.Context, id string, req SnapshotUpdate) (*Snapshot, error) {
	return call[Snapshot](ctx, c, request{method: "PATCH", path: path("snapshots", id), json: req})
}

// DeleteSnapshots removes every snapshot that matches. The filter must not be empty, and takes no name.
func (c *Client) DeleteSnapshots(ctx context.Context, f SnapshotFilter) (*Deleted, error) {
	return call[Deleted](ctx, c, request{method: "DELETE", path: path("snapshots"), query: snapshotQuery(f, "")})
}

// DeleteSnapshot leaves the sandboxes that were made from it as they are.
func (c *Client) DeleteSnapshot(ctx context.Context, id string) error {
	return c.send(ctx, request{method: "DELETE", path: path("snapshots", id)})
}
