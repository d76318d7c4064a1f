package service

import (
	"cmp"
	"context"
	"encoding/json"
	"time"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/internal/lib/fault"
	"github.com/hearth-sandbox/hearth/internal/lib/ident"
	"github.com/hearth-sandbox/hearth/internal/lifecycle"
	"github.com/hearth-sandbox/hearth/internal/model"
	"github.com/hearth-sandbox/hearth/store"
)

// Sandbox is a sandbox's description, with what other dialects need beyond it.
type Sandbox struct {
	apitype.Sandbox
	// AccessToken opens its commands and files. Like the traffic token, it is not in listings and not for viewers.
	AccessToken string
	// StartedAt is the time of its create or of its last resume.
	StartedAt time.Time
	// Resuming marks a suspended sandbox that a host is already restoring.
	Resuming bool
	// Dialect is what its creator stored in order to describe it in its own terms.
	Dialect json.RawMessage
	// Timing is set in the reply to a create.
	Timing Timing
}

// publicState shows a resume only once it has succeeded.
func publicState(state lifecycle.State) string {
	if state == lifecycle.Resuming {
		return apitype.StateSuspended
	}
	return string(state)
}

func viewSandbox(row *model.Sandbox) Sandbox {
	v := Sandbox{
		Sandbox: apitype.Sandbox{
			ID: row.ID, State: publicState(row.State), Source: row.Source, Runtime: row.Runtime, Host: row.Host,
			Tenant: row.Tenant, Template: row.Template, Size: apitype.Size(row.Shape), Metadata: row.Metadata,
			Ports:   apitype.Ports{Public: row.Options.PublicPorts, Host: row.Options.PortHost},
			Network: viewNetwork(row.Network), OnTimeout: row.OnTimeout, AutoResume: row.Options.AutoResume,
			CreatedAt: row.CreatedAt.UTC(), ExpiresAt: row.ExpiresAt.UTC(),
			Image: row.Options.Image, Digest: row.Options.ImageDigest, IdleSeconds: row.Options.IdleSeconds,
			Rates: row.Options.Rates, SoftTimeout: row.Options.SoftTimeout,
			KeepSuspendedSeconds: row.Options.KeepSuspendedSeconds, Offline: row.Options.Offline,
			Owner: row.Options.Owner, Revision: row.Revision,
		},
		StartedAt: row.AssignedAt.UTC(),
		Resuming:  row.State == lifecycle.Resuming,
		Dialect:   row.Options.Dialect,
	}
	if row.State == lifecycle.Lost {
		v.Reason = row.Reason
	}
	if row.IsDisplaced() {
		v.Reason = string(lifecycle.MemoryPressure)
	}
	if row.State == lifecycle.Suspended && !row.IsDisplaced() && !row.Options.KeptUntil.IsZero() {
		v.KeptUntil = new(row.Options.KeptUntil.UTC())
	}
	if m := row.Options.Member; m != nil {
		v.Project, v.Service, v.Default = m.Project, m.Service, m.Default
	}
	for _, m := range row.Options.Volumes {
		v.Volumes = append(v.Volumes, apitype.Mount{Name: m.Name, Path: m.Path})
	}
	return v
}

// describe adds the tokens, for a caller who may have them.
func (s *Service) describe(c Caller, row *model.Sandbox) *Sandbox {
	v := viewSandbox(row)
	if c.Role >= Member {
		v.TrafficToken = s.signToken(trafficToken, row.ID)
		v.AccessToken = s.signToken(AccessToken, row.ID)
	}
	return &v
}

// sandboxRow reads a sandbox that the caller may see.
func (s *Service) sandboxRow(ctx context.Context, c Caller, id string) (*model.Sandbox, error) {
	row, err := s.sandboxRowInAnyState(ctx, c, id)
	if err != nil {
		return nil, err
	}
	if row.State == lifecycle.Deleted {
		return nil, s.explainDeleted(ctx, c, row)
	}
	return row, nil
}

// explainDeleted says why Hearth has deleted a sandbox, unless that was an earlier tenant's which had the same path.
func (s *Service) explainDeleted(ctx context.Context, c Caller, row *model.Sandbox) error {
	var why string
	switch lifecycle.Reason(row.Reason) {
	case lifecycle.Timeout:
		why = "at " + row.DescribeTimeout()
	case lifecycle.Unused:
		why = "after it had been suspended for its keep_suspended_seconds, or for its tenant's retention"
	default:
		return store.NoSandbox(row.ID)
	}
	if _, err := s.pastSandboxRow(ctx, c, row.ID); err != nil {
		return err
	}
	return fault.New(apitype.CodeSandboxNotFound, "there is no sandbox %q: it was deleted %s", row.ID, why)
}

func (s *Service) sandboxRowInAnyState(ctx context.Context, c Caller, id string) (*model.Sandbox, error) {
	if !ident.Valid(id) {
		return nil, store.NoSandbox(id)
	}
	row, err := s.store.Sandbox(ctx, id)
	if err != nil {
		return nil, err
	}
	if row == nil || !c.scope().Covers(row.Tenant, row.Options.Owner) {
		return nil, store.NoSandbox(id)
	}
	return row, nil
}

