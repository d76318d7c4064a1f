package service

import (
	"cmp"
	"context"
	"strings"
	"time"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/internal/hostrpc"
	"github.com/hearth-sandbox/hearth/internal/lib/fault"
	"github.com/hearth-sandbox/hearth/internal/model"
	"github.com/hearth-sandbox/hearth/store"
)

func viewSnapshot(b *model.StartPoint) apitype.Snapshot {
	return apitype.Snapshot{
		ID: b.ID, Names: b.Names, Tenant: b.Tenant, Sandbox: b.Sandbox, Runtime: b.Runtime, Memory: !b.Setup.DiskOnly,
		Size: apitype.Size(b.Shape), StoredBytes: b.StoredBytes, CreatedAt: b.CreatedAt.UTC(),
		Owner: b.Owner, Metadata: b.Metadata, ExpiresAt: b.ExpiresAt,
	}
}

func (s *Service) capture(ctx context.Context, c Caller, id string, build hostrpc.Capture) error {
	return s.onHost(ctx, c, id, wakeDisplaced, func(h hostrpc.Host, ref hostrpc.Ref) error {
		return h.Capture(ctx, ref, build)
	})
}

// CreateSnapshot saves a sandbox, which goes on as it was.
func (s *Service) CreateSnapshot(
	ctx context.Context, c Caller, id string, req apitype.SnapshotRequest,
) (*apitype.Snapshot, error) {
	if err := c.Require(Member); err != nil {
		return nil, err
	}
	metadata := valueOr(req.Metadata, nil)
	err := cmp.Or(checkPairs("metadata", metadata, maxMetadataBytes), checkExpiry(req.ExpiresSeconds))
	if err != nil {
		return nil, err
	}
	build := hostrpc.Capture{ID: newID(c, req.IdempotencyKey, id, req), Kind: model.KindSnapshot}
	build.Labels = model.Labels{Owner: c.Owner, Metadata: metadata}
	build.DiskOnly = !valueOr(req.Memory, true)
	if req.Name != "" {
		names, err := s.snapshotNames(ctx, c, id, req.Name)
		if err != nil {
			return nil, err
		}
		build.Names = names
	}
	if req.ExpiresSeconds > 0 {
		row, err := s.sandboxRow(ctx, c, id)
		if err != nil {
			return nil, err
		}
		build.Labels.ExpiresAt, err = s.expiry(ctx, row.Tenant, req.ExpiresSeconds)
		if err != nil {
			return nil, err
		}
	}
	if err := s.capture(ctx, c, id, build); err != nil {
		return nil, err
	}
	s.templates.Clear()
	return s.Snapshot(ctx, c, build.ID)
}

func checkExpiry(expiresSeconds int) error {
	return checkRange("expires_seconds", expiresSeconds, 0, maxRetention)
}

// expiry returns nil for zero. It refuses what the tenant's retention would cut short.
func (s *Service) expiry(ctx context.Context, tenant string, expiresSeconds int) (*time.Time, error) {
	if expiresSeconds == 0 {
		return nil, nil
	}
	return new(time.Now().Add(seconds(expiresSeconds))), s.store.CheckSnapshotRetention(ctx, tenant, expiresSeconds)
}

// UpdateSnapshot changes a snapshot's metadata or its expiry.
func (s *Service) UpdateSnapshot(
	ctx context.Context, c Caller, ref string, req apitype.SnapshotUpdate,
) (*apitype.Snapshot, error) {
	if err := c.Require(Member); err != nil {
		return nil, err
	}
	expiresSeconds := valueOr(req.ExpiresSeconds, 0)
	if err := cmp.Or(checkPairs("metadata", req.Metadata, maxMetadataBytes), checkExpiry(expiresSeconds)); err != nil {
		return nil, err
	}
	b, err := s.snapshotRow(ctx, c, ref)
	if err != nil {
		return nil, err
	}
	update := store.SnapshotUpdate{Metadata: req.Metadata, SetsExpiry: req.ExpiresSeconds != nil}
	update.ExpiresAt, err = s.expiry(ctx, b.Tenant, expiresSeconds)
	if err != nil {
		return nil, err
	}
	if err := s.store.UpdateSnapshot(ctx, c.actor(), b, update); err != nil {
		return nil, err
	}
	s.templates.Clear()
	return s.Snapshot(ctx, c, b.ID)
}

