package relay

import (
	"context"
	"errors"
	"time"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/internal/hostrpc"
	"github.com/hearth-sandbox/hearth/internal/lib/fault"
	"github.com/hearth-sandbox/hearth/internal/lifecycle"
	"github.com/hearth-sandbox/hearth/internal/model"
	"github.com/hearth-sandbox/hearth/store"
)

func (h *session) StartPoint(ctx context.Context, id string) (*model.StartPoint, error) {
	return h.store.StartPoint(ctx, id)
}

func (h *session) TenantCreatedAt(ctx context.Context, tenant string) (time.Time, error) {
	rows, err := h.store.Tenants(ctx, tenant, tenant, 1)
	if err != nil {
		return time.Time{}, err
	}
	if len(rows) == 0 || rows[0].Path != tenant {
		return time.Time{}, fault.New(apitype.CodeNotFound, "there is no tenant %q", tenant)
	}
	return rows[0].CreatedAt, nil
}

func (h *session) LayerOf(ctx context.Context, blob hostrpc.Blob) (string, error) {
	return h.store.LayerOf(ctx, h.id, store.Blob(blob))
}

func (h *session) AddLayer(ctx context.Context, blob hostrpc.Blob, layer string) error {
	return h.store.AddLayer(ctx, store.Blob(blob), layer)
}

func (h *session) BeginBuild(ctx context.Context, id string) (bool, error) {
	return h.store.StartBuild(ctx, id)
}

// CreateBuilder takes the sandbox back if its build is cancelled meanwhile.
func (h *session) CreateBuilder(ctx context.Context, claim model.Claim) (*model.Sandbox, error) {
	cancelled := func() bool { return ctx.Err() != nil }
	builder, _, err := h.relay.cfg.Placer.CreateUnless(context.WithoutCancel(ctx), claim, cancelled)
	if err == nil && cancelled() {
		return nil, errors.Join(context.Cause(ctx), h.DeleteBuilder(context.WithoutCancel(ctx), builder))
	}
	return builder, err
}

// DeleteBuilder is a Delete and not a Discard, so that a builder which a step has killed does not stay listed as lost.
func (h *session) DeleteBuilder(ctx context.Context, builder *model.Sandbox) error {
	_, err := h.store.Apply(ctx, model.System, lifecycle.Delete(builder.ID, builder.Tenant))
	return err
}

func (h *session) AddBuildLog(ctx context.Context, batch []model.LogLine) error {
	return h.store.AddLogLines(ctx, batch)
}

func (h *session) StageBuild(ctx context.Context, b *model.StartPoint) error {
	return h.store.StageBuild(ctx, b)
}

func (h *session) TagBuild(ctx context.Context, who model.Actor, b *model.StartPoint) error {
	return h.relay.cfg.Placer.Retag(ctx, who, b.Tenant, b.Names, b.ID)
}

func (h *session) FailBuild(ctx context.Context, id, why string) error {
	return h.store.FailBuilds(ctx, id, why)
}

func (h *session) FailAllBuilds(ctx context.Context, why string) error {
	return h.store.FailBuilds(ctx, h.id, why)
}
