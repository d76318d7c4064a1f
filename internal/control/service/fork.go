package service

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"sync"
	"time"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/internal/hostrpc"
	"github.com/hearth-sandbox/hearth/internal/lib/failpoint"
	"github.com/hearth-sandbox/hearth/internal/lib/ident"
	"github.com/hearth-sandbox/hearth/internal/lifecycle"
	"github.com/hearth-sandbox/hearth/internal/model"
)

const maxForks = 100

// MCPSessionKey is the metadata that marks an MCP session's own sandbox.
const MCPSessionKey = "mcp_session"

// ForkResult is one copy, or the reason why it did not start.
type ForkResult struct {
	Sandbox *Sandbox
	Err     error
}

// Fork copies a sandbox, and keeps the copies that start even if others do not.
func (s *Service) Fork(ctx context.Context, c Caller, id string, req apitype.ForkRequest) ([]ForkResult, error) {
	if err := c.Require(Member); err != nil {
		return nil, err
	}
	err := cmp.Or(
		checkTimeout(req.TimeoutSeconds),
		checkRange("count", valueOr(req.Count, 1), 1, maxForks),
		checkText("Idempotency-Key", req.IdempotencyKey, maxNameBytes),
	)
	if err != nil {
		return nil, err
	}
	parent, err := s.sandboxRow(ctx, c, id)
	if err != nil {
		return nil, err
	}
	if parent.State == lifecycle.Suspended {
		return s.startCopies(ctx, c, parent, parent.Snapshot, req)
	}
	build := ident.New()
	if err := s.capture(ctx, c, id, hostrpc.Capture{ID: build, Kind: model.KindFork}); err != nil {
		return nil, err
	}
	defer s.store.ReleaseFork(ctx, build) //nolint:errcheck // the sweep is the fallback
	failpoint.Reach(failpoint.AfterForkCapture)

	parent, err = s.sandboxRow(ctx, c, id) // its policy may have been tightened meanwhile
	if err != nil {
		return nil, err
	}
	if parent.State == lifecycle.Lost {
		return nil, notRunning(parent)
	}
	return s.startCopies(ctx, c, parent, build, req)
}

func (s *Service) startCopies(
	ctx context.Context, c Caller, parent *model.Sandbox, build string, req apitype.ForkRequest,
) ([]ForkResult, error) {
	timeout, err := s.store.Timeout(ctx, parent.ID)
	if err != nil {
		return nil, err
	}
	// A copy is its maker's to keep. It does not end with the MCP session that its parent belongs to.
	metadata := maps.Clone(parent.Metadata)
	delete(metadata, MCPSessionKey)
	results := make([]ForkResult, valueOr(req.Count, 1))
	var wg sync.WaitGroup
	for i := range results {
		child := *parent
		child.StartPoint = build
		child.IdempotencyKey = ""
		child.Metadata = metadata
		child.Options.KeepSuspendedSeconds = 0
		child.Options.KeptUntil = time.Time{}
		child.Options.BootGeneration = 0
		child.Options.Displaced = ""
		child.Options.Member = nil
		child.Options.Numbering = model.Numbering{PlainBefore: parent.Options.Numbering.PlainBefore}
		if req.IdempotencyKey != "" {
			child.IdempotencyKey = fmt.Sprintf("fork %d %s", i, req.IdempotencyKey)
			child.RequestHash = requestHash(parent.ID, req)
		}
		wg.Go(func() {
			claim := claimFor(c, &child, req.TimeoutSeconds, timeout)
			results[i].Sandbox, results[i].Err = s.start(ctx, c, claim, c.goneUnless(req.IdempotencyKey))
		})
	}
	wg.Wait()
	return results, nil
}

// ForkAll is Fork that leaves no copy behind unless all of them started.
func (s *Service) ForkAll(
	ctx context.Context, c Caller, id string, req apitype.ForkRequest,
) (*apitype.SandboxList, error) {
	results, err := s.Fork(ctx, c, id, req)
	if err != nil {
		return nil, err
	}
	return s.allOrNothing(ctx, c, results)
}
