package sandboxes

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/hearth-sandbox/hearth/internal/host/images"
	"github.com/hearth-sandbox/hearth/internal/host/instance"
	"github.com/hearth-sandbox/hearth/internal/model"
)

// reboot starts a machine from a snapshot's disk, and brings it to where a restore of the snapshot would be.
// All of it comes before the acknowledgement, so that a failure leaves a suspended sandbox suspended.
// Without an owner, the template's servers start with no network.
func (s *Service) reboot(
	ctx context.Context, sb *sandbox, b *model.StartPoint, owner *model.Sandbox,
) (*instance.Instance, error) {
	defer s.cfg.Launcher.Artifacts.Pin(b.Artifacts...)()
	machine := images.Machine{Name: sb.instanceName(), Hostname: sb.id, Shape: sb.spec.Shape}
	inst, err := s.cfg.Images.Reboot(ctx, b.ID, machine, s.cfg.Volumes.Folders(b.Setup.Volumes))
	if err != nil {
		return nil, err
	}
	if owner != nil {
		s.connect(inst.Link, owner)
	}
	s.cfg.Images.RestartServers(ctx, inst, b.Setup)
	for _, m := range b.Setup.Volumes {
		if owner != nil && !slices.Contains(owner.Options.Volumes, m) {
			continue // it has been deleted since the snapshot
		}
		if err := inst.Mount(ctx, s.cfg.Volumes.Folder(m), m.Path); err != nil {
			return nil, errors.Join(fmt.Errorf("mount the volume %q: %w", m.Name, err), inst.Destroy())
		}
	}
	if !sb.fresh && b.Setup.Claim != "" { // provisioning does this for a new sandbox
		if err := images.RunClaimCommand(ctx, inst, b.Setup, owner.Env); err != nil {
			s.daemon.Log.Warn("a rebooted sandbox's claim command failed", "sandbox", sb.id, "error", err)
		}
	}
	return inst, nil
}
