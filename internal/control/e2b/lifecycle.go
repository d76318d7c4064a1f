package e2b

import (
	"net/http"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/internal/control/service"
	"github.com/hearth-sandbox/hearth/internal/guest/wire"
	"github.com/hearth-sandbox/hearth/internal/lib/fault"
)

type (
	connectRequest struct {
		Timeout  *int  `json:"timeout"`
		Memory   *bool `json:"memory"`
		CPUCount int   `json:"cpuCount"`
		MemoryMB int   `json:"memoryMB"`
	}
	pauseRequest struct {
		RequireHealthyGuest bool  `json:"requireHealthyGuest"`
		Memory              *bool `json:"memory"`
	}
	forkRequest     struct{ Count, Timeout *int }
	snapshotRequest struct {
		Name   string `json:"name"`
		Memory *bool  `json:"memory"`
	}
)

// withHardTimeouts keeps E2B's rule, by which a sandbox ends at its timeout whatever it is doing.
func withHardTimeouts(c service.Caller) service.Caller {
	c.HardTimeouts = true
	return c
}

func (d dialect) connect(r *request, in connectRequest) (any, error) {
	req := apitype.ResumeRequest{
		TimeoutSeconds: in.Timeout, Memory: in.Memory, Size: apitype.Size{VCPUs: in.CPUCount, MemoryMiB: in.MemoryMB},
	}
	sb, woken, err := d.service.Resume(r.Ctx, r.Caller, r.Param("id"), req)
	if fault.Is(err, apitype.CodeNotRunning) {
		return nil, fault.New(apitype.CodeSandboxNotFound, "%v", err)
	}
	if err != nil {
		return nil, err
	}
	if woken {
		r.HTTP.SetStatusCode(http.StatusCreated)
	}
	return d.viewSandbox(sb), nil
}

func (d dialect) pause(r *request, sb *service.Sandbox, in pauseRequest) (any, error) {
	if sb.State == apitype.StateSuspended && !sb.Resuming && sb.Reason != apitype.ReasonMemoryPressure {
		return nil, fault.New(apitype.CodeConflict, "sandbox %s is already paused", sb.ID)
	}
	if in.RequireHealthyGuest && sb.State == apitype.StateRunning {
		if err := d.service.Do(r.Ctx, r.Caller, sb.ID, &wire.Request{Op: wire.OpHello}, nil); err != nil {
			return nil, err
		}
	}
	_, err := d.service.Suspend(r.Ctx, r.Caller, sb.ID, apitype.SuspendRequest{Memory: in.Memory})
	return nil, err
}

func (d dialect) fork(r *request, parent *service.Sandbox, in forkRequest) (any, error) {
	req := apitype.ForkRequest{Count: in.Count, TimeoutSeconds: in.Timeout, IdempotencyKey: r.Header("Idempotency-Key")}
	results, err := d.service.Fork(r.Ctx, withHardTimeouts(r.Caller), parent.ID, req)
	if err != nil {
		return nil, err
	}
	return each(results, func(result service.ForkResult) object {
		if result.Err == nil {
			return object{"sandbox": d.viewSandbox(result.Sandbox)}
		}
		e := r.Refuse(result.Err)
		return object{"error": object{"code": apitype.StatusOf(e.Code), "message": e.Message}}
	}), nil
}

func viewSnapshot(s apitype.Snapshot) object { return object{"snapshotID": s.ID, "names": s.Names} }

func (d dialect) snapshot(r *request, sb *service.Sandbox, in snapshotRequest) (any, error) {
	req := apitype.SnapshotRequest{Name: in.Name, Memory: in.Memory, IdempotencyKey: r.Header("Idempotency-Key")}
	snapshot, err := d.service.CreateSnapshot(r.Ctx, r.Caller, sb.ID, req)
	if err != nil {
		return nil, err
	}
	return viewSnapshot(*snapshot), nil
}

func (d dialect) listSnapshots(r *request, _ none) (any, error) {
	page, err := parsePage(r)
	if err != nil {
		return nil, err
	}
	filter := apitype.SnapshotFilter{Sandbox: r.Query("sandboxID"), Name: r.Query("name")}
	list, err := d.service.Snapshots(r.Ctx, r.Caller, filter, page)
	if err != nil {
		return nil, err
	}
	setNextToken(r, list.Next)
	return each(list.Snapshots, viewSnapshot), nil
}
