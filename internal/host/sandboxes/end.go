package sandboxes

import (
	"cmp"
	"context"
	"time"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/internal/lib/fault"
	"github.com/hearth-sandbox/hearth/internal/lifecycle"
	"github.com/hearth-sandbox/hearth/internal/model"
)

// lastLookTimeout is how long a guest that does not answer can put off its end.
const lastLookTimeout = 500 * time.Millisecond

// Disown implements hostrpc.Sandboxes.
func (s *Service) Disown(_ context.Context, ended []model.Holding) error {
	for _, row := range ended {
		s.ended(row.ID, row.Generation)
	}
	return nil
}

// ended notes that a sandbox has left the host, up to that generation. Calls to it fail from now on.
func (s *Service) ended(id string, generation int) {
	s.mu.Lock()
	sb := s.byID[id]
	affected := sb != nil && sb.generation <= generation
	if affected && sb.phase == starting && sb.generation != 0 && sb.restarted == nil {
		sb.end() // nobody waits for it any more, so it need not take the CPU from those who do
	}
	s.mu.Unlock()
	if affected {
		s.drop(sb, fault.New(apitype.CodeNotRunning, "sandbox %s has ended", id))
	}
}

// died deals with a machine that has exited.
func (s *Service) died(sb *sandbox) {
	ctx := s.daemon.Context()
	reason := lifecycle.Crashed
	if sb.inst.OOMKilled() {
		reason = lifecycle.OutOfMemory
	}
	loss := fault.New(apitype.CodeNotRunning, "sandbox %s is lost: %s", sb.id, reason)
	s.mu.Lock()
	sb.loss = loss
	s.mu.Unlock()
	switch s.phaseOf(sb) {
	case ending:
		return
	case warm:
		s.daemon.Log.Warn("a warm sandbox died", "sandbox", sb.id, "reason", reason)
		_, _ = s.control.WithdrawWarm(ctx, sb.id) // otherwise reconcile does
		s.pools.Lost(sb.spec, sb.id)
	default:
		select {
		case <-sb.bound:
		case <-ctx.Done():
		}
		s.markLost(ctx, sb.id, sb.generation, reason)
	}
	s.drop(sb, loss)
}

// markLost may fail; reconcile then finds the row without its sandbox and tries again.
func (s *Service) markLost(ctx context.Context, id string, generation int, reason lifecycle.Reason) {
	s.applyLoss(ctx, lifecycle.Lose(id, generation, reason))
}

func (s *Service) applyLoss(ctx context.Context, loss lifecycle.Change) {
	lost, err := s.control.Apply(ctx, model.System, loss)
	if err != nil {
		s.daemon.Log.Warn("cannot record a sandbox as lost yet", "sandbox", loss.Sandbox, "error", err)
	}
	if lost {
		s.daemon.Log.Warn("a sandbox was lost", "sandbox", loss.Sandbox, "reason", loss.Reason)
		s.losses.WithLabelValues(string(loss.Reason)).Inc()
	}
}

// drop ends a sandbox's calls with cause and destroys it in the background.
// One that is still starting is left to its starter, whose acknowledgement will fail.
func (s *Service) drop(sb *sandbox, cause error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if sb.phase == starting || sb.phase == ending {
		return
	}
	if sb.phase == warm { // claimed and abandoned before this host heard of it
		go s.pools.Lost(sb.spec, sb.id)
	}
	sb.advanceLocked(ending)
	cause = cmp.Or(sb.loss, cause)
	s.daemon.Go(func() { // otherwise Close does
		ctx, cancel := context.WithTimeout(s.daemon.Context(), lastLookTimeout)
		defer cancel()
		recordEndedCommands(ctx, sb) // or they would seem to have ended with the sandbox
		sb.inst.Guest.Close(cause)
		s.destroy(sb)
	})
}

// destroy frees all that a sandbox holds and forgets it.
func (s *Service) destroy(sb *sandbox) {
	s.stages.forget(sb.instanceName())
	if sb.inst != nil {
		// A change that was cut short must let go first, or it could start a process in a cgroup that is going.
		sb.gate.lock(context.Background())
		sb.gate.unlock()
		start := time.Now()
		sb.inst.AfterExit(func() { s.releaseMemory(sb) })
		if err := sb.inst.Destroy(); err != nil {
			s.daemon.Log.Error("cannot destroy a sandbox", "sandbox", sb.id, "error", err)
		}
		s.daemon.ObserveSince("destroy", start)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	sb.advanceLocked(ending)
	s.releaseMemory(sb)
	if s.byID[sb.id] == sb { // a later generation may have taken its place
		delete(s.byID, sb.id)
	}
}

// releaseMemory is safe to repeat.
func (s *Service) releaseMemory(sb *sandbox) {
	sb.memory.Release()
	s.cfg.Heartbeat.Kick()
}
