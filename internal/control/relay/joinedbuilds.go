package relay

import (
	"context"
	"slices"

	"github.com/hearth-sandbox/hearth/internal/hostrpc"
	"github.com/hearth-sandbox/hearth/internal/model"
	"github.com/hearth-sandbox/hearth/store"
)

// ownBuild returns the row of a template that this host was given to build.
func (h joined) ownBuild(ctx context.Context, id string) (*model.StartPoint, error) {
	b, err := h.store.StartPoint(ctx, id)
	if err != nil {
		return nil, err
	}
	if b == nil || b.Host != h.id || b.Kind != model.KindTemplate {
		return nil, errNotYours
	}
	return b, nil
}

// unfinishedBuild is ownBuild for one that the host is building now.
func (h joined) unfinishedBuild(ctx context.Context, id string) (*model.StartPoint, error) {
	b, err := h.ownBuild(ctx, id)
	if err == nil && b.Status != model.Building {
		return nil, errNotYours
	}
	return b, err
}

// isBuildingFor reports whether the host is building or pulling for a tenant.
func (h joined) isBuildingFor(ctx context.Context, tenant string) (bool, error) {
	tenants, err := h.store.TenantsBuilding(ctx, h.id)
	return slices.Contains(tenants, tenant), err
}

func (h joined) Login(ctx context.Context, tenant, repository string) (*hostrpc.Login, error) {
	building, err := h.isBuildingFor(ctx, tenant)
	if err != nil {
		return nil, err
	}
	if !building {
		return nil, errNotYours
	}
	return h.session.Login(ctx, tenant, repository)
}

// LayerOf knows nothing for a tenant that the host has no work for.
func (h joined) LayerOf(ctx context.Context, blob hostrpc.Blob) (string, error) {
	if building, err := h.isBuildingFor(ctx, blob.Tenant); !building {
		return "", err
	}
	return h.session.LayerOf(ctx, blob)
}

// AddLayer drops what a host says for a tenant that it has no work for.
func (h joined) AddLayer(ctx context.Context, blob hostrpc.Blob, layer string) error {
	if building, err := h.isBuildingFor(ctx, blob.Tenant); !building {
		return err
	}
	return h.store.AddLayerForTenant(ctx, h.id, store.Blob(blob), layer)
}

func (h joined) BeginBuild(ctx context.Context, id string) (bool, error) {
	if _, err := h.ownBuild(ctx, id); err != nil {
		return false, err
	}
	return h.session.BeginBuild(ctx, id)
}

// CreateBuilder takes from the claim only what a build may choose.
func (h joined) CreateBuilder(ctx context.Context, claim model.Claim) (*model.Sandbox, error) {
	if claim.Sandbox == nil {
		return nil, errMalformed
	}
	b, err := h.unfinishedBuild(ctx, claim.Sandbox.StartPoint)
	if err != nil {
		return nil, err
	}
	want := &model.Sandbox{
		Tenant:    b.Tenant,
		Template:  claim.Sandbox.Template,
		Spec:      model.Spec{StartPoint: b.ID, Shape: b.Shape},
		OnTimeout: "delete",
		Metadata:  claim.Sandbox.Metadata,
		Options:   model.Options{Builder: true},
		Network:   claim.Sandbox.Network,
	}
	want.DiskMiB = claim.Sandbox.DiskMiB
	return h.session.CreateBuilder(ctx, model.Claim{
		Sandbox: want, Who: claim.Who, TimeoutMS: claim.TimeoutMS, Flexible: true,
	})
}

func (h joined) DeleteBuilder(ctx context.Context, builder *model.Sandbox) error {
	row, err := h.Sandbox(ctx, builder.ID)
	if err != nil {
		return err
	}
	if row == nil || !row.Options.Builder {
		return errNotYours
	}
	return h.session.DeleteBuilder(ctx, row)
}

func (h joined) AddBuildLog(ctx context.Context, batch []model.LogLine) error {
	for i, line := range batch {
		if i > 0 && line.Build == batch[i-1].Build {
			continue
		}
		if _, err := h.ownBuild(ctx, line.Build); err != nil {
			return err
		}
	}
	return h.session.AddBuildLog(ctx, batch)
}

func (h joined) StageBuild(ctx context.Context, b *model.StartPoint) error {
	row, err := h.unfinishedBuild(ctx, b.ID)
	if err != nil {
		return err
	}
	b.Tenant = row.Tenant
	b.Setup.Volumes = nil // a template has none, and other hosts would mount them
	return h.session.StageBuild(ctx, b)
}

func (h joined) TagBuild(ctx context.Context, who model.Actor, b *model.StartPoint) error {
	row, err := h.unfinishedBuild(ctx, b.ID)
	if err != nil {
		return err
	}
	return h.session.TagBuild(ctx, who, row)
}

func (h joined) FailBuild(ctx context.Context, id, why string) error {
	if _, err := h.ownBuild(ctx, id); err != nil {
		return err
	}
	return h.session.FailBuild(ctx, id, why)
}
