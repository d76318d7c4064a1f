package instance

import (
	"context"
	"time"

	"github.com/hearth-sandbox/hearth/internal/guest/wire"
	"github.com/hearth-sandbox/hearth/internal/lib/loop"
)

const (
	// fastestGrowth is how many bytes a second one vCPU can be expected to touch.
	fastestGrowth = 1 << 30
	shortestLook  = 10 * time.Millisecond
	// reclaimPause is how long a killed process has to give its memory back.
	reclaimPause = time.Second
)

// GuardMemory has the agent kill a process whenever the guest outgrows its memory, before the host's kernel would
// kill the whole machine. It returns when the instance is let go, or at once if the guest's kernel does this itself.
func (in *Instance) GuardMemory() {
	limits := in.launcher.Runtime.Limits(in.Parts.Shape)
	if limits.GuardedMiB == 0 {
		return
	}
	ctx, group := in.attached, in.cfg.Group
	guarded, hard := int64(limits.GuardedMiB)<<20, int64(limits.MemoryMiB)<<20
	for {
		used := group.UnreclaimableBytes()
		if used > guarded {
			in.freeMemory(ctx, used, guarded)
			used = guarded
		}
		// The further it is from being killed, the longer it needs to get there.
		room := (guarded+hard)/2 - used
		bytesPerMilli := int64(in.Parts.Shape.VCPUs) * fastestGrowth / 1000
		safeFor := time.Duration(room/bytesPerMilli) * time.Millisecond
		if !loop.Sleep(ctx, max(safeFor, shortestLook)) {
			return
		}
	}
}

// freeMemory returns once the kill has helped, or plainly has not.
func (in *Instance) freeMemory(ctx context.Context, used, guarded int64) {
	ctx, cancel := context.WithTimeout(ctx, 10*reclaimPause)
	defer cancel()
	if in.Guest.Do(ctx, &wire.Request{Op: wire.OpFreeMemory}, nil) != nil { // it is frozen, or its agent is old
		return
	}
	const growth = 32 << 20
	used = max(used, in.cfg.Group.UnreclaimableBytes())
	for giveUp := time.Now().Add(reclaimPause); time.Now().Before(giveUp) && loop.Sleep(ctx, shortestLook); {
		if now := in.cfg.Group.UnreclaimableBytes(); now <= guarded || now > used+growth {
			return
		}
	}
}

// UnreclaimableBytes is the host's memory that only the machine's end would free.
func (in *Instance) UnreclaimableBytes() int64 { return in.cfg.Group.UnreclaimableBytes() }

// KillForMemory ends the machine as the host's kernel would for lack of memory.
func (in *Instance) KillForMemory() {
	in.killedForMemory.Store(true)
	in.cfg.Group.Kill()
}

// OOMKilled reports whether the machine was killed for lack of memory on the host.
func (in *Instance) OOMKilled() bool { return in.killedForMemory.Load() || in.cfg.Group.OOMKilled() }
