package sandboxes

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/hearth-sandbox/hearth/internal/host/daemon"
	"github.com/hearth-sandbox/hearth/internal/host/instance"
	"github.com/hearth-sandbox/hearth/internal/lib/loop"
	"github.com/hearth-sandbox/hearth/internal/lifecycle"
	"github.com/hearth-sandbox/hearth/internal/model"
)

// Adopt takes over the sandboxes that an earlier daemon left running, and marks the missing ones lost.
// It runs before anything else, so what it finds cannot change under it.
func (s *Service) Adopt(ctx context.Context) error {
	// Warm sandboxes are cheaper to remake than to trust.
	if err := s.control.WithdrawAllWarm(ctx); err != nil {
		return err
	}
	wanted, err := s.rowsToAdopt(ctx)
	if err != nil {
		return err
	}
	unnamed, err := s.machinesToSetAside(ctx, wanted)
	if err != nil {
		return err
	}
	// Even after a failure, each machine that was found must be taken over or let go.
	found, err := s.cfg.Launcher.Recover(slices.AppendSeq(unnamed, maps.Keys(wanted)))
	errs := []error{err}
	for _, inst := range found.Adopted {
		if wanted[inst.Name] == nil {
			s.setAside(ctx, inst, s.cfg.Memory.ReserveAdopted(inst.Parts.Shape.MemoryMiB))
			continue
		}
		errs = append(errs, s.takeOver(ctx, inst, wanted[inst.Name]))
		delete(wanted, inst.Name)
	}
	for name, row := range wanted {
		reason := lifecycle.Crashed
		if slices.Contains(found.OOMKilled, name) {
			reason = lifecycle.OutOfMemory
		}
		s.markLost(ctx, row.ID, row.Generation, reason)
	}
	if len(found.Adopted) > 0 {
		s.daemon.Log.Info("adopted running sandboxes", "count", len(found.Adopted))
	}
	if err := errors.Join(errs...); err != nil {
		return err
	}
	s.forgetStaleStages()
	return s.awaitBound(ctx)
}

// awaitBound waits for the adopted sandboxes that go live in the background, since a shutdown takes only live ones.
func (s *Service) awaitBound(ctx context.Context) error {
	for _, sb := range s.inPhase(binding) {
		select {
		case <-sb.bound:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	return nil
}

// rowsToAdopt maps the names of the machines that are to be kept to their rows, and deals with the other rows.
func (s *Service) rowsToAdopt(ctx context.Context) (map[string]*model.Sandbox, error) {
	rows, err := s.acknowledgedRows(ctx)
	if err != nil {
		return nil, err
	}
	wanted := map[string]*model.Sandbox{}
	for i, row := range rows {
		if row.Options.Builder { // its build ended with the daemon
			_, err := s.control.Apply(ctx, model.System, lifecycle.Discard(row.ID, row.Generation, ""))
			if err != nil {
				return nil, err
			}
			continue
		}
		unfinished, err := s.isUnprovisioned(ctx, &row)
		if err != nil {
			return nil, err
		}
		if unfinished {
			s.addRestarted(&row)
			continue
		}
		wanted[instanceName(row.ID, row.Generation)] = &rows[i]
	}
	return wanted, nil
}

// acknowledgedRows includes those whose acknowledgement was lost in a crash of the database. Reconcile repeats it.
func (s *Service) acknowledgedRows(ctx context.Context) ([]model.Sandbox, error) {
	holdings, err := s.control.Holdings(ctx)
	if err != nil {
		return nil, err
	}
	rows, err := s.control.StartedSandboxes(ctx)
	if err != nil {
		return nil, err
	}
	for _, held := range holdings {
		if !held.State.Starting() || !s.stages.is(instanceName(held.ID, held.Generation), inUse) {
			continue
		}
		row, err := s.control.Sandbox(ctx, held.ID)
		if err != nil {
			return nil, err
		}
		if row != nil && row.State == held.State && row.Generation == held.Generation {
			rows = append(rows, *row)
		}
	}
	return rows, nil
}

func (s *Service) isUnprovisioned(ctx context.Context, row *model.Sandbox) (bool, error) {
	if row.Snapshot != "" || !s.stages.is(instanceName(row.ID, row.Generation), unused) {
		return false, nil
	}
	setup, err := s.cfg.Images.Setup(ctx, row.StartPoint)
	return err == nil && needsProvisioning(setup, row), err
}

// addRestarted makes calls wait for the machine that Start will launch.
func (s *Service) addRestarted(row *model.Sandbox) {
	sb := newSandbox(row.ID, row.Generation)
	sb.spec = row.Spec
	sb.restarted = row
	sb.memory = s.cfg.Memory.ReserveAdopted(row.MemoryMiB)
	s.add(sb)
}

func (s *Service) forgetStaleStages() {
	kept := map[string]bool{}
	for _, sb := range s.inPhase(starting, binding, live) {
		kept[sb.instanceName()] = true
	}
	s.stages.forgetAllBut(kept)
}

// takeOver makes a machine agree with its row, since the last daemon may have died halfway through a change.
func (s *Service) takeOver(ctx context.Context, inst *instance.Instance, row *model.Sandbox) error {
	setup, err := s.cfg.Images.Setup(ctx, row.StartPoint)
	if err != nil {
		inst.Detach(daemon.ErrStopping)
		return err
	}
	s.stages.markRecorded(inst.Name)
	inst.ServeVolumes(s.cfg.Volumes.Folders(row.Options.Volumes))
	sb := newSandbox(row.ID, row.Generation)
	sb.spec = row.Spec
	sb.setup = setup
	sb.paused = row.State == lifecycle.Paused
	sb.unflushed = inst.CheckHoldsDisk()
	sb.memory = s.cfg.Memory.ReserveAdopted(row.MemoryMiB)
	s.add(sb)
	s.started(sb, inst, binding)
	s.bind(row)
	// In the background, because a machine answers only once the snapshot that it was writing is done.
	sb.gate.lock(context.WithoutCancel(ctx))
	started := s.daemon.Go(func() {
		defer sb.gate.unlock()
		s.alignWithRow(sb)
	})
	if !started {
		sb.gate.unlock()
	}
	return nil
}

// alignWithRow pauses or resumes a machine that the last daemon may have left the other way, and sets its clock.
func (s *Service) alignWithRow(sb *sandbox) {
	ctx, cancel := s.daemon.WithStartTimeout(s.daemon.Context())
	defer cancel()
	defer context.AfterFunc(sb.lifetime, cancel)()
	align := sb.inst.Resume
	if sb.paused {
		align = sb.inst.Pause
	}
	retry := loop.Backoff{First: 50 * time.Millisecond, Max: 250 * time.Millisecond}
	for align(ctx) != nil {
		if !retry.Wait(ctx) {
			if s.daemon.Context().Err() == nil {
				_ = s.thawUnlessPaused(sb) // one last try, after which the row says that it is frozen
			}
			return
		}
	}
	if sb.paused {
		return
	}
	if err := sb.inst.AwaitAgent(ctx); err != nil {
		return
	}
	_ = sb.inst.Prepare(ctx, "")
}