// checkOwner comes before a change whose statement checks only the tenant. A sandbox's owner never changes.
func (s *Service) checkOwner(ctx context.Context, c Caller, id string) error {
	if !ident.Valid(id) {
		return store.NoSandbox(id)
	}
	if c.Role != Member {
		return nil
	}
	_, err := s.sandboxRowInAnyState(ctx, c, id)
	return err
}

// Get describes a sandbox.
func (s *Service) Get(ctx context.Context, c Caller, id string) (*Sandbox, error) {
	if err := c.Require(Viewer); err != nil {
		return nil, err
	}
	row, err := s.sandboxRow(ctx, c, id)
	if err != nil {
		return nil, err
	}
	return s.describe(c, row), nil
}

// Update changes a sandbox's timeout, idle time, metadata or ports.
func (s *Service) Update(
	ctx context.Context, c Caller, id string, req apitype.UpdateRequest,
) (*apitype.Sandbox, error) {
	if err := c.Require(Member); err != nil {
		return nil, err
	}
	onTimeout := valueOr(req.OnTimeout, "")
	err := cmp.Or(
		checkPairs("metadata", req.Metadata, maxMetadataBytes),
		checkTimeout(req.TimeoutSeconds),
		checkOnTimeout(onTimeout),
		checkIdle(valueOr(req.IdleSeconds, 0)),
		checkPortHost(valueOr(req.Ports, apitype.Ports{}).Host),
	)
	if err != nil {
		return nil, err
	}
	update := store.SandboxUpdate{Metadata: req.Metadata, IdleSeconds: req.IdleSeconds, Ports: req.Ports}
	if req.TimeoutSeconds != nil {
		update.Timeout = new(seconds(*req.TimeoutSeconds))
	}
	if onTimeout != "" {
		update.OnTimeout = &onTimeout
	}
	row, err := s.update(ctx, c, id, update)
	if err != nil {
		return nil, err
	}
	if req.Ports != nil {
		s.ports.Clear() // other nodes get a notification
	}
	if req.IdleSeconds != nil {
		_ = s.enforcePolicy(ctx, c, row) // otherwise its host reads the row within seconds
	}
	return &s.describe(c, row).Sandbox, nil
}

func (s *Service) update(ctx context.Context, c Caller, id string, update store.SandboxUpdate) (*model.Sandbox, error) {
	if err := s.checkOwner(ctx, c, id); err != nil {
		return nil, err
	}
	updated, err := s.updateWithPeers(ctx, c, id, update)
	if err != nil || updated != nil {
		return updated, err
	}
	unchanged, err := s.sandboxRow(ctx, c, id)
	if err != nil {
		return nil, err
	}
	return nil, notRunning(unchanged)
}

func notRunning(row *model.Sandbox) error {
	if row.State == lifecycle.Lost {
		return fault.New(apitype.CodeNotRunning, "sandbox %s is lost: %s", row.ID, row.Reason)
	}
	if row.IsDisplaced() {
		return fault.New(apitype.CodeNotRunning, "sandbox %s is suspended, because its host needed the memory", row.ID)
	}
	if row.State == lifecycle.Suspended && lifecycle.Reason(row.Reason) == lifecycle.Timeout {
		return fault.New(apitype.CodeNotRunning, "sandbox %s is suspended, because its timeout has passed", row.ID)
	}
	return fault.New(apitype.CodeNotRunning, "sandbox %s is %s", row.ID, row.State)
}

// Delete ends a sandbox in any state, and the rest of its Compose project. Its host frees it afterwards.
func (s *Service) Delete(ctx context.Context, c Caller, id string) error {
	if err := c.Require(Member); err != nil {
		return err
	}
	if err := s.checkOwner(ctx, c, id); err != nil {
		return err
	}
	row, err := s.deleteOne(ctx, c, id)
	if err != nil {
		return err
	}
	if row == nil {
		return store.NoSandbox(id)
	}
	if row.IsPinned() {
		_, _ = s.deleteMembers(ctx, c, row.Options.Member.Project) // otherwise the sweep does
	}
	return nil
}

// DeleteMatching ends every sandbox that has all that metadata.
func (s *Service) DeleteMatching(ctx context.Context, c Caller, metadata map[string]string) (*apitype.Deleted, error) {
	if err := c.Require(Member); err != nil {
		return nil, err
	}
	if len(metadata) == 0 {
		return nil, invalid("deleting several sandboxes needs at least one metadata=key=value")
	}
	if err := checkPairs("metadata", metadata, maxMetadataBytes); err != nil {
		return nil, err
	}
	count, err := s.store.DeleteMatching(ctx, c.actor(), c.scope(), metadata)
	if err != nil {
		return nil, err
	}
	return &apitype.Deleted{Deleted: count}, nil
}
