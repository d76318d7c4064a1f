package rest

import (
	"cmp"
	"net/http"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/internal/control/service"
)

func (d dialect) lifecycleRoutes() []route {
	return []route{
		{
			pattern: "POST /sandboxes/{id}/pause",
			name:    "pauseSandbox",
			summary: "Freeze a sandbox in its host's memory",
			role:    service.Member,
			handler: typed(d.pauseSandbox),
		},
		{
			pattern: "POST /sandboxes/{id}/suspend",
			name:    "suspendSandbox",
			summary: "Store a sandbox durably and free its place on the host",
			role:    service.Member,
			handler: typed(d.suspendSandbox),
		},
		{
			pattern: "POST /sandboxes/{id}/resume",
			name:    "resumeSandbox",
			summary: "Wake a paused or suspended sandbox",
			role:    service.Member,
			handler: typed(d.resumeSandbox),
		},
		{
			pattern: "POST /sandboxes/{id}/rollback",
			name:    "rollBackSandbox",
			summary: "Put a sandbox back to one of its snapshots",
			role:    service.Member,
			handler: typed(d.rollBackSandbox),
		},
		{
			pattern: "POST /sandboxes/{id}/fork",
			name:    "forkSandbox",
			summary: "Copy a sandbox, memory and all",
			role:    service.Member,
			status:  http.StatusCreated,
			headers: []string{idempotencyKey},
			handler: typed(d.forkSandbox),
		},
		{
			pattern: "POST /sandboxes/{id}/snapshots",
			name:    "createSnapshot",
			summary: "Save a sandbox for use as a template",
			role:    service.Member,
			status:  http.StatusCreated,
			headers: []string{idempotencyKey},
			handler: typed(d.createSnapshot),
		},
		{
			pattern: "GET /snapshots",
			name:    "listSnapshots",
			summary: "List snapshots, newest first",
			role:    service.Viewer,
			query:   []string{"sandbox", "name", "cursor", "limit", "owner", "metadata"},
			handler: typed(d.listSnapshots),
		},
		{
			pattern: "DELETE /snapshots",
			name:    "deleteSnapshots",
			summary: "Delete every snapshot that matches",
			role:    service.Member,
			query:   []string{"metadata", "sandbox", "owner"},
			handler: typed(d.deleteSnapshots),
		},
		{
			pattern: "PATCH /snapshots/{snapshot}",
			name:    "updateSnapshot",
			summary: "Change a snapshot's metadata or expiry",
			role:    service.Member,
			handler: typed(d.updateSnapshot),
		},
		{
			pattern: "GET /snapshots/{snapshot}",
			name:    "getSnapshot",
			summary: "Describe a snapshot",
			role:    service.Viewer,
			handler: typed(d.getSnapshot),
		},
		{
			pattern: "DELETE /snapshots/{snapshot}",
			name:    "deleteSnapshot",
			summary: "Delete a snapshot",
			role:    service.Member,
			status:  http.StatusNoContent,
			handler: typed(d.deleteSnapshot),
		},
	}
}

func (d dialect) pauseSandbox(r *request, _ none) (*apitype.Sandbox, error) {
	return d.service.Pause(r.Ctx, r.Caller, r.Param("id"))
}

func (d dialect) suspendSandbox(r *request, in apitype.SuspendRequest) (*apitype.Sandbox, error) {
	return d.service.Suspend(r.Ctx, r.Caller, r.Param("id"), in)
}

func (d dialect) resumeSandbox(r *request, in apitype.ResumeRequest) (*apitype.Sandbox, error) {
	sb, _, err := d.service.Resume(r.Ctx, r.Caller, r.Param("id"), in)
	if err != nil {
		return nil, err
	}
	return &sb.Sandbox, nil
}

func (d dialect) rollBackSandbox(r *request, in apitype.RollbackRequest) (*apitype.Sandbox, error) {
	return d.service.Rollback(r.Ctx, r.Caller, r.Param("id"), in)
}

func (d dialect) forkSandbox(r *request, in apitype.ForkRequest) (*apitype.SandboxList, error) {
	in.IdempotencyKey = r.Header(idempotencyKey)
	return d.service.ForkAll(r.Ctx, r.Caller, r.Param("id"), in)
}

func (d dialect) createSnapshot(r *request, in apitype.SnapshotRequest) (*apitype.Snapshot, error) {
	in.IdempotencyKey = r.Header(idempotencyKey)
	return d.service.CreateSnapshot(r.Ctx, r.Caller, r.Param("id"), in)
}

func parseSnapshotFilter(r *request) (apitype.SnapshotFilter, error) {
	metadata, err := parseMetadata(r)
	return apitype.SnapshotFilter{
		Sandbox: r.Query("sandbox"), Name: r.Query("name"), Owner: r.Query("owner"), Metadata: metadata,
	}, err
}

func (d dialect) listSnapshots(r *request, _ none) (*apitype.SnapshotList, error) {
	page, pageErr := parsePage(r)
	filter, filterErr := parseSnapshotFilter(r)
	if err := cmp.Or(pageErr, filterErr); err != nil {
		return nil, err
	}
	return d.service.Snapshots(r.Ctx, r.Caller, filter, page)
}

func (d dialect) deleteSnapshots(r *request, _ none) (*apitype.Deleted, error) {
	filter, err := parseSnapshotFilter(r)
	if err != nil {
		return nil, err
	}
	return d.service.DeleteSnapshots(r.Ctx, r.Caller, filter)
}

func (d dialect) updateSnapshot(r *request, in apitype.SnapshotUpdate) (*apitype.Snapshot, error) {
	return d.service.UpdateSnapshot(r.Ctx, r.Caller, r.Param("snapshot"), in)
}

func (d dialect) getSnapshot(r *request, _ none) (*apitype.Snapshot, error) {
	return d.service.Snapshot(r.Ctx, r.Caller, r.Param("snapshot"))
}

func (d dialect) deleteSnapshot(r *request, _ none) (*none, error) {
	return nil, d.service.DeleteSnapshot(r.Ctx, r.Caller, r.Param("snapshot"))
}
