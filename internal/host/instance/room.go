package instance

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/internal/host/cgroup"
	"github.com/hearth-sandbox/hearth/internal/host/memory"
	"github.com/hearth-sandbox/hearth/internal/host/vmm"
	"github.com/hearth-sandbox/hearth/internal/lib/loop"
)

const (
	// useFile, in a snapshot, is what its machine was using.
	useFile = "memory-use.json"

	// A kernel in user space walks all its objects to save them or to load them. These are
	// the multiples of its heap that this takes on top, with a margin over what 200,000 files take.
	saveFactor    = 5
	restoreFactor = 2
	// writeBufferMiB is for the page cache that a save writes through.
	writeBufferMiB = 64

	// slackMiB is a change of use that says nothing.
	slackMiB = 32
	// A heap shrinks within seconds of a save, or at the collection that Go forces every two minutes.
	usualSettling   = 15 * time.Second
	longestSettling = 3 * time.Minute
)

// room is the memory that a machine has beyond its limit.
type room struct {
	mu   sync.Mutex
	loan *memory.Loan
	// working is set until what the loan is for has ended.
	working bool
	// cancelAlarm, if set, wakes the guard.
	cancelAlarm func()
}

func (in *Instance) limits() cgroup.Limits { return in.launcher.Runtime.Limits(in.Parts.Shape) }

// keepsKernelOnHost reports whether the guest's kernel is a process of the host, whose heap the guest does not see.
// Such a machine loads all its memory at a restore, whereas a microVM maps it.
func (l *Launcher) keepsKernelOnHost(shape apitype.Shape) bool {
	return l.Runtime.Limits(shape).GuardedMiB > 0
}

// UsedMiB is the host's memory that only the machine's end would free, without what it has on loan.
func (in *Instance) UsedMiB() int {
	used := in.cfg.Group.Use().TotalMiB()
	in.room.mu.Lock()
	defer in.room.mu.Unlock()
	return used - in.room.loan.ExcessMiB(used)
}

func (in *Instance) isUsingLoan() bool {
	in.room.mu.Lock()
	defer in.room.mu.Unlock()
	return in.room.working
}

// makeRoomToSave raises the machine's limits until done is called, and notes in dir what a restore will load.
func (in *Instance) makeRoomToSave(ctx context.Context, dir string) (done func(), _ error) {
	use := in.cfg.Group.Use()
	onLoan := max(use.TotalMiB()-in.UsedMiB(), 0) // what an earlier save has left on the heap
	use.PrivateMiB = max(use.PrivateMiB-onLoan, 0)
	need := memory.Need{KeepMiB: use.TotalMiB(), ExtraMiB: writeBufferMiB}
	if in.launcher.keepsKernelOnHost(in.Parts.Shape) {
		need.ExtraMiB += saveFactor * use.PrivateMiB
		text, _ := json.Marshal(use)
		if err := os.WriteFile(filepath.Join(dir, useFile), text, 0o600); err != nil {
			return nil, err
		}
	}
	if in.launcher.Memory == nil {
		return func() {}, nil
	}
	loan, err := in.launcher.Memory.Lend(ctx, need, in.cfg.Group)
	if err != nil {
		return nil, fmt.Errorf("make room for the save: %w", err)
	}
	if err := in.takeLoan(loan); err != nil {
		return nil, err
	}
	return func() { in.settle(loan) }, nil
}

// startLoading is start for a machine that loads a saved one's memory, which the host must first have room for.
func (l *Launcher) startLoading(
	ctx context.Context, name string, p Parts, opts RestoreOptions, use cgroup.Use, launch launchFunc,
) (*Instance, error) {
	limit := l.Runtime.Limits(p.Shape).MemoryMiB // the figures may be another host's
	use.PrivateMiB = min(max(use.PrivateMiB, 0), limit)
	use.SharedMiB = min(max(use.SharedMiB, 0), limit-use.PrivateMiB)
	need := memory.Need{KeepMiB: use.TotalMiB(), ExtraMiB: restoreFactor * use.PrivateMiB}
	if l.Memory == nil || need.IsOrdinary() {
		return l.start(ctx, name, p, opts.Priority, launch)
	}
	loan, err := l.Memory.Load(ctx, need, opts.MakeRoom)
	if err != nil {
		return nil, err
	}
	launchOnLoan := func(ctx context.Context, cfg vmm.Config) (vmm.Machine, error) {
		loan.SetGroup(cfg.Group)
		if err := cfg.Group.SetMemory(limit + need.ExtraMiB); err != nil {
			return nil, err
		}
		return launch(ctx, cfg)
	}
	in, err := l.start(ctx, name, p, opts.Priority, launchOnLoan)
	if err != nil {
		loan.Return()
		return nil, err
	}
	if in.takeLoan(loan) == nil {
		in.settle(loan)
	}
	return in, nil
}

