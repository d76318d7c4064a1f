package sandboxes

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/internal/guest/wire"
	"github.com/hearth-sandbox/hearth/internal/host/images"
	"github.com/hearth-sandbox/hearth/internal/host/instance"
	"github.com/hearth-sandbox/hearth/internal/lib/fault"
	"github.com/hearth-sandbox/hearth/internal/model"
	"github.com/hearth-sandbox/hearth/snapshot"
)

// source is how a sandbox's machine was started, as its row records it.
type source string

const (
	sourceAsClaimed source = "" // leaves the row's as it is
	sourceRestore   source = "restore"
	sourceBoot      source = "boot"
)

// origin says what a machine starts from. Its zero value is the sandbox's start point, for no owner yet.
type origin struct {
	// snapshot, if set, is a state that the sandbox itself was in.
	snapshot string
	// diskOnly leaves out a snapshot's memory.
	diskOnly bool
	owner    *model.Sandbox
}

func originOf(row *model.Sandbox) origin {
	return origin{snapshot: row.Snapshot, diskOnly: row.Options.BootGeneration == row.Generation, owner: row}
}

// launch starts a machine for sb.
func (s *Service) launch(
	ctx context.Context, sb *sandbox, from origin, priority instance.Priority,
) (*instance.Instance, source, error) {
	if s.isSetAside(sb.instanceName()) { // the next attempt has another generation, and so another name
		return nil, "", errSetAside
	}
	b, err := s.cfg.Images.StartPoint(ctx, cmp.Or(from.snapshot, sb.spec.StartPoint))
	if err != nil {
		return nil, "", err
	}
	if err := s.stages.markUnused(sb.instanceName()); err != nil {
		return nil, "", err
	}
	sb.setup = b.Setup
	sb.fresh = from.snapshot == ""
	if b.Kind != model.KindTemplate && (b.Setup.DiskOnly || from.diskOnly) {
		inst, err := s.reboot(ctx, sb, b, from.owner)
		return inst, sourceBoot, err
	}
	if b.Kind != model.KindTemplate {
		inst, err := s.restoreSaved(ctx, sb, b, priority)
		return inst, sourceRestore, err
	}
	defer s.cfg.Launcher.Artifacts.Pin(b.Artifacts...)()
	if priority == instance.Urgent {
		s.pools.Consider(sb.spec)
	}
	if priority == instance.Urgent && s.cfg.Images.IsFirstUse(b, sb.spec.Shape) {
		machine := images.Machine{Name: sb.instanceName(), Hostname: sb.id, Image: b.Setup.Image, Shape: sb.spec.Shape}
		inst, err := s.cfg.Images.Boot(ctx, machine)
		return inst, sourceBoot, err
	}
	template, err := s.cfg.Images.Template(ctx, b, sb.spec.Shape)
	if err != nil {
		return nil, "", err
	}
	inst, err := s.restore(ctx, sb, template.Snapshot, priority)
	if template.Booted {
		return inst, sourceBoot, err
	}
	return inst, sourceRestore, err
}

// restoreSaved verifies a snapshot while it restores it. Until both are done the machine has no network and no owner.
func (s *Service) restoreSaved(
	ctx context.Context, sb *sandbox, b *model.StartPoint, priority instance.Priority,
) (*instance.Instance, error) {
	defer s.cfg.Launcher.Artifacts.Pin(b.Artifacts...)()
	from, err := s.cfg.Images.FetchSaved(ctx, b.ID)
	if err != nil {
		return nil, err
	}
	verified := make(chan error, 1)
	go func() { verified <- s.cfg.Images.VerifySaved(from) }()
	inst, err := s.restore(ctx, sb, from, priority)
	if corrupt := <-verified; corrupt != nil {
		if inst != nil {
			_ = inst.Destroy()
		}
		return nil, corrupt
	}
	return inst, err
}

func (s *Service) restore(
	ctx context.Context, sb *sandbox, from *snapshot.Artifact, priority instance.Priority,
) (*instance.Instance, error) {
	if priority == instance.Urgent {
		select {
		case s.urgentRestores <- struct{}{}:
			defer func() { <-s.urgentRestores }()
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
	}
	start := time.Now()
	inst, err := s.cfg.Launcher.Restore(ctx, sb.instanceName(), from, instance.RestoreOptions{
		Priority: priority,
		Volumes:  s.cfg.Volumes.Folders(sb.setup.Volumes),
		// Until it is acknowledged, a resume may be given up and made again elsewhere.
		// The two must not both write to its volumes.
		HoldVolumes: !sb.fresh,
		MakeRoom:    s.roomFor(sb, priority),
	})
	if err != nil {
		if sb.lifetime.Err() == nil && !fault.Is(err, apitype.CodeNoCapacity) {
			s.cfg.Images.Invalidate(from.Name) // have the next attempt verify it again
		}
		return nil, err
	}
	s.daemon.ObserveSince("restore", start)
	s.daemon.Observe("runtime_restore", inst.Launch)

	defer s.daemon.ObserveSince("prepare", time.Now())
	if err := prepare(ctx, sb, inst, priority); err != nil {
		return nil, errors.Join(err, inst.Destroy())
	}
	if s.cfg.Images.IsVerifiedTemplate(from.Name) { // any other has been read whole lately, to verify it
		from.LearnWorkingSet(inst.WorkingSet)
	}
	return inst, nil
}

// prepare gives a fresh sandbox its own entropy, clock and identity, and a resumed one only the first two.
func prepare(ctx context.Context, sb *sandbox, inst *instance.Instance, priority instance.Priority) error {
	hostname := ""
	if sb.fresh {
		hostname = sb.id
	}
	if err := inst.Prepare(ctx, hostname); err != nil {
		return err
	}
	if priority == instance.Background {
		// Faults in what a first command needs. An image may lack the program, which is no failure.
		_, err := inst.Run(ctx, sb.setup.User, wire.Exec{Argv: []string{"/bin/echo"}}, nil)
		if err != nil && !fault.Is(err, apitype.CodeCannotStart) {
			return err
		}
	}
	return inst.Promote()
}
