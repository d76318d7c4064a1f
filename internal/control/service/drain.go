package service

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/internal/hostrpc"
	"github.com/hearth-sandbox/hearth/internal/lib/fault"
	"github.com/hearth-sandbox/hearth/internal/lib/loop"
	"github.com/hearth-sandbox/hearth/internal/lifecycle"
	"github.com/hearth-sandbox/hearth/internal/model"
	"github.com/hearth-sandbox/hearth/store"
)

const (
	concurrentMoves = 4
	drainPause      = 50 * time.Millisecond
	// movesInterval is how often a node looks for room for the sandboxes that drains have left waiting.
	movesInterval = 2 * time.Second
	// failedMovePause follows a move that had room and failed all the same.
	failedMovePause = 30 * time.Second
)

// Drain closes a host to new sandboxes and moves the ones that it has.
// Those that have nowhere to go keep running, and are moved when they do.
func (s *Service) Drain(ctx context.Context, c Caller, id string) (*apitype.Drained, error) {
	if err := s.CloseHost(ctx, c, id); err != nil {
		return nil, err
	}
	result := &apitype.Drained{Failed: map[string]string{}}
	deadline := time.Now().Add(callTimeout)
	for { // again for the sandboxes that were still starting, or that another call was moving
		rows, err := s.store.Held(ctx, id, false)
		if err != nil {
			return nil, err
		}
		hosts, err := s.store.Hosts(ctx, id)
		if err != nil {
			return nil, err
		}
		starting := hosts[0].Sandboxes > len(rows)
		rows = slices.DeleteFunc(rows, func(row model.Sandbox) bool { return result.Failed[row.ID] != "" })
		if len(rows) == 0 && (!starting || time.Now().After(deadline)) {
			return result, nil
		}
		s.moveAll(ctx, c, rows, result)
		if !loop.Sleep(ctx, drainPause) {
			return nil, context.Cause(ctx)
		}
	}
}

// finishMoves goes on with what drains could not do for lack of room, or because their node died.
func (s *Service) finishMoves(ctx context.Context) error {
	rows, err := s.store.DueMoves(ctx)
	if err != nil || len(rows) == 0 {
		return err
	}
	hearth := Caller{Name: model.System.Name, Role: Operator, Valid: ctx}
	result := &apitype.Drained{Failed: map[string]string{}}
	s.moveAll(ctx, hearth, rows, result)
	s.cfg.Log.Debug("went on with drains", "moved", result.Moved, "not_moved", result.Failed)
	return nil
}

func (s *Service) moveAll(ctx context.Context, c Caller, rows []model.Sandbox, result *apitype.Drained) {
	var mu sync.Mutex
	var group errgroup.Group
	group.SetLimit(concurrentMoves)
	for _, row := range rows {
		group.Go(func() error {
			err := s.move(ctx, c, &row)
			mu.Lock()
			defer mu.Unlock()
			switch {
			case err == nil:
				result.Moved++
			case !errors.Is(err, store.ErrMoveTaken) && !fault.Is(err, apitype.CodeSandboxNotFound):
				result.Failed[row.ID] = err.Error()
			}
			return nil
		})
	}
	_ = group.Wait()
}

// move suspends a running sandbox only once another host has room set aside for it, and keeps the time that it has
// left. A paused one stays suspended, since a resume would let it run. One under a retired kit keeps only its disk.
func (s *Service) move(ctx context.Context, c Caller, row *model.Sandbox) error {
	needs, err := s.needsOf(ctx, c, row)
	if err != nil {
		return err
	}
	retired, err := s.store.IsKitRetired(ctx, needs.Kit)
	if err != nil {
		return err
	}
	if retired {
		needs = model.Needs{}
	}
	how := hostrpc.Suspension{Reason: lifecycle.Drain, DiskOnly: retired}
	if row.State == lifecycle.Paused && !row.IsPinned() { // a service could not rejoin its peers on a closed host
		return s.suspend(ctx, c, row.ID, how)
	}
	if err := s.store.BeginMove(ctx, row, needs); err != nil {
		return err
	}
	if row.State == lifecycle.Running {
		if err := s.suspend(ctx, c, row.ID, how); err != nil {
			return errors.Join(err, s.endMove(ctx, row.ID, err))
		}
	}
	claim := model.Claim{Resume: row.ID, Sandbox: toResume(row), Who: c.actor(), Moving: true, Boot: retired}
	_, err = s.place(ctx, claim)
	endErr := s.endMove(ctx, row.ID, err)
	if err != nil && !isLasting(err) {
		return fmt.Errorf("it is suspended, and resumes by itself once a host can take it: %w", err)
	}
	return errors.Join(err, endErr)
}

// isLasting reports whether a sandbox cannot be saved or restored, however often that is tried.
func isLasting(err error) bool {
	return fault.Is(err, apitype.CodeConflict) || fault.Is(err, apitype.CodeSnapshotUnusable) ||
		fault.Is(err, apitype.CodeAgentTooOld)
}

func (s *Service) endMove(ctx context.Context, id string, outcome error) error {
	ctx = context.WithoutCancel(ctx)
	switch {
	case outcome == nil, isLasting(outcome):
		return s.store.ForgetMove(ctx, id)
	case fault.Is(outcome, apitype.CodeNoCapacity):
		return s.store.EndMove(ctx, id, movesInterval)
	default:
		return s.store.EndMove(ctx, id, failedMovePause)
	}
}

// needsOf asks the sandbox's host, or reads the snapshot of one that is suspended.
func (s *Service) needsOf(ctx context.Context, c Caller, row *model.Sandbox) (needs model.Needs, err error) {
	if row.State != lifecycle.Suspended {
		err = s.onHost(ctx, c, row.ID, leaveAsleep, func(h hostrpc.Host, ref hostrpc.Ref) (err error) {
			needs, err = h.Needs(ctx, ref)
			return err
		})
		return needs, err
	}
	saved, err := s.store.StartPoint(ctx, row.Snapshot)
	if err != nil {
		return needs, err
	}
	if saved == nil {
		return needs, store.ErrMoveTaken
	}
	needs.Platform = saved.Platform
	if i := slices.IndexFunc(saved.Artifacts, store.IsKitName); i >= 0 {
		needs.Kit = saved.Artifacts[i]
	}
	return needs, nil
}
