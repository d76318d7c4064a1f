package instance

import (
	"context"
	"time"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/internal/guest/wire"
	"github.com/hearth-sandbox/hearth/internal/host/cgroup"
	"github.com/hearth-sandbox/hearth/internal/host/memory"
	"github.com/hearth-sandbox/hearth/internal/lib/fault"
	"github.com/hearth-sandbox/hearth/internal/lib/loop"
)

const (
	shortestLook = 10 * time.Millisecond
	// alarmDelay spares a sandbox that lives for only a moment the cost of setting an alarm.
	alarmDelay = time.Second
	// reclaimPause is how long a killed process has to give its memory back.
	reclaimPause = 2 * time.Second
	// longestShrink bounds the kills that are to make a guest smaller.
	longestShrink = 30 * time.Second
	// largestCallMiB is what one read can fill. A kernel in user space finishes that before its caller dies.
	largestCallMiB = 2048
	// cacheDropPause is the least time between two drops of a guest's caches, and smallestCacheMiB
	// the use below which one is not worth it.
	cacheDropPause   = 30 * time.Second
	smallestCacheMiB = 64
)

// GuardMemory has the agent kill a process whenever the guest outgrows its memory, before the host's kernel would
// kill the whole machine. It returns when the instance is let go, or at once if the guest's kernel does this itself.
func (in *Instance) GuardMemory() {
	limits := in.limits()
	if limits.GuardedMiB == 0 {
		return
	}
	// Memory that no process owns, such as that of files, stays after a kill. Up to
	// halfway to the hard limit only its growth is punished, so that a command can remove the files.
	halfway := (limits.GuardedMiB + limits.MemoryMiB) / 2
	tolerated := halfway
	in.undoAlarm() // the last daemon may have left an alarm
	for began := time.Now(); ; {
		if time.Since(began) > alarmDelay && in.awaitCharge(limits.GuardedMiB) {
			tolerated = limits.GuardedMiB
		}
		used := in.UsedMiB()
		if used > tolerated && !in.isUsingLoan() {
			in.enforceSize(halfway)
			used = in.UsedMiB()
			tolerated = halfway
		}
		if used <= limits.GuardedMiB {
			tolerated = limits.GuardedMiB
		}
		tolerated = min(tolerated, max(used+slackMiB, limits.GuardedMiB))
		// The further it is from being killed, the longer it needs to get there.
		millis := (halfway - used) * 1000 / (in.Parts.Shape.VCPUs * memory.FastestGrowthMiB)
		if !loop.Sleep(in.attached, max(time.Duration(millis)*time.Millisecond, shortestLook)) {
			return
		}
	}
}

// awaitCharge returns once the machine may be using mib. It reports false, at once, if it is too close to that.
func (in *Instance) awaitCharge(mib int) bool {
	ctx, cancel := context.WithCancel(in.attached)
	defer cancel()
	alarm := in.setAlarm(mib, cancel)
	if alarm == nil {
		return false
	}
	alarm.Wait(ctx)
	in.undoAlarm()
	return true
}

// setAlarm returns nil if the machine must be watched without one. A change of its limit calls cancel.
func (in *Instance) setAlarm(mib int, cancel func()) *cgroup.Alarm {
	in.room.mu.Lock()
	defer in.room.mu.Unlock()
	if in.room.loan != nil || in.cfg.Group.ChargedMiB() > mib-slackMiB {
		return nil
	}
	in.room.cancelAlarm = cancel
	alarm, _ := in.cfg.Group.SetAlarm(mib) // some kernels have none
	return alarm
}

// enforceSize ends a machine that is beyond its hard limit after the kills. Its cgroup may only slow it down.
func (in *Instance) enforceSize(toleratedMiB int) {
	limits := in.limits()
	err := in.Shrink(limits.GuardedMiB, toleratedMiB)
	frozen := fault.Is(err, apitype.CodeNotRunning) || fault.Is(err, apitype.CodeInterrupted)
	if !frozen && in.attached.Err() == nil && in.UsedMiB() > limits.MemoryMiB {
		in.KillForMemory()
	}
}

