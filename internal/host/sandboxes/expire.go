package sandboxes

import (
	"context"
	"errors"
	"time"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/internal/lib/fault"
	"github.com/hearth-sandbox/hearth/internal/lib/loop"
	"github.com/hearth-sandbox/hearth/internal/lifecycle"
	"github.com/hearth-sandbox/hearth/internal/model"
)

const (
	// suspendRetryPause is long because each attempt freezes the sandbox and writes out its memory.
	suspendRetryPause = 30 * time.Second
	// expiryRetryPause follows an expiry that did not end the sandbox: the database is away, or its clock is behind.
	expiryRetryPause = time.Second
)

// deadlinesMoved does not block.
func (s *Service) deadlinesMoved(ids []string) {
	for _, id := range ids {
		if sb := s.find(id); sb != nil {
			s.checkDeadlineBy(sb, time.Now())
		}
	}
}

// checkDeadlineBy has a sandbox's deadline looked at no later than at. Only the row says what is to happen then.
func (s *Service) checkDeadlineBy(sb *sandbox, at time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.checkDeadlineByLocked(sb, at)
}

func (s *Service) checkDeadlineByLocked(sb *sandbox, at time.Time) {
	owned := sb.phase == binding || sb.phase == live
	alreadySooner := !sb.checkAt.IsZero() && !at.Before(sb.checkAt)
	if !owned || alreadySooner || !s.serving.Load() {
		return
	}
	sb.checkAt = at
	if sb.alarm != nil {
		sb.alarm.Reset(time.Until(at))
		return
	}
	sb.alarm = time.AfterFunc(time.Until(at), func() {
		s.daemon.Run(func(ctx context.Context) { s.checkDeadline(ctx, sb) })
	})
}

// checkDeadline applies on_timeout if the sandbox's time is up, and sets its alarm again.
func (s *Service) checkDeadline(ctx context.Context, sb *sandbox) {
	s.mu.Lock()
	sb.checkAt = time.Time{}
	s.mu.Unlock()
	row, err := s.control.Sandbox(ctx, sb.id)
	known := err == nil && row != nil && row.Generation == sb.generation
	if known && time.Now().Before(row.ExpiresAt) {
		s.checkDeadlineBy(sb, row.ExpiresAt)
		return
	}
	if known && !row.State.Starting() {
		s.expire(ctx, sb, row)
	}
	s.checkDeadlineBy(sb, time.Now().Add(expiryRetryPause))
}

// expire may do nothing, since the alarm repeats it.
func (s *Service) expire(ctx context.Context, sb *sandbox, row *model.Sandbox) {
	if row.Options.SoftTimeout {
		if sb.suspending.Load() {
			return // the suspend would count as use, and a postponed timeout would undo it
		}
		postponed, err := s.postponeTimeout(ctx, sb, s.peersUnusedFor(ctx, sb, s.unusedFor(ctx, sb)))
		if postponed || err != nil {
			return
		}
	}
	// A paused sandbox cannot say whether it has unfinished work, and whoever paused it means to come back.
	spared := row.Options.SoftTimeout && row.State == lifecycle.Paused
	if row.OnTimeout == apitype.OnTimeoutDelete && !spared {
		s.deleteOnTimeout(ctx, sb, row)
	} else if s.phaseOf(sb) == live {
		s.suspendInBackground(sb, func(ctx context.Context, sb *sandbox) error {
			return s.suspendOnTimeout(ctx, sb, row)
		})
	}
}

// deleteOnTimeout sets the cause first, because the database's notice of the end may come before its reply.
func (s *Service) deleteOnTimeout(ctx context.Context, sb *sandbox, row *model.Sandbox) {
	cause := fault.New(apitype.CodeNotRunning, "sandbox %s was deleted at %s", sb.id, row.DescribeTimeout())
	s.swapLoss(sb, nil, cause)
	deleted, err := s.control.Apply(ctx, model.System, lifecycle.Expire(row.ID, row.Generation))
	if err != nil {
		s.daemon.Log.Warn("cannot delete a sandbox at its timeout", "sandbox", sb.id, "error", err)
	}
	if !deleted {
		s.swapLoss(sb, cause, nil)
	}
}

func (s *Service) swapLoss(sb *sandbox, old, next error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if errors.Is(sb.loss, old) {
		sb.loss = next
	}
}

// suspendOnTimeout looks at a soft timeout again, since work may have begun while the suspend waited for its turn.
func (s *Service) suspendOnTimeout(ctx context.Context, sb *sandbox, row *model.Sandbox) error {
	if row.Options.SoftTimeout && !sb.paused {
		postponed, err := s.postponeTimeout(ctx, sb, s.peersUnusedFor(ctx, sb, sinceLastWork(ctx, sb)))
		if postponed || err != nil {
			return err
		}
	}
	return s.ownSuspend(lifecycle.Timeout)(ctx, sb)
}

// suspendedCause is the error of the calls that a suspend cuts.
func suspendedCause(sb *sandbox, reason lifecycle.Reason) error {
	if reason == lifecycle.Timeout {
		return fault.New(apitype.CodeNotRunning, "sandbox %s is suspended, because its timeout has passed", sb.id)
	}
	return fault.New(apitype.CodeNotRunning, "sandbox %s is suspended", sb.id)
}

// suspendInBackground works once at a time. A suspend that fails is tried again later, and loses nothing.
func (s *Service) suspendInBackground(sb *sandbox, suspend changeFunc) {
	if !sb.suspending.CompareAndSwap(false, true) {
		return
	}
	s.daemon.Run(func(ctx context.Context) {
		defer sb.suspending.Store(false)
		if err := s.suspendInTurn(sb, suspend); err != nil {
			retry := loop.Backoff{First: suspendRetryPause, Max: suspendRetryPause}
			retry.Wait(ctx)
		}
	})
}
