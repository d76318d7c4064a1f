package sandboxes

import (
	"context"
	"errors"
	"time"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/internal/host/disk"
	"github.com/hearth-sandbox/hearth/internal/host/images"
	"github.com/hearth-sandbox/hearth/internal/host/instance"
	"github.com/hearth-sandbox/hearth/internal/host/memory"
	"github.com/hearth-sandbox/hearth/internal/lib/fault"
	"github.com/hearth-sandbox/hearth/internal/lifecycle"
	"github.com/hearth-sandbox/hearth/internal/model"
	"github.com/hearth-sandbox/hearth/pool"
)

// assigned takes up sandboxes that the database says are this host's. It is safe to repeat, and does not block.
func (s *Service) assigned(ids []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, id := range ids {
		sb := s.byID[id]
		switch {
		case sb == nil || sb.phase == ending:
			next := newSandbox(id, 0) // its row has the generation
			next.assignedAt = time.Now()
			if s.daemon.Go(func() { s.startAssigned(next) }) {
				s.byID[id] = next
			}
		case sb.phase == warm:
			select {
			case s.acks <- sb:
				sb.assignedAt = time.Now()
				sb.advanceLocked(binding)
				s.pools.Demand(sb.spec, id)
			default: // reconcile will bring it up again
			}
		}
	}
}

// startAssigned starts a sandbox that a client is waiting for.
func (s *Service) startAssigned(sb *sandbox) {
	ctx, cancel := s.daemon.WithStartTimeout(s.daemon.Context())
	defer cancel()
	row, err := s.control.Sandbox(ctx, sb.id)
	if err != nil || row == nil || !row.State.Starting() {
		s.destroy(sb)
		return
	}
	s.mu.Lock()
	sb.spec = row.Spec
	sb.generation = row.Generation
	s.mu.Unlock()
	s.pools.Demand(row.Spec, "")

	defer context.AfterFunc(sb.lifetime, cancel)()
	inst, source, err := s.admitAndLaunch(ctx, sb, row)
	if err != nil && sb.lifetime.Err() != nil { // its row has ended
		s.destroy(sb)
		s.kickReconcile.Raise() // its next generation may be waiting
		return
	}
	if err != nil {
		s.destroy(sb)
		s.abandon(context.WithoutCancel(ctx), row, err)
		traceAssignment(row, sb.assignedAt, err)
		return
	}
	s.started(sb, inst, binding)
	s.acknowledge([]*sandbox{sb}, source)
}

func (s *Service) admitAndLaunch(
	ctx context.Context, sb *sandbox, row *model.Sandbox,
) (*instance.Instance, source, error) {
	if err := s.cfg.Disk.Admit(); err != nil {
		return nil, "", err
	}
	sb.waking = row.State == lifecycle.Resuming && row.Options.Displaced != ""
	reservation := s.reserve(ctx, sb)
	if reservation == nil {
		return nil, "", pool.ErrNoRoom
	}
	s.mu.Lock()
	sb.memory = reservation
	s.mu.Unlock()
	if image, ok := s.builderImages.Load(row.StartPoint); ok && row.Options.Builder {
		inst, err := s.cfg.Images.Boot(ctx, images.Machine{
			Name:     sb.instanceName(),
			Hostname: "builder",
			Image:    image.(string),
			Shape:    row.Shape,
			Builder:  true,
		})
		return inst, sourceBoot, err
	}
	return s.launch(ctx, sb, originOf(row), instance.Urgent)
}

// reserve admits a sandbox's size and a fresh clone's use, or returns nil. Its restore asks for what else it loads.
func (s *Service) reserve(ctx context.Context, sb *sandbox) *memory.Reservation {
	makeRoom := s.roomFor(sb, instance.Urgent)
	for worthTrying := true; ; worthTrying = makeRoom(ctx, s.cfg.Memory.StartMiB()) {
		reservation := s.cfg.Memory.Admit(ctx, sb.spec.MemoryMiB, s.pools.Evict)
		if reservation != nil || !worthTrying {
			return reservation
		}
	}
}

// abandon gives back an assignment that could not be started, so that placement tries elsewhere or tells the client.
func (s *Service) abandon(ctx context.Context, row *model.Sandbox, cause error) {
	reason := s.abandonReason(cause)
	if reason != lifecycle.HostRefused {
		s.daemon.Log.Error("cannot start a sandbox", "sandbox", row.ID, "error", cause)
	}
	_ = s.cfg.Heartbeat.Beat(ctx) // so that the retry sees how much room there really is
	detail := disk.Explain(cause).Error()
	change := lifecycle.Abandon(row.ID, row.Generation, reason, detail)
	if _, err := s.control.Apply(ctx, model.System, change); err != nil {
		s.daemon.Log.Warn("cannot give back an assignment", "sandbox", row.ID, "error", err)
	}
}

func (s *Service) abandonReason(cause error) lifecycle.Reason {
	switch {
	case errors.Is(cause, pool.ErrNoRoom), fault.Is(cause, apitype.CodeNoCapacity), s.daemon.Context().Err() != nil:
		return lifecycle.HostRefused
	case fault.Is(cause, apitype.CodeSnapshotUnusable):
		return lifecycle.SnapshotUnusable
	default:
		return lifecycle.StartFailed
	}
}

// ExpectBuilder has the sandbox for a build's steps boot from image, since that build has no snapshot yet.
func (s *Service) ExpectBuilder(build, image string) { s.builderImages.Store(build, image) }

// ForgetBuilder undoes ExpectBuilder.
func (s *Service) ForgetBuilder(build string) { s.builderImages.Delete(build) }
