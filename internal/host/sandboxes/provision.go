package sandboxes

import (
	"context"
	"fmt"
	"slices"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/internal/host/daemon"
	"github.com/hearth-sandbox/hearth/internal/host/disk"
	"github.com/hearth-sandbox/hearth/internal/host/images"
	"github.com/hearth-sandbox/hearth/internal/host/instance"
	"github.com/hearth-sandbox/hearth/internal/hostrpc"
	"github.com/hearth-sandbox/hearth/internal/lib/failpoint"
	"github.com/hearth-sandbox/hearth/internal/lib/fault"
	"github.com/hearth-sandbox/hearth/internal/lifecycle"
	"github.com/hearth-sandbox/hearth/internal/model"
)

// needsProvisioning reports whether a new sandbox is still not fit for calls when it has been given its owner.
func needsProvisioning(setup model.Setup, row *model.Sandbox) bool {
	return setup.Claim != "" || len(addedMounts(setup, row)) > 0 || hasRoutes(row)
}

// addedMounts are those that the sandbox's snapshot did not have.
func addedMounts(setup model.Setup, row *model.Sandbox) []model.Mount {
	return slices.DeleteFunc(slices.Clone(row.Options.Volumes), func(m model.Mount) bool {
		return slices.Contains(setup.Volumes, m)
	})
}

// provision mounts a new sandbox's volumes, links it to its peers and runs its template's claim command.
// The first call waits for this.
func (s *Service) provision(sb *sandbox, row *model.Sandbox) {
	ctx, cancel := s.daemon.WithStartTimeout(s.daemon.Context())
	defer cancel()
	for _, m := range addedMounts(sb.setup, row) {
		if err := sb.inst.Mount(ctx, s.cfg.Volumes.Folder(m), m.Path); err != nil {
			loss := lifecycle.Lose(sb.id, sb.generation, lifecycle.VolumeFailed)
			loss.Detail = explainMount(m, err)
			s.failProvisioning(sb, loss, err)
			return
		}
		failpoint.Reach(failpoint.BetweenMounts)
	}
	close(sb.mounted)
	if hasRoutes(row) {
		if err := s.linkToPeers(ctx, sb, row.Options.Member); err != nil {
			s.failProvisioning(sb, lifecycle.Lose(sb.id, sb.generation, lifecycle.Crashed), err)
			return
		}
	}
	if sb.setup.Claim != "" {
		if err := images.RunClaimCommand(ctx, sb.inst, sb.setup, row.Env); err != nil {
			s.failProvisioning(sb, lifecycle.Lose(sb.id, sb.generation, lifecycle.ClaimCommandFailed), err)
			return
		}
	}
	s.goLive(sb)
}

// explainMount is empty unless the disk is full, or the guest has refused the path, which its creator can mend.
func explainMount(m model.Mount, err error) string {
	if disk.IsFull(err) {
		return lifecycle.DetailDiskFull
	}
	switch refusal := fault.From(err); refusal.Code {
	case apitype.CodeInvalid, apitype.CodeExists, apitype.CodeFileNotFound, apitype.CodeForbidden:
		return fmt.Sprintf("the volume %q cannot be mounted at %.200q: %.300s", m.Name, m.Path, refusal.Message)
	default:
		return ""
	}
}

func (s *Service) failProvisioning(sb *sandbox, loss lifecycle.Change, cause error) {
	if s.daemon.Context().Err() != nil {
		return // the next daemon starts it again
	}
	s.daemon.Log.Warn("cannot provision a sandbox", "sandbox", sb.id, "error", cause)
	s.applyLoss(s.daemon.Context(), loss)
	s.drop(sb, cause)
}

// AwaitMounts implements hostrpc.Sandboxes.
func (s *Service) AwaitMounts(ctx context.Context, ref hostrpc.Ref) error {
	sb := s.find(ref.ID)
	if sb == nil {
		return notHere(ref.ID)
	}
	select {
	case <-sb.mounted:
		return nil
	case <-sb.bound:
		_, _, err := s.resolve(ctx, ref)
		return err
	case <-s.daemon.Context().Done():
		return daemon.ErrStopping
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func (s *Service) awaitingRestart() []*sandbox {
	return slices.DeleteFunc(s.inPhase(starting), func(sb *sandbox) bool { return sb.restarted == nil })
}

// restart finishes a sandbox that the last daemon acknowledged and did not provision. Nobody can tell how far
// its mounts and its claim command had come, but no call had reached it, so a new machine takes its place.
func (s *Service) restart(sb *sandbox) {
	ctx, cancel := s.daemon.WithStartTimeout(s.daemon.Context())
	defer cancel()
	var inst *instance.Instance
	err := s.daemon.RetryUntilAnswered(func() (err error) {
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		inst, _, err = s.launch(ctx, sb, originOf(sb.restarted), instance.Urgent)
		return err
	})
	if err != nil {
		if s.daemon.Context().Err() == nil { // otherwise its mark stays for the next daemon
			s.daemon.Log.Error("cannot start a sandbox again", "sandbox", sb.id, "error", err)
			s.markLost(s.daemon.Context(), sb.id, sb.generation, lifecycle.Crashed)
			s.destroy(sb)
		}
		return
	}
	s.started(sb, inst, binding)
	s.kickReconcile.Raise() // it binds the sandbox to its row as that is now, or finds it deleted
}