// Shrink has the agent kill processes, the largest first, until the machine uses targetMiB.
// It stops sooner if the machine has stopped growing within toleratedMiB.
func (in *Instance) Shrink(targetMiB, toleratedMiB int) error {
	if err := in.Guest.Agent().Require(string(wire.OpFreeMemory)); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(in.attached, longestShrink)
	defer cancel()
	loan := in.borrowToShrink()
	defer in.returnLoan(loan)
	ceiling := in.limits().MemoryMiB + loan.ExtraMiB()
	for ctx.Err() == nil {
		before := in.cfg.Group.Use().TotalMiB()
		if err := in.Guest.Do(ctx, &wire.Request{Op: wire.OpFreeMemory}, nil); err != nil {
			return err
		}
		now := in.awaitUseOutside(ctx, targetMiB, max((before+ceiling)/2, before+slackMiB))
		if now <= targetMiB || now <= min(before+slackMiB, toleratedMiB) {
			return nil
		}
	}
	return ctx.Err()
}

// borrowToShrink returns nil if there is no loan to be had. The kills then have the machine's own limit to work in.
func (in *Instance) borrowToShrink() *memory.Loan {
	in.letGo()
	if in.launcher.Memory == nil || in.isUsingLoan() {
		return nil
	}
	need := memory.Need{KeepMiB: in.UsedMiB(), ExtraMiB: largestCallMiB}
	loan, err := in.launcher.Memory.LendWhatIsFree(need, in.cfg.Group)
	if err != nil || in.takeLoan(loan) != nil {
		return nil
	}
	return loan
}

// awaitUseOutside returns the machine's use once that has left the bounds, or after reclaimPause.
func (in *Instance) awaitUseOutside(ctx context.Context, lowMiB, highMiB int) int {
	ctx, cancel := context.WithTimeout(ctx, reclaimPause)
	defer cancel()
	for {
		waiting := loop.Sleep(ctx, shortestLook)
		used := in.cfg.Group.Use().TotalMiB()
		if !waiting || used <= lowMiB || used > highMiB {
			return used
		}
	}
}

// DropCaches has a microVM's guest free its page cache, which the host sees as used, and reports whether it did.
// The memory comes back over the next seconds, as the guest reports its free pages.
func (in *Instance) DropCaches(ctx context.Context) bool {
	last := in.cachesDroppedAt.Load()
	recently := last != nil && time.Since(*last) < cacheDropPause
	if recently || in.launcher.keepsKernelOnHost(in.Parts.Shape) {
		return false
	}
	in.cachesDroppedAt.Store(new(time.Now()))
	return in.UsedMiB() >= smallestCacheMiB && in.Guest.Do(ctx, &wire.Request{Op: wire.OpDropCaches}, nil) == nil
}

// CountedBytes is what counts against the guest's size, given what the guest itself sees as used.
// What a kernel on the host has added to its heap counts too. The size is the most that is shown.
func (in *Instance) CountedBytes(seenByGuest int64) int64 {
	if !in.launcher.keepsKernelOnHost(in.Parts.Shape) {
		return seenByGuest
	}
	const freshHeapMiB = 12
	return max(seenByGuest, int64(min(in.UsedMiB()-freshHeapMiB, in.Parts.Shape.MemoryMiB))<<20)
}

// KillForMemory ends the machine as the host's kernel would for lack of memory.
func (in *Instance) KillForMemory() {
	in.killedForMemory.Store(true)
	in.letGo() // even an exit takes CPU
	in.cfg.Group.Kill()
}

// OOMKilled reports whether the machine was killed for lack of memory on the host.
func (in *Instance) OOMKilled() bool { return in.killedForMemory.Load() || in.cfg.Group.OOMKilled() }
