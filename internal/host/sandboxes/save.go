package sandboxes

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/internal/host/daemon"
	"github.com/hearth-sandbox/hearth/internal/host/disk"
	"github.com/hearth-sandbox/hearth/internal/host/instance"
	"github.com/hearth-sandbox/hearth/internal/host/vmm"
	"github.com/hearth-sandbox/hearth/internal/hostrpc"
	"github.com/hearth-sandbox/hearth/internal/lib/failpoint"
	"github.com/hearth-sandbox/hearth/internal/lib/fault"
	"github.com/hearth-sandbox/hearth/internal/lib/ident"
	"github.com/hearth-sandbox/hearth/internal/lifecycle"
	"github.com/hearth-sandbox/hearth/internal/model"
	"github.com/hearth-sandbox/hearth/snapshot"
)

var errBuilder = fault.New(apitype.CodeConflict,
	"a template's steps are running in this sandbox, so it cannot be saved")

// Capture implements hostrpc.Sandboxes.
func (s *Service) Capture(ctx context.Context, ref hostrpc.Ref, as hostrpc.Capture) error {
	return s.changeFor(ctx, ref, func(ctx context.Context, sb *sandbox) error {
		return s.capture(ctx, sb, ref.Who, as)
	})
}

func (s *Service) capture(ctx context.Context, sb *sandbox, who model.Actor, as hostrpc.Capture) error {
	if sb.row.Load().Options.Builder {
		return errBuilder
	}
	earlier, err := s.control.StartPoint(ctx, as.ID)
	if err != nil {
		return err
	}
	if earlier != nil {
		return nil // the order is a repeat
	}
	defer s.cfg.Launcher.Artifacts.Pin(as.ID)()
	cause := fault.New(apitype.CodeInterrupted, "the call was cut by a snapshot of sandbox %s; repeat it", sb.id)
	saving, err := s.beginSave(ctx, sb, as.DiskOnly)
	if err != nil {
		return err
	}
	defer saving.Close()
	saveErr := s.freezeAndCapture(ctx, sb, saving, instance.Interruption{Cause: cause, IsBrief: true})
	thawErr := s.thawUnlessPaused(sb)
	if err := errors.Join(saveErr, thawErr); err != nil {
		return err
	}
	sb.gate.admitCalls()
	saved, err := s.publish(ctx, sb, saving, as)
	if err != nil {
		return err
	}
	return s.control.AddCapture(context.WithoutCancel(ctx), who, saved)
}

// Suspend implements hostrpc.Sandboxes.
func (s *Service) Suspend(ctx context.Context, ref hostrpc.Ref, how hostrpc.Suspension) error {
	return s.changeFor(ctx, ref, func(ctx context.Context, sb *sandbox) error {
		return s.suspend(ctx, sb, ref.Who, how)
	})
}

// suspendInTurn keeps many of the host's own suspends at once from starving its disk.
func (s *Service) suspendInTurn(sb *sandbox, suspend changeFunc) error {
	select {
	case s.ownSuspends <- struct{}{}:
		defer func() { <-s.ownSuspends }()
	case <-s.daemon.Context().Done():
		return daemon.ErrStopping
	}
	return s.change(sb, suspend)
}

func (s *Service) ownSuspend(reason lifecycle.Reason) changeFunc {
	return func(ctx context.Context, sb *sandbox) error {
		diskOnly := reason != lifecycle.Shutdown && sb.row.Load().Options.SuspendsDiskOnly
		return s.suspend(ctx, sb, model.System, hostrpc.Suspension{Reason: reason, DiskOnly: diskOnly})
	}
}

// suspend keeps only the disk if the memory cannot be saved and there is no caller to decide.
func (s *Service) suspend(ctx context.Context, sb *sandbox, who model.Actor, how hostrpc.Suspension) error {
	change := lifecycle.Suspend(sb.id, sb.generation, how.Reason)
	err := s.saveAndEnd(ctx, sb, who, change, how.DiskOnly)
	refusal, unsavable := errors.AsType[*unsavableError](err)
	if !unsavable || how.Reason == "" {
		return err
	}
	s.daemon.Log.Warn("a suspend keeps only the disk", "sandbox", sb.id, "why", refusal.why)
	change.Detail = refusal.why
	return s.saveAndEnd(ctx, sb, who, change, true)
}

