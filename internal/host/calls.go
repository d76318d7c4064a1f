package host

import (
	"context"
	"time"

	"github.com/hearth-sandbox/hearth/internal/fault"
	"github.com/hearth-sandbox/hearth/internal/wire"
	"github.com/hearth-sandbox/hearth/store"
)

// NotHere is the code for a sandbox that this host does not run, or not for that caller. The database knows more.
const NotHere fault.Code = "not_here"

const bindTimeout = 10 * time.Second

// Ref names a sandbox on behalf of a caller who may see the tenant Scope and those below it.
type Ref struct {
	ID    string `json:"id"`
	Scope string `json:"scope"`
}

func (h *Host) resolve(ctx context.Context, ref Ref) (*sandbox, *store.Sandbox, error) {
	if sb := h.find(ref.ID); sb != nil && h.phaseOf(sb) >= binding {
		select {
		case <-sb.bound:
		case <-time.After(bindTimeout):
		case <-ctx.Done():
		}
		if row := sb.row.Load(); h.phaseOf(sb) == live && store.Within(row.Tenant, ref.Scope) {
			return sb, row, nil
		}
	}
	return nil, nil, fault.New(NotHere, "sandbox %s is not on this host", ref.ID)
}

// Open starts a call to a sandbox's agent, with the sandbox's defaults filled in.
func (h *Host) Open(ctx context.Context, ref Ref, req *wire.Request) (*wire.Call, error) {
	sb, row, err := h.resolve(ctx, ref)
	if err != nil {
		return nil, err
	}
	if req.Exec != nil {
		h.pools.Busy()
	}
	filled, err := h.withDefaults(ctx, row, req)
	if err != nil {
		return nil, err
	}
	return sb.inst.Guest.Open(ctx, filled)
}

// ID is the host's name in the database.
func (h *Host) ID() string { return h.cfg.ID }
