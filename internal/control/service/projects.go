package service

import (
	"context"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/internal/lib/fault"
	"github.com/hearth-sandbox/hearth/internal/lib/ident"
	"github.com/hearth-sandbox/hearth/internal/lifecycle"
	"github.com/hearth-sandbox/hearth/internal/model"
	"github.com/hearth-sandbox/hearth/store"
)

func noProject(id string) error {
	return fault.New(apitype.CodeNotFound, "there is no project %.64q", id)
}

func viewProject(id string, sandboxes []apitype.Sandbox) *apitype.Project {
	project := &apitype.Project{ID: id, Services: map[string]apitype.Sandbox{}}
	for _, sb := range sandboxes {
		project.Services[sb.Service] = sb
	}
	return project
}

func (s *Service) members(ctx context.Context, c Caller, project string) ([]model.Sandbox, error) {
	if !ident.Valid(project) {
		return nil, nil
	}
	return s.store.Members(ctx, c.scope(), project)
}

// Project describes the sandboxes of a Compose project.
func (s *Service) Project(ctx context.Context, c Caller, id string) (*apitype.Project, error) {
	if err := c.Require(Viewer); err != nil {
		return nil, err
	}
	rows, err := s.members(ctx, c, id)
	if err != nil {
		return nil, err
	}
	if len(rows) == 0 {
		return nil, noProject(id)
	}
	describe := func(row *model.Sandbox) apitype.Sandbox { return s.describe(c, row).Sandbox }
	return viewProject(id, convert(rows, describe)), nil
}

// DeleteProject ends every service of a Compose project. The sweep deletes its volumes.
func (s *Service) DeleteProject(ctx context.Context, c Caller, id string) error {
	if err := c.Require(Member); err != nil {
		return err
	}
	count, err := s.deleteMembers(ctx, c, id)
	if err == nil && count == 0 {
		return noProject(id)
	}
	return err
}

func (s *Service) deleteMembers(ctx context.Context, c Caller, project string) (int, error) {
	rows, err := s.members(ctx, c, project)
	if err != nil {
		return 0, err
	}
	return len(rows), forEachRow(rows, func(row *model.Sandbox) error {
		_, err := s.deleteOne(ctx, c, row.ID)
		return err
	})
}

// deleteOne returns nil if there is no such sandbox.
func (s *Service) deleteOne(ctx context.Context, c Caller, id string) (*model.Sandbox, error) {
	row, err := s.store.Apply(ctx, c.actor(), lifecycle.Delete(id, c.Tenant))
	if row != nil {
		s.router.ended(row)
	}
	return row, err
}

func forEachRow(rows []model.Sandbox, fn func(*model.Sandbox) error) error {
	var group errgroup.Group
	for i := range rows {
		group.Go(func() error { return fn(&rows[i]) })
	}
	return group.Wait()
}

// forEachPeer calls fn for the other services of a sandbox's project, if it has any.
func (s *Service) forEachPeer(ctx context.Context, c Caller, row *model.Sandbox, fn func(*model.Sandbox) error) error {
	if !row.IsPinned() {
		return nil
	}
	rows, err := s.members(ctx, c, row.Options.Member.Project)
	if err != nil {
		return err
	}
	return forEachRow(slices.DeleteFunc(rows, func(peer model.Sandbox) bool { return peer.ID == row.ID }), fn)
}

// updateWithPeers gives a change of the timeout or of the policy to a sandbox's whole project.
// It returns nil if the sandbox itself is unchanged.
func (s *Service) updateWithPeers(
	ctx context.Context, c Caller, id string, update store.SandboxUpdate,
) (*model.Sandbox, error) {
	row, err := s.store.UpdateSandbox(ctx, c.actor(), c.Tenant, id, update)
	if row == nil || update.Timeout == nil && update.OnTimeout == nil && update.Network == nil {
		return row, err
	}
	shared := store.SandboxUpdate{
		Timeout: update.Timeout, Extend: update.Extend, OnTimeout: update.OnTimeout, Network: update.Network,
	}
	return row, s.forEachPeer(ctx, c, row, func(peer *model.Sandbox) error {
		updated, err := s.store.UpdateSandbox(ctx, c.actor(), c.Tenant, peer.ID, shared)
		if updated == nil || shared.Network == nil {
			return err
		}
		return s.enforcePolicy(ctx, c, updated)
	})
}

// wakePeers resumes the suspended services of a sandbox's project, which no connection of its own would wake.
func (s *Service) wakePeers(ctx context.Context, c Caller, row *model.Sandbox, timeoutSeconds *int) error {
	return s.forEachPeer(ctx, c, row, func(peer *model.Sandbox) error {
		if peer.State != lifecycle.Suspended && peer.State != lifecycle.Resuming {
			return nil
		}
		req := resumption{ResumeRequest: apitype.ResumeRequest{TimeoutSeconds: timeoutSeconds}}
		_, err := s.restore(ctx, c, peer, req)
		return inService(peer.Options.Member.Service, err)
	})
}