// saveAndEnd destroys the machine only once its snapshot is durable and committed.
// Any failure before that leaves it as it was.
func (s *Service) saveAndEnd(
	ctx context.Context, sb *sandbox, who model.Actor, change lifecycle.Change, diskOnly bool,
) error {
	if sb.row.Load().Options.Builder {
		return errBuilder
	}
	as := hostrpc.Capture{ID: ident.New(), Kind: model.KindSuspend, DiskOnly: diskOnly}
	defer s.cfg.Launcher.Artifacts.Pin(as.ID)()
	undo := func() error {
		_ = s.cfg.Launcher.Artifacts.Remove(snapshot.Snapshot, as.ID)
		return s.thawUnlessPaused(sb)
	}
	cause := suspendedCause(sb, change.Reason)
	saving, err := s.beginSave(ctx, sb, diskOnly)
	if err != nil {
		return err
	}
	defer saving.Close()
	if err := s.freezeAndCapture(ctx, sb, saving, instance.Interruption{Cause: cause}); err != nil {
		return errors.Join(err, undo())
	}
	saved, err := s.publish(ctx, sb, saving, as)
	if err != nil {
		return errors.Join(err, undo())
	}
	failpoint.Reach(failpoint.BeforeSuspendCommit)
	committed := false
	err = s.record(sb, func(ctx context.Context) (err error) {
		committed, err = s.control.ApplySuspend(ctx, who, change, saved)
		return err
	})
	switch {
	case committed:
		failpoint.Reach(failpoint.AfterSuspendCommit)
		s.drop(sb, cause)
		s.kickReconcile.Raise() // a resume may already be waiting
		return nil
	case fault.Is(err, hostrpc.CodeNotHere):
		return err // it may have been this commit that ended it, so the collector decides about the snapshot
	case fault.Is(err, apitype.CodeUnavailable):
		return err // it stays frozen until the next daemon learns which way that went
	default:
		return errors.Join(err, undo())
	}
}

// beginSave leaves nothing to thaw. A thaw would wait for a machine that is stalled on a read from the object store.
func (s *Service) beginSave(ctx context.Context, sb *sandbox, diskOnly bool) (*instance.Saving, error) {
	if err := s.cfg.Disk.AdmitSave(); err != nil {
		return nil, s.explainSave(sb, err)
	}
	if !diskOnly {
		s.lookForContainers(ctx, sb)
		if err := sb.inst.CheckSavable(); err != nil {
			return nil, s.explainSave(sb, err)
		}
	}
	saving, err := sb.inst.BeginSave(ctx, diskOnly)
	if err != nil {
		return nil, s.explainSave(sb, err)
	}
	return saving, nil
}

// freezeAndCapture leaves the machine to be thawed, whatever happens.
func (s *Service) freezeAndCapture(
	ctx context.Context, sb *sandbox, saving *instance.Saving, why instance.Interruption,
) error {
	defer s.daemon.ObserveSince("capture", time.Now())
	if err := s.freeze(ctx, sb, why); err != nil {
		return err
	}
	saving.FrozenAt = time.Now()
	if saving.IsDiskOnly && sb.unflushed != nil {
		return s.explainSave(sb, sb.unflushed)
	}
	return s.explainSave(sb, saving.Capture(ctx))
}

// lookForContainers comes before a freeze, since a frozen guest cannot be asked.
func (s *Service) lookForContainers(ctx context.Context, sb *sandbox) {
	if sb.paused {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, s.daemon.StartTimeout/4)
	defer cancel()
	sb.inst.LookForContainers(ctx)
}

