package sandboxes

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/hearth-sandbox/hearth/internal/lib/loop"
	"github.com/hearth-sandbox/hearth/internal/lifecycle"
	"github.com/hearth-sandbox/hearth/internal/model"
)

const (
	// A sandbox is quiet if it takes less than a tenth of a core over quietWindow.
	quietWindow = 100 * time.Millisecond
	// busyPause is how long a sandbox that turned out to be at work is not asked again.
	busyPause = time.Second
	// answerTime bounds the question whether a sandbox has a foreground command.
	answerTime = 5 * time.Second
)

var errInUse = errors.New("the sandbox is in use")

// motive is what room is being made for, which decides who has to give way.
type motive struct {
	// idleFor is how long a sandbox must have had no call.
	idleFor time.Duration
	// isStart suspends nobody unless that makes the start fit.
	isStart bool
	// stopsBackground takes sandboxes whose background processes are at work too.
	stopsBackground bool
}

var (
	forStart = motive{idleFor: 30 * time.Second, isStart: true}
	// forWake is for a sandbox that has given way itself, and so has as good a right to the host as the others.
	forWake     = motive{idleFor: time.Second, isStart: true}
	forReserve  = motive{idleFor: 2 * time.Second}
	forSurvival = motive{stopsBackground: true}
)

// idleSandboxes lists those that seem fit to be displaced, the longest idle first.
func (s *Service) idleSandboxes(why motive) []*sandbox {
	idleFor := map[*sandbox]time.Duration{}
	var idle []*sandbox
	for _, sb := range s.inPhase(live) {
		idleFor[sb] = sb.inst.Guest.IdleFor()
		row := sb.row.Load()
		servesPeers := row.IsPinned() && !why.stopsBackground // their connections would not wake it
		spared := time.Now().UnixNano() < sb.sparedUntil.Load() || row.Options.Builder || servesPeers
		if idleFor[sb] <= why.idleFor || spared || !sb.gate.tryShare() {
			continue
		}
		sb.gate.unshare()
		idle = append(idle, sb)
	}
	slices.SortFunc(idle, func(a, b *sandbox) int { return cmp.Compare(idleFor[b], idleFor[a]) })
	return idle
}

// quiet keeps the sandboxes that are using next to no CPU.
func quiet(ctx context.Context, sandboxes []*sandbox) []*sandbox {
	if len(sandboxes) == 0 {
		return nil
	}
	before := map[*sandbox]time.Duration{}
	for _, sb := range sandboxes {
		before[sb] = sb.inst.CPUTime()
	}
	loop.Sleep(ctx, quietWindow)
	return slices.DeleteFunc(sandboxes, func(sb *sandbox) bool { return sb.inst.CPUTime()-before[sb] > quietWindow/10 })
}

// displaceOne suspends an idle sandbox so that its next use wakes it, and reports whether it has.
func (s *Service) displaceOne(ctx context.Context, lackMiB int, why motive) bool {
	if why == forReserve && len(s.cfg.Launcher.Machines()) < 2 {
		return false // nobody would gain
	}
	idle := s.idleSandboxes(why)
	if why.stopsBackground {
		grower := s.cfg.Launcher.Grower()
		if i := slices.IndexFunc(idle, func(sb *sandbox) bool { return sb.inst == grower }); i >= 0 {
			last := idle[i] // it is the likeliest to be at work
			idle = append(slices.Delete(idle, i, i+1), last)
		}
	} else {
		idle = quiet(ctx, idle)
	}
	for i, sb := range idle {
		if ctx.Err() != nil || why.isStart && usedBy(idle[i:]) < lackMiB {
			return false
		}
		if s.displace(ctx, sb, why) {
			return true
		}
	}
	return false
}

// displace returns once the sandbox's memory is free, or ctx has ended.
func (s *Service) displace(ctx context.Context, sb *sandbox, why motive) bool {
	done := make(chan bool, 1)
	started := s.daemon.Go(func() {
		err := s.suspendForRoom(sb, why)
		switch {
		case s.phaseOf(sb) == ending:
			s.relief.suspends.Add(1)
			_ = sb.inst.Destroy() // destroy logs a failure
			s.relief.suspends.Add(-1)
		case errors.Is(err, errInUse):
			sb.sparedUntil.Store(time.Now().Add(busyPause).UnixNano())
		default:
			sb.sparedUntil.Store(time.Now().Add(suspendRetryPause).UnixNano())
		}
		done <- s.phaseOf(sb) == ending
	})
	if !started {
		return false
	}
	select {
	case freed := <-done:
		return freed
	case <-ctx.Done():
		return false
	}
}

// suspendForRoom has the sandbox to itself, so no call can begin between its checks and the suspend.
// It keeps the memory or fails, since the owner has not asked for it and must find everything as it was.
func (s *Service) suspendForRoom(sb *sandbox, why motive) error {
	if !sb.gate.tryLock() { // the change that has it may be waiting for this room
		return errInUse
	}
	defer sb.gate.unlock()
	if s.phaseOf(sb) != live || sb.inst.Guest.IdleFor() <= why.idleFor {
		return errInUse
	}
	ctx, cancel := context.WithTimeoutCause(sb.lifetime, s.changeTimeout(), errSlowChange)
	defer cancel()
	defer sb.inst.Spare()()
	ask, cancel := context.WithTimeout(ctx, answerTime)
	defer cancel()
	busy, err := hasForegroundCommand(ask, sb)
	if err != nil || busy {
		return errors.Join(errInUse, err)
	}
	s.relief.suspends.Add(1)
	defer s.relief.suspends.Add(-1)
	// Only this host knows of its last use, from which the default timeout counts.
	if _, err := s.postponeTimeout(ctx, sb, sb.inst.Guest.IdleFor()); err != nil {
		return err
	}
	s.daemon.Log.Info("suspending an idle sandbox to make room", "sandbox", sb.id, "mib", sb.inst.UsedMiB())
	return s.saveAndEnd(ctx, sb, model.System, lifecycle.Suspend(sb.id, sb.generation, lifecycle.MemoryPressure), false)
}
