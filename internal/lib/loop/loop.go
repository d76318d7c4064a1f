// Package loop is the shape that Hearth's background work shares: do it when
// told to, and now and then in case the telling was lost.
package loop

import (
	"context"
	"time"
)

// Kick wakes a loop. Kicks that arrive while it is busy count as one.
type Kick chan struct{}

// NewKick returns a Kick that is not yet raised.
func NewKick() Kick { return make(Kick, 1) }

// Raise never blocks.
func (k Kick) Raise() {
	select {
	case k <- struct{}{}:
	default:
	}
}

// Sleep waits for d and reports false if ctx ended first.
func Sleep(ctx context.Context, d time.Duration) bool {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-ctx.Done():
		return false
	case <-timer.C:
		return true
	}
}

// Batch calls fn with whatever is queued, up to limit items at a time, until ctx ends.
// A lone item never waits: batches form only from what arrives while fn runs.
func Batch[T any](ctx context.Context, queue <-chan T, limit int, fn func([]T)) {
	for {
		select {
		case <-ctx.Done():
			return
		case item := <-queue:
			batch := []T{item}
			for len(batch) < limit && len(queue) > 0 {
				batch = append(batch, <-queue)
			}
			fn(batch)
		}
	}
}
