package service

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/internal/lifecycle"
)

const maxBatch = 1000

// CreateBatch starts a number of sandboxes that are alike. If one fails, it leaves none.
func (s *Service) CreateBatch(ctx context.Context, c Caller, req apitype.BatchRequest) (*apitype.SandboxList, error) {
	if err := c.Require(Member); err != nil {
		return nil, err
	}
	if req.Sandbox.Command != nil {
		return nil, invalid("a batch takes no sandbox.command")
	}
	if err := checkRange("count", req.Count, 1, maxBatch); err != nil {
		return nil, err
	}
	req.Sandbox.IdempotencyKey = req.IdempotencyKey
	plan, err := s.planCreate(ctx, c, req.Sandbox, nil)
	if err != nil {
		return nil, err
	}
	var firstErr atomic.Pointer[error]
	clientGone := c.goneUnless(req.IdempotencyKey)
	givenUp := func() bool { return firstErr.Load() != nil || clientGone != nil && clientGone() }
	results := make([]ForkResult, req.Count)
	var wg sync.WaitGroup
	for i := range results {
		own := plan
		want := new(*plan.claim.Sandbox)
		own.claim.Sandbox = want
		if req.IdempotencyKey != "" {
			want.IdempotencyKey = c.ownKey(fmt.Sprintf("batch %d %s", i, req.IdempotencyKey))
			want.RequestHash = requestHash(want.RequestHash, req.Count)
		}
		wg.Go(func() {
			created, err := s.startPlanned(ctx, c, req.Sandbox, own, givenUp)
			results[i] = ForkResult{Sandbox: created, Err: err}
			if err != nil {
				firstErr.CompareAndSwap(nil, &err)
			}
		})
	}
	wg.Wait()
	list, err := s.allOrNothing(ctx, c, results)
	if err != nil {
		return nil, *firstErr.Load() // the others may only have been given up because of it
	}
	return list, nil
}

// allOrNothing deletes the sandboxes that have started unless all have.
func (s *Service) allOrNothing(ctx context.Context, c Caller, results []ForkResult) (*apitype.SandboxList, error) {
	var started []apitype.Sandbox
	var firstErr error
	for _, result := range results {
		if result.Err != nil {
			firstErr = cmp.Or(firstErr, result.Err)
			continue
		}
		started = append(started, result.Sandbox.Sandbox)
	}
	if firstErr == nil {
		return &apitype.SandboxList{Sandboxes: started}, nil
	}
	var wg sync.WaitGroup
	for _, sb := range started {
		wg.Go(func() {
			_, err := s.store.Apply(context.WithoutCancel(ctx), c.actor(), lifecycle.Undo(sb.ID, c.Tenant))
			if err != nil {
				s.cfg.Log.Warn("a failed batch's sandbox lasts until its timeout", "sandbox", sb.ID, "error", err)
			}
		})
	}
	wg.Wait()
	return nil, firstErr
}
