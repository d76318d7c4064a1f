package relay

import (
	"context"

	"github.com/hearth-sandbox/hearth/internal/model"
)

func (h *session) AddAuditEntries(ctx context.Context, batch []model.Entry) error {
	return h.store.AddEntries(ctx, batch)
}

func (h *session) AddDecisions(ctx context.Context, batch []model.SandboxDecision) error {
	return h.store.AddDecisions(ctx, batch)
}

func (h *session) AddCommands(ctx context.Context, batch []model.CommandRecord) error {
	return h.store.AddCommands(ctx, batch)
}

func (h *session) AddTraffic(ctx context.Context, batch []model.Traffic) error {
	return h.store.AddTraffic(ctx, batch)
}
