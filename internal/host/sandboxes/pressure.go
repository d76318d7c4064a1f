package sandboxes

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hearth-sandbox/hearth/internal/host/instance"
	"github.com/hearth-sandbox/hearth/internal/host/memory"
	"github.com/hearth-sandbox/hearth/internal/lib/loop"
)

const (
	pressureInterval = time.Second
	// reliefPause separates two attempts at relief, and confirms a reading before anything is killed.
	reliefPause = 20 * time.Millisecond
	// returnTime is how long memory that a guest has freed may take to reach the host.
	returnTime = 10 * time.Second
	// cacheReturnTime is how long a start waits for the caches that guests have dropped.
	cacheReturnTime = 3 * time.Second
	// noticeableMiB is the least change of use that is acted on.
	noticeableMiB = 4
)

// relief is a host's work against a lack of memory. It gives up warm sandboxes, has guests drop their caches,
// and suspends idle sandboxes. Last of all it kills a process of the sandbox that grew, and then that sandbox.
type relief struct {
	kick loop.Kick
	// turn lets one at a time make room, or each would free what all of them need.
	turn chan struct{}
	// suspends counts those that are in progress for room.
	suspends atomic.Int32
}

func (s *Service) startRelief() {
	s.daemon.Run(s.watchMemory)
	s.daemon.Schedule(loop.Job{
		Name: "relieving memory pressure", Step: s.relievePressure, Every: time.Minute, Kick: s.relief.kick,
	})
	s.daemon.Schedule(loop.Job{Name: "following the memory cap", Step: s.followCap, Every: pressureInterval})
}

// watchMemory never waits for relief, since a guest can fill the reserve in less time than a suspend takes.
// It holds back those that grow meanwhile.
func (s *Service) watchMemory(ctx context.Context) {
	launcher := s.cfg.Launcher
	defer launcher.LetAllGo()
	measuredMiB, holding := 0, false
	for {
		p := s.cfg.Memory.Pressure()
		if p.IsCritical() {
			_ = s.cfg.Memory.Loosen() // followCap tries again, and reports
		}
		hold := p.SpareMiB < 0 || p.IsCritical() && s.relief.suspends.Load() > 0
		// Reading every machine is worth it only once their sum has moved.
		step := max(p.ReserveMiB/8, noticeableMiB)
		if hold {
			step = noticeableMiB
		}
		if max(p.UsedMiB-measuredMiB, measuredMiB-p.UsedMiB) >= step {
			launcher.MeasureGrowth(p.ReserveMiB/2, hold)
			measuredMiB = p.UsedMiB
		}
		if holding && !hold {
			launcher.LetAllGo()
		}
		holding = hold
		if p.RoomMiB < 0 {
			s.relief.kick.Raise()
		}
		if !loop.Sleep(ctx, p.SafeFor()) {
			return
		}
	}
}

// followCap does what is not urgent.
func (s *Service) followCap(ctx context.Context) error {
	p := s.cfg.Memory.Pressure()
	if p.IsFilling() {
		s.dropCaches(ctx)
	}
	idleMiB := 0
	if p.IsFull() {
		idleMiB = usedBy(s.idleSandboxes(forWake))
	}
	s.cfg.Memory.SetIdle(idleMiB)
	return s.cfg.Memory.Tighten()
}

// relievePressure takes one step. The watch asks for another for as long as the reserve is in use.
func (s *Service) relievePressure(ctx context.Context) error {
	defer loop.Sleep(ctx, reliefPause)
	p := s.cfg.Memory.Pressure()
	if p.RoomMiB >= 0 {
		return nil
	}
	ctx, cancel := s.daemon.WithStartTimeout(ctx)
	defer cancel()
	why := forReserve
	if p.IsCritical() {
		why = forSurvival
	}
	if !s.makeRoom(ctx, 0, why) && p.SpareMiB < 0 {
		s.killInGrower(ctx)
	}
	return nil
}

