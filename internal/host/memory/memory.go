// Package memory admits sandboxes to a host by two measures: their sizes against
// an overcommitted budget, and what the machine really has free.
package memory

import (
	"context"
	"sync"
	"time"

	"github.com/hearth-sandbox/hearth/internal/lib/loop"
)

const (
	// headroomMiB of real memory is never given out.
	headroomMiB = 256
	// footprintMiB is roughly what a fresh clone really uses, whatever its size.
	footprintMiB = 48
)

// Ledger accounts for one host's memory.
type Ledger struct {
	totalMiB     int
	budgetMiB    int
	availableMiB func() int
	overCap      func() bool

	mu           sync.Mutex
	committedMiB int // sizes of all sandboxes
	freeableMiB  int // of which warm, warming or being destroyed
	freeable     int // how many those are
	starting     int // admitted, but not yet seen in the machine's free memory
	waiting      int // clients that need room, and so come before refill
}

// NewLedger returns a Ledger for sandboxes that may really use totalMiB.
// Their sizes may add up to overcommit times that.
func NewLedger(totalMiB int, overcommit float64) *Ledger {
	return &Ledger{
		totalMiB:     totalMiB,
		budgetMiB:    int(float64(totalMiB) * overcommit),
		availableMiB: func() int { return meminfo("MemAvailable") },
		overCap:      func() bool { return false },
	}
}

// TotalMiB is what sandboxes may really use, and so the largest that one can be.
func (l *Ledger) TotalMiB() int { return l.totalMiB }

// FreeMiB is the largest size that could be admitted once all that is freeable has gone.
func (l *Ledger) FreeMiB() int {
	available := l.availableMiB()
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.roomLocked(available+l.freeable*footprintMiB, l.committedMiB-l.freeableMiB)
}

// roomLocked is the largest size that could be admitted with so much real memory available and so much committed.
func (l *Ledger) roomLocked(availableMiB, committedMiB int) int {
	if availableMiB-headroomMiB-l.starting*footprintMiB < footprintMiB {
		return 0
	}
	return max(l.budgetMiB-committedMiB, 0)
}

func (l *Ledger) fitsLocked(sizeMiB, availableMiB int) bool {
	return sizeMiB <= min(l.roomLocked(availableMiB, l.committedMiB), l.totalMiB)
}

func (l *Ledger) reserveLocked(sizeMiB int) *Reservation {
	l.committedMiB += sizeMiB
	l.starting++
	return &Reservation{ledger: l, sizeMiB: sizeMiB, starting: true}
}

// ReserveAdopted counts a sandbox that is running already, whether it fits or not.
func (l *Ledger) ReserveAdopted(sizeMiB int) *Reservation {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.reserveLocked(sizeMiB)
}

// ReserveWarm reserves memory for a pool. It returns nil if there is no room, or if a client is waiting for some.
func (l *Ledger) ReserveWarm(sizeMiB int) *Reservation {
	available := l.availableMiB()
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.waiting > 0 || !l.fitsLocked(sizeMiB, available) {
		return nil
	}
	r := l.reserveLocked(sizeMiB)
	r.markFreeableLocked()
	return r
}

// Admit reserves memory for a client's sandbox, or returns nil. If need be it calls
// evict, which gives up one warm sandbox and reports whether there was one.
func (l *Ledger) Admit(ctx context.Context, sizeMiB int, evict func(context.Context) bool) *Reservation {
	l.addWaiting(1)
	defer l.addWaiting(-1)
	retry := loop.Backoff{First: 5 * time.Millisecond, Max: 10 * time.Millisecond}
	for {
		if r := l.tryReserve(sizeMiB); r != nil {
			return r
		}
		if sizeMiB > min(l.FreeMiB(), l.totalMiB) {
			return nil
		}
		if evict(ctx) {
			continue
		}
		// With nothing to evict, the room is held by a sandbox that is still warming or being destroyed.
		if !retry.Wait(ctx) {
			return nil
		}
	}
}

func (l *Ledger) addWaiting(n int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.waiting += n
}

func (l *Ledger) tryReserve(sizeMiB int) *Reservation {
	available := l.availableMiB()
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.fitsLocked(sizeMiB, available) {
		return nil
	}
	return l.reserveLocked(sizeMiB)
}
