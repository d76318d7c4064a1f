package relay

import (
	"context"
	"runtime"
	"slices"

	"github.com/hearth-sandbox/hearth/internal/hostrpc"
	"github.com/hearth-sandbox/hearth/internal/lifecycle"
	"github.com/hearth-sandbox/hearth/internal/model"
	"github.com/hearth-sandbox/hearth/store"
)

func (h *session) Sandbox(ctx context.Context, id string) (*model.Sandbox, error) {
	row, err := h.store.Sandbox(ctx, id)
	if err != nil || row == nil || row.Host != h.id {
		return nil, err
	}
	return row, nil
}

func (h *session) Holdings(ctx context.Context) ([]model.Holding, error) {
	return h.store.Holdings(ctx, h.id)
}

func (h *session) StartedSandboxes(ctx context.Context) ([]model.Sandbox, error) {
	const expiredOnly = false
	return h.store.Held(ctx, h.id, expiredOnly)
}

func (h *session) Acknowledge(ctx context.Context, ack hostrpc.Acknowledgement) ([]model.Sandbox, error) {
	acks := make([]store.Ack, len(ack.IDs))
	for i, id := range ack.IDs {
		acks[i] = store.Ack{Host: h.id, ID: id, Generation: ack.Generations[i], Source: ack.Source}
	}
	written := h.store.AnnounceAcks(acks)
	defer written()
	runtime.Gosched() // the creates' replies go first, since the write would take a core from them
	return h.relay.acks.Do(ctx, acks)
}

// acknowledge gives each call the rows that it asked for.
func (r *Relay) acknowledge(ctx context.Context, calls [][]store.Ack) ([][]model.Sandbox, error) {
	rows, err := r.cfg.Store.AcknowledgeAll(ctx, slices.Concat(calls...))
	byID := make(map[string]*model.Sandbox, len(rows))
	for i := range rows {
		byID[rows[i].ID] = &rows[i]
	}
	taken := make([][]model.Sandbox, len(calls))
	for i, acks := range calls {
		for _, ack := range acks {
			if row := byID[ack.ID]; row != nil && row.Host == ack.Host && row.Generation == ack.Generation {
				taken[i] = append(taken[i], *row)
			}
		}
	}
	return taken, err
}

// own limits a change to this host's sandboxes.
func (h *session) own(change lifecycle.Change) lifecycle.Change {
	change.Host = h.id
	change.Scope = nil
	return change
}

func (h *session) Apply(ctx context.Context, who model.Actor, change lifecycle.Change) (bool, error) {
	row, err := h.store.Apply(ctx, who, h.own(change))
	return row != nil, err
}

func (h *session) ApplySuspend(
	ctx context.Context, who model.Actor, change lifecycle.Change, saved model.StartPoint,
) (bool, error) {
	saved.Host = h.id
	// A host may be shut down while a drain still waits for room.
	if change.Reason == lifecycle.Drain || change.Reason == lifecycle.Shutdown {
		if err := h.store.ExpectReturn(ctx, h.id, change.Sandbox, saved.ID); err != nil {
			return false, err
		}
	}
	return h.store.ApplySuspend(ctx, who, h.own(change), &saved)
}

func (h *session) ApplyRollback(ctx context.Context, who model.Actor, change lifecycle.Change) (bool, error) {
	return h.store.ApplyRollback(ctx, who, h.id, h.own(change))
}

func (h *session) PostponeTimeout(ctx context.Context, use model.LastUse) (bool, error) {
	return h.store.PostponeTimeout(ctx, h.id, use)
}

func (h *session) AddCapture(ctx context.Context, who model.Actor, saved model.StartPoint) error {
	saved.Host = h.id
	return h.store.AddStartPoint(ctx, who, &saved)
}
