package sandboxes

import (
	"context"
	"errors"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/internal/host/daemon"
	"github.com/hearth-sandbox/hearth/internal/host/disk"
	"github.com/hearth-sandbox/hearth/internal/host/instance"
	"github.com/hearth-sandbox/hearth/internal/hostrpc"
	"github.com/hearth-sandbox/hearth/internal/lib/failpoint"
	"github.com/hearth-sandbox/hearth/internal/lib/fault"
	"github.com/hearth-sandbox/hearth/internal/lifecycle"
	"github.com/hearth-sandbox/hearth/internal/model"
)

// Rollback implements hostrpc.Sandboxes.
func (s *Service) Rollback(ctx context.Context, ref hostrpc.Ref, snapshot string) error {
	return s.changeFor(ctx, ref, func(ctx context.Context, sb *sandbox) error {
		return s.rollBack(ctx, sb, ref.Who, snapshot)
	})
}

// rollBack restores the snapshot beside the machine, as the sandbox's next generation.
// The commit of that generation decides which of the two stays, for a later daemon too.
func (s *Service) rollBack(ctx context.Context, sb *sandbox, who model.Actor, snapshot string) error {
	if err := s.cfg.Disk.Admit(); err != nil {
		return err
	}
	next := newSandbox(sb.id, sb.generation+1)
	next.spec = sb.spec
	next.memory = s.cfg.Memory.ReserveAdopted(sb.spec.MemoryMiB) // the other's is about to be free
	inst, _, err := s.launch(ctx, next, origin{snapshot: snapshot, owner: sb.row.Load()}, instance.Urgent)
	if err != nil {
		s.destroy(next)
		return s.explainRollback(err)
	}
	s.stages.move(next.instanceName(), unused, uncommitted)
	recordEndedCommands(ctx, sb) // the next machine knows nothing of them

	// Between the commit and the swap, the row and the sandbox disagree.
	s.rollingBack.Store(sb.id, true)
	defer s.kickReconcile.Raise()
	defer s.rollingBack.Delete(sb.id)
	cause := fault.New(apitype.CodeInterrupted, "the call was cut by a rollback of sandbox %s", sb.id)
	// The two must never write to a volume at the same time.
	err = s.freeze(ctx, sb, instance.Interruption{Cause: cause})
	if err == nil {
		err = s.commitRollback(sb, who)
	}
	if fault.Is(err, apitype.CodeUnavailable) && s.daemon.Context().Err() != nil {
		inst.Detach(daemon.ErrStopping)
		return err
	}
	if err != nil {
		next.inst = inst
		s.destroy(next)
		return errors.Join(err, s.thawUnlessPaused(sb))
	}
	failpoint.Reach(failpoint.AfterRollbackCommit)
	s.stages.markRecorded(next.instanceName())
	s.started(next, inst, binding)
	s.add(next)
	_ = s.bindIfRunning(context.WithoutCancel(ctx), next.id) // otherwise reconcile does
	s.drop(sb, cause)
	return nil
}

func (s *Service) commitRollback(sb *sandbox, who model.Actor) error {
	failpoint.Reach(failpoint.BeforeRollbackCommit)
	committed := false
	err := s.record(sb, func(ctx context.Context) (err error) {
		committed, err = s.control.ApplyRollback(ctx, who, lifecycle.Rollback(sb.id, sb.generation))
		return err
	})
	if err == nil && !committed {
		return notHere(sb.id)
	}
	return err
}

func (s *Service) explainRollback(err error) error {
	err = disk.Explain(err)
	if fault.From(err).Code != fault.Internal {
		return err
	}
	s.daemon.Log.Error("cannot restore a snapshot for a rollback", "error", err)
	return fault.New(apitype.CodeStartFailed,
		"the snapshot could not be restored, and the sandbox is unchanged: %.500s", model.Printable(err.Error()))
}
