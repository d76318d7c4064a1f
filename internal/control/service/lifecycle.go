package service

import (
	"context"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/internal/hostrpc"
	"github.com/hearth-sandbox/hearth/internal/lib/fault"
	"github.com/hearth-sandbox/hearth/internal/lifecycle"
	"github.com/hearth-sandbox/hearth/internal/model"
	"github.com/hearth-sandbox/hearth/store"
)

// maxRaces is how often a change starts again because another call has changed the state under it.
const maxRaces = 8

// Pause freezes a sandbox. One that is paused already is no error.
func (s *Service) Pause(ctx context.Context, c Caller, id string) (*apitype.Sandbox, error) {
	if err := c.Require(Member); err != nil {
		return nil, err
	}
	err := s.onHost(ctx, c, id, wakeDisplaced, func(h hostrpc.Host, ref hostrpc.Ref) error { return h.Pause(ctx, ref) })
	if err != nil {
		return nil, err
	}
	row, err := s.sandboxRow(ctx, c, id)
	if err != nil {
		return nil, err
	}
	return &s.describe(c, row).Sandbox, nil
}

// Suspend stores a sandbox. One that is suspended already is no error, and from then on neither wakes nor times out.
func (s *Service) Suspend(
	ctx context.Context, c Caller, id string, req apitype.SuspendRequest,
) (*apitype.Sandbox, error) {
	if err := c.Require(Member); err != nil {
		return nil, err
	}
	suspendErr := s.suspend(ctx, c, id, hostrpc.Suspension{DiskOnly: !valueOr(req.Memory, true)})
	if suspendErr != nil && !fault.Is(suspendErr, apitype.CodeNotRunning) {
		return nil, suspendErr
	}
	row, err := s.sandboxRow(ctx, c, id)
	if err == nil && row.IsDisplaced() {
		row, err = s.keepSuspended(ctx, c, id)
	}
	if err != nil {
		return nil, err
	}
	if suspendErr != nil && row.State != lifecycle.Suspended {
		return nil, suspendErr
	}
	if suspendErr != nil { // if a drain has suspended it, it must not come back by itself now
		if err := s.store.ForgetMove(ctx, id); err != nil {
			return nil, err
		}
	}
	return &s.describe(c, row).Sandbox, nil
}

func (s *Service) keepSuspended(ctx context.Context, c Caller, id string) (*model.Sandbox, error) {
	if err := s.store.KeepSuspended(ctx, id); err != nil {
		return nil, err
	}
	return s.sandboxRow(ctx, c, id)
}

func (s *Service) suspend(ctx context.Context, c Caller, id string, how hostrpc.Suspension) error {
	return s.onHost(ctx, c, id, leaveAsleep, func(h hostrpc.Host, ref hostrpc.Ref) error {
		return h.Suspend(ctx, ref, how)
	})
}

// Resume returns a running sandbox, and reports whether it had to be woken.
// The timeout of one that was running is only ever extended.
func (s *Service) Resume(
	ctx context.Context, c Caller, id string, req apitype.ResumeRequest,
) (sb *Sandbox, woken bool, err error) {
	if err := c.Require(Member); err != nil {
		return nil, false, err
	}
	if err := checkTimeout(req.TimeoutSeconds); err != nil {
		return nil, false, err
	}
	row, woken, err := s.resume(ctx, c, id, resumption{ResumeRequest: req})
	if err != nil {
		return nil, false, err
	}
	return s.describe(c, row), woken, nil
}

type resumption struct {
	apitype.ResumeRequest
	// ifDisplaced gives way to an owner who suspends the sandbox while this waits for room.
	ifDisplaced bool
}

func (s *Service) resume(
	ctx context.Context, c Caller, id string, req resumption,
) (_ *model.Sandbox, woken bool, _ error) {
	timeout := seconds(valueOr(req.TimeoutSeconds, 0))
	for range maxRaces {
		row, err := s.sandboxRow(ctx, c, id)
		if err != nil {
			return nil, false, err
		}
		if row.State != lifecycle.Suspended && fillShape(req.Size, row.Shape) != row.Shape {
			return nil, false, errResize
		}
		switch row.State {
		case lifecycle.Running:
			if timeout > 0 {
				row, err = s.update(ctx, c, id, store.SandboxUpdate{Timeout: &timeout, Extend: true})
			}
			if err != nil {
				return nil, false, err
			}
			return row, woken, s.wakePeers(ctx, c, row, req.TimeoutSeconds)
		case lifecycle.Paused:
			if err := s.unpause(ctx, c, id); err != nil {
				return nil, false, err
			}
		case lifecycle.Suspended, lifecycle.Resuming:
			placed, err := s.restore(ctx, c, row, req)
			if err != nil {
				return nil, false, err
			}
			if placed.State == lifecycle.Running && fillShape(req.Size, placed.Shape) == placed.Shape {
				return placed, true, s.wakePeers(ctx, c, placed, req.TimeoutSeconds)
			}
		default:
			return nil, false, notRunning(row)
		}
		woken = true
	}
	return nil, false, fault.New(apitype.CodeConflict, "other calls keep changing the state of sandbox %s", id)
}

func (s *Service) unpause(ctx context.Context, c Caller, id string) error {
	err := s.onHost(ctx, c, id, leaveAsleep, func(h hostrpc.Host, ref hostrpc.Ref) error { return h.Unpause(ctx, ref) })
	if fault.Is(err, apitype.CodeNotRunning) { // it was suspended meanwhile
		return nil
	}
	return err
}

// restore returns the sandbox in whatever state a concurrent call has left it.
func (s *Service) restore(ctx context.Context, c Caller, row *model.Sandbox, req resumption) (*model.Sandbox, error) {
	if err := c.Require(Member); err != nil { // a viewer's call for statistics must not start a machine
		return nil, err
	}
	timeout := seconds(valueOr(req.TimeoutSeconds, 0))
	claim := model.Claim{
		Resume: row.ID, Sandbox: toResume(row), Who: c.actor(),
		TimeoutMS: timeout.Milliseconds(), Flexible: timeout == 0, Boot: !valueOr(req.Memory, true),
	}
	if req.ifDisplaced {
		claim.Sandbox.Options.Displaced = lifecycle.Running
	}
	if shape := fillShape(req.Size, row.Shape); shape != row.Shape {
		if err := s.checkResize(ctx, row.Snapshot, shape); err != nil {
			return nil, err
		}
		claim.Resize = row.Snapshot
		claim.Sandbox.Shape = shape
	}
	return s.place(ctx, claim)
}

var errResize = invalid("a resume changes the size only of a sandbox that was suspended with memory set to false")

// checkResize allows no snapshot that has memory: if the boot failed, the row's size would no longer be that memory's.
func (s *Service) checkResize(ctx context.Context, snapshot string, shape apitype.Shape) error {
	b, err := s.store.StartPoint(ctx, snapshot)
	if err != nil {
		return err
	}
	if b == nil || !b.Setup.DiskOnly {
		return errResize
	}
	_, err = specOf(b, apitype.Size(shape))
	return err
}

// toResume is what placement needs to know of a suspended sandbox.
func toResume(row *model.Sandbox) *model.Sandbox {
	return &model.Sandbox{Tenant: row.Tenant, Runtime: row.Runtime, Spec: row.Spec}
}