// roomFor returns how a start makes room. It is nil for a refill, which takes only what is free.
func (s *Service) roomFor(sb *sandbox, priority instance.Priority) memory.MakeRoom {
	if priority == instance.Background {
		return nil
	}
	why := forStart
	if sb.waking {
		why = forWake
	}
	return func(ctx context.Context, mib int) bool { return s.makeRoom(ctx, mib, why) }
}

// makeRoom takes the mildest step towards mib of room, and reports whether there was one to take.
func (s *Service) makeRoom(ctx context.Context, mib int, why motive) bool {
	select {
	case s.relief.turn <- struct{}{}:
		defer func() { <-s.relief.turn }()
	case <-ctx.Done():
		return false
	}
	lackMiB := mib - s.cfg.Memory.Pressure().RoomMiB
	switch {
	case lackMiB <= 0 || ctx.Err() != nil:
		return false
	case usedBy(s.inPhase(ending)) >= lackMiB:
		return loop.Sleep(ctx, reliefPause)
	case !s.control.Connected(): // neither a warm sandbox nor a suspended one could be recorded
		return false
	case s.pools.Evict(ctx):
		return true
	case why.isStart && s.dropCaches(ctx):
		s.awaitPressure(ctx, cacheReturnTime, func(p memory.Pressure) bool {
			return p.RoomMiB >= mib || p.IsCritical()
		})
		return true
	}
	return s.displaceOne(ctx, lackMiB, why)
}

// dropCaches reports whether any guest has.
func (s *Service) dropCaches(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, cacheReturnTime)
	defer cancel()
	var dropped atomic.Bool
	var wg sync.WaitGroup
	for _, sb := range s.inPhase(live) {
		wg.Go(func() {
			if sb.inst.DropCaches(ctx) {
				dropped.Store(true)
			}
		})
	}
	wg.Wait()
	return dropped.Load()
}

// awaitPressure returns once the condition holds, or patience has run out.
func (s *Service) awaitPressure(ctx context.Context, patience time.Duration, holds func(memory.Pressure) bool) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	for loop.Sleep(ctx, reliefPause) {
		if holds(s.cfg.Memory.Pressure()) {
			return
		}
	}
}

// killInGrower kills the largest process of the machine that grew. The machine itself goes only if that frees nothing.
func (s *Service) killInGrower(ctx context.Context) {
	isRelieved := func(p memory.Pressure) bool { return p.SpareMiB >= 0 }
	p := s.cfg.Memory.Pressure()
	if isRelieved(p) || usedBy(s.inPhase(ending)) >= -p.SpareMiB {
		return
	}
	s.cfg.Launcher.MeasureGrowth(p.ReserveMiB/2, true)
	grower := s.cfg.Launcher.Grower()
	if grower == nil {
		return
	}
	before := grower.UsedMiB()
	s.daemon.Log.Warn("the sandboxes have reached their memory cap, so a process of the one that grew is killed",
		"machine", grower.Name, "mib", before)
	hasShrunk := func() bool { return grower.UsedMiB() < before-noticeableMiB }
	if grower.Shrink(before+p.SpareMiB-noticeableMiB, before+p.ReserveMiB) == nil {
		s.awaitPressure(ctx, returnTime, func(p memory.Pressure) bool { return isRelieved(p) || hasShrunk() })
	}
	// Without that process it may be idle, and a suspend loses nothing more.
	if hasShrunk() || s.makeRoom(ctx, 0, forSurvival) || ctx.Err() != nil || isRelieved(s.cfg.Memory.Pressure()) {
		return
	}
	s.daemon.Log.Warn("that has freed no memory, so the sandbox is killed", "machine", grower.Name)
	grower.KillForMemory()
	s.awaitPressure(ctx, returnTime, isRelieved)
}

// usedBy needs sandboxes that are past starting.
func usedBy(sandboxes []*sandbox) (mib int) {
	for _, sb := range sandboxes {
		if sb.inst != nil {
			mib += sb.inst.UsedMiB()
		}
	}
	return mib
}