// publish stores what has been captured, on this host and in the object store if there is one.
func (s *Service) publish(
	ctx context.Context, sb *sandbox, saving *instance.Saving, as hostrpc.Capture,
) (model.StartPoint, error) {
	defer s.daemon.ObserveSince("save", time.Now())
	artifacts := s.cfg.Launcher.Artifacts
	// An attempt that never reached the database may have left one.
	if err := artifacts.Remove(snapshot.Snapshot, as.ID); err != nil {
		return model.StartPoint{}, err
	}
	a, err := saving.Publish(ctx, as.ID)
	if err != nil {
		return model.StartPoint{}, s.explainSave(sb, err)
	}
	if as.Kind == model.KindFork || as.Kind == model.KindSuspend {
		saving.KeepForRestore(a)
	}
	failpoint.Reach(failpoint.AfterSave)
	saved, err := s.describeSaved(sb, as, a)
	if err != nil {
		return model.StartPoint{}, s.explainSave(sb, err)
	}
	saved.Setup.SavedAt = saving.FrozenAt.UnixNano()
	if err := artifacts.PushWithRequired(ctx, snapshot.Snapshot, as.ID); err != nil {
		return model.StartPoint{}, err
	}
	failpoint.Reach(failpoint.AfterUpload)
	return saved, nil
}

func (s *Service) describeSaved(sb *sandbox, as hostrpc.Capture, a *snapshot.Artifact) (model.StartPoint, error) {
	artifacts := s.cfg.Launcher.Artifacts
	row := sb.row.Load()
	saved := model.StartPoint{
		ID:          as.ID,
		Kind:        as.Kind,
		Names:       as.Names,
		Labels:      as.Labels,
		Tenant:      row.Tenant,
		Status:      model.Built,
		Sandbox:     sb.id,
		Shared:      artifacts.Bucket != nil,
		Runtime:     a.Runtime,
		Platform:    a.Platform,
		Shape:       a.Shape,
		StoredBytes: a.Size(),
		SharedBytes: map[string]int64{},
		Artifacts:   []string{as.ID},
		Setup:       withOwnDefaults(sb.setup, row),
	}
	saved.Setup.DiskOnly = as.DiskOnly
	saved.Setup.Network = row.Policy()
	saved.Setup.SandboxEnv = row.Env
	saved.Setup.Volumes = row.Options.Volumes
	required, err := artifacts.Required(a)
	if err != nil {
		return saved, err
	}
	for _, ref := range required {
		saved.Artifacts = append(saved.Artifacts, ref.Name)
		if ref.Kind != snapshot.Pack {
			continue
		}
		pack, err := artifacts.Get(ref.Kind, ref.Name)
		if err != nil {
			return saved, err
		}
		saved.SharedBytes[ref.Name] = pack.Size()
	}
	return saved, nil
}

// unsavableError refuses a save whose memory could not be restored.
type unsavableError struct{ why string }

func (e *unsavableError) Error() string { return e.Unwrap().Error() }

func (e *unsavableError) Unwrap() error {
	return fault.New(apitype.CodeConflict,
		"the sandbox is unchanged: %s. With memory set to false, or --disk-only, its files are saved", e.why)
}

func (s *Service) explainSave(sb *sandbox, err error) error {
	switch {
	case sb.lifetime.Err() != nil:
		return notHere(sb.id)
	case err == nil, fault.Is(err, apitype.CodeAgentTooOld), fault.Is(err, apitype.CodeUnavailable):
		return err
	}
	s.daemon.Log.Error("cannot save a sandbox", "error", err)
	if disk.IsFull(err) {
		return fault.New(apitype.CodeDiskFull, "the host's disk is too full to save the sandbox, which is unchanged")
	}
	if errors.Is(err, vmm.ErrUnsavable) {
		return &unsavableError{why: fmt.Sprintf("%.500s", model.Printable(err.Error()))}
	}
	return fault.New(apitype.CodeConflict,
		"the sandbox could not be saved, and is unchanged: %.500s", model.Printable(err.Error()))
}