// snapshotNames refuses a name that is taken before the sandbox is frozen for it.
func (s *Service) snapshotNames(ctx context.Context, c Caller, id, name string) ([]string, error) {
	names, err := taggedNames(name, nil)
	if err != nil {
		return nil, err
	}
	bare, _, _ := strings.Cut(name, ":")
	if c.Role == Member && model.BuiltIn(bare) {
		return nil, fault.New(apitype.CodeForbidden, "a member cannot hide the built-in template %q", bare)
	}
	row, err := s.sandboxRow(ctx, c, id)
	if err != nil {
		return nil, err
	}
	wanted := &model.StartPoint{Kind: model.KindSnapshot, Tenant: row.Tenant, Sandbox: id, Names: names}
	return names, s.store.CheckNames(ctx, wanted)
}

// snapshotRow finds a snapshot by its id or a name.
func (s *Service) snapshotRow(ctx context.Context, c Caller, ref string) (*model.StartPoint, error) {
	b, err := s.resolveTemplate(ctx, c, ref)
	if err != nil && !fault.Is(err, apitype.CodeTemplateNotFound) {
		return nil, err
	}
	if err != nil || b.Kind != model.KindSnapshot {
		return nil, fault.New(apitype.CodeNotFound, "there is no snapshot %.255q", ref)
	}
	return b, nil
}

// Snapshot describes a snapshot.
func (s *Service) Snapshot(ctx context.Context, c Caller, ref string) (*apitype.Snapshot, error) {
	if err := c.Require(Viewer); err != nil {
		return nil, err
	}
	b, err := s.snapshotRow(ctx, c, ref)
	if err != nil {
		return nil, err
	}
	return new(viewSnapshot(b)), nil
}

// Snapshots lists a page of snapshots.
func (s *Service) Snapshots(
	ctx context.Context, c Caller, f apitype.SnapshotFilter, page Page,
) (*apitype.SnapshotList, error) {
	if err := c.Require(Viewer); err != nil {
		return nil, err
	}
	before, limit, err := page.parse()
	filter, filterErr := c.snapshotFilter(f)
	if err := cmp.Or(err, filterErr); err != nil {
		return nil, err
	}
	rows, err := s.store.Snapshots(ctx, filter, before, limit+1)
	if err != nil {
		return nil, err
	}
	rows, next := paginate(rows, limit, func(b model.StartPoint) int64 { return b.Seq })
	return &apitype.SnapshotList{Snapshots: convert(rows, viewSnapshot), Next: next}, nil
}

// DeleteSnapshot removes a snapshot. Its files stay for as long as a sandbox made from it does.
func (s *Service) DeleteSnapshot(ctx context.Context, c Caller, ref string) error {
	if err := c.Require(Member); err != nil {
		return err
	}
	b, err := s.snapshotRow(ctx, c, ref)
	if err != nil {
		return err
	}
	defer s.templates.Clear()
	return s.store.DeleteSnapshot(ctx, c.actor(), b)
}

// DeleteSnapshots removes every snapshot that matches.
func (s *Service) DeleteSnapshots(ctx context.Context, c Caller, f apitype.SnapshotFilter) (*apitype.Deleted, error) {
	if err := c.Require(Member); err != nil {
		return nil, err
	}
	if len(f.Metadata) == 0 && f.Sandbox == "" && f.Owner == "" {
		return nil, invalid("deleting several snapshots needs metadata=key=value, a sandbox or an owner")
	}
	filter, err := c.snapshotFilter(f)
	if err != nil {
		return nil, err
	}
	defer s.templates.Clear()
	count, err := s.store.DeleteSnapshots(ctx, c.actor(), filter)
	if err != nil {
		return nil, err
	}
	return &apitype.Deleted{Deleted: count}, nil
}

func (c Caller) snapshotFilter(f apitype.SnapshotFilter) (store.SnapshotFilter, error) {
	scope, err := c.scopeOf(f.Owner)
	f.Owner = scope.Owner
	return store.SnapshotFilter{Tenant: scope.Tenant, SnapshotFilter: f}, cmp.Or(
		err,
		checkText("sandbox", f.Sandbox, maxNameBytes),
		checkText("name", f.Name, maxNameBytes),
		checkPairs("metadata", f.Metadata, maxMetadataBytes),
	)
}
