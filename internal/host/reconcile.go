package host

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/hearth-sandbox/hearth/store"
)

// adopt runs before anything else, so what it finds cannot change under it.
func (h *Host) adopt(ctx context.Context) error {
	// Warm sandboxes are cheaper to remake than to trust.
	if _, err := h.store.RemoveWarm(ctx, h.cfg.ID, ""); err != nil {
		return err
	}
	rows, err := h.store.Held(ctx, h.cfg.ID, false)
	if err != nil {
		return err
	}
	wanted := map[string]*store.Sandbox{}
	for i, row := range rows {
		wanted[instanceName(row.ID, row.Generation)] = &rows[i]
	}
	adopted, oom, err := h.cfg.Launcher.Recover(slices.Collect(maps.Keys(wanted)))
	for _, inst := range adopted {
		row := wanted[inst.Name]
		delete(wanted, inst.Name)
		sb := newSandbox(row.ID, row.Generation)
		sb.spec = row.Spec
		h.mu.Lock()
		h.sandboxes[sb.id] = sb
		h.memory.reserve(sb, false)
		h.mu.Unlock()
		h.started(sb, inst, binding)
		h.bind(row)
	}
	for name, row := range wanted {
		h.markLost(ctx, row.ID, row.Generation, lossReason(slices.Contains(oom, name)))
	}
	if len(adopted) > 0 {
		h.log.Info("adopted running sandboxes", "count", len(adopted))
	}
	return err
}

// reconcile repairs whatever a lost notification or a failed write left behind.
func (h *Host) reconcile(ctx context.Context) error {
	asOf := time.Now()
	holdings, err := h.store.Holdings(ctx, h.cfg.ID)
	if err != nil {
		return err
	}
	held := map[string]store.Holding{}
	for _, row := range holdings {
		held[row.ID] = row
		if err := h.honour(ctx, row, asOf); err != nil {
			return err
		}
	}
	for _, sb := range h.inPhase(warm, binding, live) {
		if _, ok := held[sb.id]; !ok && h.settled(sb, asOf) {
			h.Ended(sb.id)
		}
	}
	return nil
}

// settled reports whether a read of the database that began at asOf saw everything that this host knows of sb.
func (h *Host) settled(sb *sandbox, asOf time.Time) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return !sb.offering && sb.since.Before(asOf)
}

// honour makes the host agree with one row. Each write has conditions, so acting on a row that has since moved on does nothing.
func (h *Host) honour(ctx context.Context, row store.Holding, asOf time.Time) error {
	sb := h.find(row.ID)
	switch {
	case row.State == "":
		if sb == nil {
			_, err := h.store.RemoveWarm(ctx, h.cfg.ID, row.ID)
			return err
		}
	case row.State == store.Creating:
		if sb == nil || h.phaseOf(sb) < binding {
			h.assigned([]string{row.ID})
		} else if h.phaseOf(sb) != ending && h.settled(sb, asOf) { // its acknowledgement did not survive
			h.acknowledge([]*sandbox{sb}, "")
		}
	case sb == nil:
		h.markLost(ctx, row.ID, row.Generation, lossReason(false))
	case h.phaseOf(sb) == binding:
		full, err := h.store.Sandbox(ctx, row.ID)
		if full != nil && full.State == store.Running {
			h.bind(full)
		}
		return err
	case h.phaseOf(sb) == live && sb.row.Load().Revision < row.Revision:
		return h.refresh(ctx, sb)
	}
	return nil
}

func (h *Host) expire(ctx context.Context) error {
	if len(h.inPhase(live)) == 0 {
		return nil
	}
	rows, err := h.store.Held(ctx, h.cfg.ID, true)
	for i := 0; err == nil && i < len(rows); i++ {
		_, err = h.store.EndSandbox(ctx, rows[i].ID, store.End{
			Who: store.System, Action: "sandbox.expire", State: store.Deleted, Reason: "timeout", IfExpired: true,
		})
	}
	return err
}
