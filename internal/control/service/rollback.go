package service

import (
	"context"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/internal/hostrpc"
	"github.com/hearth-sandbox/hearth/internal/lib/fault"
	"github.com/hearth-sandbox/hearth/internal/lifecycle"
)

// Rollback puts a sandbox back to one of its own snapshots, after which it is running.
func (s *Service) Rollback(
	ctx context.Context, c Caller, id string, req apitype.RollbackRequest,
) (*apitype.Sandbox, error) {
	if err := c.Require(Member); err != nil {
		return nil, err
	}
	row, err := s.sandboxRow(ctx, c, id)
	if err != nil {
		return nil, err
	}
	if req.Snapshot == "" {
		return nil, invalid("snapshot is required")
	}
	snapshot, err := s.snapshotRow(ctx, c, req.Snapshot)
	if err != nil {
		return nil, err
	}
	if snapshot.Sandbox != id {
		return nil, invalid("%q is a snapshot of sandbox %s; create a sandbox from it instead",
			req.Snapshot, snapshot.Sandbox)
	}
	if _, err := specOf(snapshot, apitype.Size(row.Shape)); err != nil {
		return nil, invalid("the sandbox has been resized since that snapshot: %v", err)
	}
	wasSuspended := row.State == lifecycle.Suspended
	if wasSuspended || row.State == lifecycle.Resuming {
		if _, _, err := s.resume(ctx, c, id, resumption{}); err != nil {
			return nil, err
		}
	}
	err = s.onHost(ctx, c, id, wakeDisplaced, func(h hostrpc.Host, ref hostrpc.Ref) error {
		return h.Rollback(ctx, ref, snapshot.ID)
	})
	if err != nil {
		if wasSuspended && !row.IsDisplaced() && !fault.Is(err, apitype.CodeUnavailable) {
			_ = s.suspend(ctx, c, id, hostrpc.Suspension{}) // if this fails too, it runs on with nothing lost
		}
		return nil, err
	}
	row, err = s.sandboxRow(ctx, c, id)
	if err != nil {
		return nil, err
	}
	return &s.describe(c, row).Sandbox, nil
}
