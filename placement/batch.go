package placement

import (
	"context"
	"time"

	"github.com/hearth-sandbox/hearth/internal/fault"
	"github.com/hearth-sandbox/hearth/store"
)

type pending struct {
	claim  store.Claim
	queued time.Time
	result store.ClaimResult
	done   chan error
}

func (p *Placer) claim(ctx context.Context, claim store.Claim) (store.ClaimResult, error) {
	item := &pending{claim: claim, queued: time.Now(), done: make(chan error, 1)}
	select {
	case p.queue <- item:
	default:
		return store.ClaimResult{}, fault.New(fault.Unavailable, "%d creates are already queued", maxQueued)
	}
	select {
	case err := <-item.done:
		return item.result, err
	case <-ctx.Done():
		return store.ClaimResult{}, context.Cause(ctx)
	}
}

func (p *Placer) flush(ctx context.Context, batch []*pending) {
	start := time.Now()
	claims := make([]store.Claim, len(batch))
	for i, item := range batch {
		claims[i] = item.claim
	}
	results, err := p.store.Claim(ctx, claims)
	if err != nil && len(batch) > 1 && !fault.Is(err, fault.Unavailable) {
		// Postgres rejected something in the batch and rolled it back. Only its sender should fail.
		p.flush(ctx, batch[:len(batch)/2])
		p.flush(ctx, batch[len(batch)/2:])
		return
	}
	for i, item := range batch {
		if err == nil {
			item.result = results[i]
		}
		item.done <- err
		p.phases.WithLabelValues("queue").Observe(start.Sub(item.queued).Seconds())
		p.observe("claim", start)
	}
	p.batchSize.Observe(float64(len(batch)))
}
