package sandboxes

import (
	"context"
	"errors"
	"time"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/internal/host/daemon"
	"github.com/hearth-sandbox/hearth/internal/host/instance"
	"github.com/hearth-sandbox/hearth/internal/hostrpc"
	"github.com/hearth-sandbox/hearth/internal/lib/failpoint"
	"github.com/hearth-sandbox/hearth/internal/lib/fault"
	"github.com/hearth-sandbox/hearth/internal/lifecycle"
	"github.com/hearth-sandbox/hearth/internal/model"
)

var (
	errSlowChange = errors.New("it took five times --start-timeout")
	errNoDatabase = fault.New(apitype.CodeUnavailable, "the database is unavailable")
)

// changeFunc changes the state of a live sandbox, which it has to itself.
type changeFunc func(context.Context, *sandbox) error

// endGrace is how long the caller of a change waits for its own outcome once the sandbox has left the host.
// A suspend that succeeds ends the sandbox a moment before it returns.
const endGrace = 250 * time.Millisecond

// changeTimeout bounds the work on a machine, and each wait for it. It does not bound the recording of its outcome.
func (s *Service) changeTimeout() time.Duration { return 5 * s.daemon.StartTimeout }

func unfinished(sb *sandbox) error {
	return fault.New(apitype.CodeUnavailable,
		"a change of sandbox %s has not finished within five times --start-timeout; its host is still at it", sb.id)
}

// changeFor runs a caller's change as the daemon's own work, so that Stop waits for it.
func (s *Service) changeFor(ctx context.Context, ref hostrpc.Ref, fn changeFunc) error {
	sb, _, err := s.resolve(ctx, ref)
	if err != nil {
		return err
	}
	done := make(chan error, 1)
	if !s.daemon.Go(func() { done <- s.change(sb, fn) }) {
		return daemon.ErrStopping
	}
	select {
	case err := <-done:
		return err
	case <-time.After(s.changeTimeout()):
		return unfinished(sb)
	case <-sb.lifetime.Done():
	}
	select {
	case err := <-done:
		return err
	case <-time.After(endGrace):
		return notHere(sb.id)
	}
}

// change gives fn the sandbox to itself: other changes and new calls wait.
// It runs to its end even if its caller leaves or the daemon is stopping, but not if the sandbox ends.
func (s *Service) change(sb *sandbox, fn changeFunc) error {
	turn, cancel := context.WithTimeout(sb.lifetime, s.changeTimeout())
	defer cancel()
	if !sb.gate.lock(turn) {
		return s.explainEnd(sb, unfinished(sb))
	}
	defer sb.gate.unlock()
	if s.phaseOf(sb) != live {
		return notHere(sb.id)
	}
	ctx, cancel := context.WithTimeoutCause(sb.lifetime, s.changeTimeout(), errSlowChange)
	defer cancel()
	return s.explainEnd(sb, fn(ctx, sb))
}

// explainEnd replaces an error that came of the sandbox being deleted meanwhile.
func (s *Service) explainEnd(sb *sandbox, err error) error {
	if err != nil && s.phaseOf(sb) != live {
		return notHere(sb.id)
	}
	return err
}

// record repeats a write about a sandbox until the control plane has answered, however long it is
// away, since only the answer says what is to become of the machine. It stops if the sandbox ends.
func (s *Service) record(sb *sandbox, write func(context.Context) error) error {
	return s.daemon.RetryUntilAnswered(func() error {
		if sb.lifetime.Err() != nil {
			return notHere(sb.id)
		}
		return write(context.Background())
	})
}

func (s *Service) recordChange(sb *sandbox, who model.Actor, change lifecycle.Change) error {
	return s.record(sb, func(ctx context.Context) error {
		_, err := s.control.Apply(ctx, who, change)
		return err
	})
}

// freeze stops a machine, unless what follows could not be recorded.
func (s *Service) freeze(ctx context.Context, sb *sandbox, why instance.Interruption) error {
	if s.serving.Load() && !s.control.Connected() {
		return errNoDatabase
	}
	if !sb.paused {
		// A guest that does not answer must not keep itself from being paused or saved.
		flush, cancel := context.WithTimeout(ctx, s.daemon.StartTimeout/4)
		defer cancel()
		sb.unflushed = sb.inst.HoldDisk(flush)
	}
	if err := sb.inst.Freeze(ctx, why); err != nil {
		return err
	}
	failpoint.Reach(failpoint.AfterFreeze)
	return nil
}

// thawUnlessPaused puts a machine back as its row has it. It follows even a freeze that failed or ran out
// of time. If the machine stays frozen, the row is made to say so, and its owner can resume or suspend it.
func (s *Service) thawUnlessPaused(sb *sandbox) error {
	if sb.paused {
		return nil
	}
	ctx, cancel := context.WithTimeoutCause(sb.lifetime, s.changeTimeout(), errSlowChange)
	defer cancel()
	err := sb.inst.Thaw(ctx)
	if !errors.Is(err, instance.ErrStillFrozen) || sb.lifetime.Err() != nil {
		return err
	}
	s.daemon.Log.Error("cannot resume a machine", "sandbox", sb.id, "error", err)
	sb.paused = true
	if err := s.recordChange(sb, model.System, lifecycle.Pause(sb.id, sb.generation)); err != nil {
		return err
	}
	return fault.New(apitype.CodeConflict, "sandbox %s could not be resumed and is paused; try again", sb.id)
}

// Pause implements hostrpc.Sandboxes.
func (s *Service) Pause(ctx context.Context, ref hostrpc.Ref) error {
	return s.changeFor(ctx, ref, func(ctx context.Context, sb *sandbox) error {
		if sb.paused {
			return nil
		}
		if err := s.freezeAndRecordPause(ctx, sb, ref.Who); err != nil {
			return errors.Join(err, s.thawUnlessPaused(sb))
		}
		sb.paused = true
		return nil
	})
}

func (s *Service) freezeAndRecordPause(ctx context.Context, sb *sandbox, who model.Actor) error {
	s.lookForContainers(ctx, sb)
	cause := fault.New(apitype.CodeNotRunning, "sandbox %s is paused", sb.id)
	if err := s.freeze(ctx, sb, instance.Interruption{Cause: cause}); err != nil {
		return err
	}
	return s.recordChange(sb, who, lifecycle.Pause(sb.id, sb.generation))
}

// Unpause implements hostrpc.Sandboxes.
func (s *Service) Unpause(ctx context.Context, ref hostrpc.Ref) error {
	return s.changeFor(ctx, ref, func(_ context.Context, sb *sandbox) error {
		if !sb.paused {
			return nil
		}
		if err := s.recordChange(sb, ref.Who, lifecycle.Unpause(sb.id, sb.generation)); err != nil {
			return err
		}
		sb.paused = false
		return s.thawUnlessPaused(sb)
	})
}