// savedUse is what a restore of a snapshot's files loads.
func (l *Launcher) savedUse(shape apitype.Shape, files string) cgroup.Use {
	if !l.keepsKernelOnHost(shape) {
		return cgroup.Use{}
	}
	if use, ok := notedUse(files); ok {
		return use
	}
	return l.estimateUse(files)
}

// notedUse finds nothing in a microVM's snapshot, or in one that a released version took.
func notedUse(files string) (use cgroup.Use, ok bool) {
	text, _ := os.ReadFile(filepath.Join(files, useFile))
	ok = json.Unmarshal(text, &use) == nil
	return use, ok
}

// estimateUse errs upwards, because the pages may be the disk's too.
func (l *Launcher) estimateUse(files string) cgroup.Use {
	// heapFactor is how much larger a kernel's objects are on its heap than in its state file.
	const heapFactor = 5
	var pages, state int64
	entries, _ := os.ReadDir(files)
	for _, entry := range entries {
		var stat syscall.Stat_t
		if syscall.Stat(filepath.Join(files, entry.Name()), &stat) != nil {
			continue
		}
		if slices.Contains(l.Runtime.PagedFiles(), entry.Name()) {
			pages += min(stat.Blocks*512, stat.Size)
		} else {
			state += stat.Size
		}
	}
	return cgroup.Use{PrivateMiB: int(heapFactor * state >> 20), SharedMiB: int(pages >> 20)}
}

// takeLoan replaces any earlier loan. If it fails, the loan has been returned.
func (in *Instance) takeLoan(loan *memory.Loan) error {
	in.room.mu.Lock()
	in.room.loan.Return()
	in.room.loan = loan
	in.room.working = true
	err := in.fitLimitLocked()
	in.room.mu.Unlock()
	if err != nil {
		in.returnLoan(loan)
		return err
	}
	in.letGo() // it needs its CPU for what the loan is for
	return nil
}

// undoAlarm puts the limit back that an alarm has lowered.
func (in *Instance) undoAlarm() {
	in.room.mu.Lock()
	defer in.room.mu.Unlock()
	if in.cfg.Group.V2() { // only there does an alarm change the limit
		_ = in.fitLimitLocked() // the machine may have ended
	}
}

// fitLimitLocked sets the limit that the loan allows. It stays above what is used, or the kernel would kill.
func (in *Instance) fitLimitLocked() error {
	if in.room.cancelAlarm != nil {
		in.room.cancelAlarm()
	}
	limit := in.limits().MemoryMiB + in.room.loan.ExtraMiB()
	return in.cfg.Group.SetMemory(max(limit, in.cfg.Group.Use().TotalMiB()+writeBufferMiB))
}

// returnLoan does nothing if another has taken the loan's place.
func (in *Instance) returnLoan(loan *memory.Loan) {
	in.room.mu.Lock()
	defer in.room.mu.Unlock()
	if in.room.loan != loan {
		return
	}
	loan.Return()
	in.room.loan = nil
	in.room.working = false
	_ = in.fitLimitLocked() // the machine may have ended, and if not, the guard still holds it to its size
}

// settle gives a loan back in the background, as fast as the machine's heap shrinks.
func (in *Instance) settle(loan *memory.Loan) {
	in.room.mu.Lock()
	if in.room.loan == loan {
		in.room.working = false
	}
	in.room.mu.Unlock()
	go func() {
		defer in.returnLoan(loan)
		for began := time.Now(); time.Since(began) < longestSettling; {
			used := in.cfg.Group.Use().TotalMiB()
			excess := loan.ExcessMiB(used)
			if excess <= slackMiB || time.Since(began) > usualSettling && used <= in.limits().GuardedMiB {
				return
			}
			loan.Shrink(excess + slackMiB)
			if !loop.Sleep(in.attached, 100*time.Millisecond) {
				in.awaitEnd()
				return
			}
		}
	}()
}

// awaitEnd waits for a machine that is being destroyed, which has its memory until then.
func (in *Instance) awaitEnd() {
	select {
	case <-in.destroyed:
		_ = in.Destroy() // whoever called it first has the error
	default:
	}
}

// resumeLoan is for an adopted machine whose limit is extraMiB above its own, since it may still be writing a save.
func (in *Instance) resumeLoan(extraMiB int) {
	if extraMiB <= 0 || in.launcher.Memory == nil {
		return
	}
	keepMiB := min(in.UsedMiB(), in.Parts.Shape.MemoryMiB)
	loan, err := in.launcher.Memory.LendWhatIsFree(memory.Need{KeepMiB: keepMiB, ExtraMiB: extraMiB}, in.cfg.Group)
	if err == nil && in.takeLoan(loan) == nil {
		time.AfterFunc(usualSettling, func() { in.settle(loan) })
	}
}
