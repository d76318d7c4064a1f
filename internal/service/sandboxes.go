package service

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"

	"github.com/hearth-sandbox/hearth/client"
	"github.com/hearth-sandbox/hearth/internal/fault"
	"github.com/hearth-sandbox/hearth/internal/ident"
	"github.com/hearth-sandbox/hearth/store"
)

func view(s *store.Sandbox) client.Sandbox {
	return client.Sandbox{
		ID: s.ID, State: string(s.State), Reason: s.Reason, Source: s.Source, Runtime: s.Runtime, Host: s.Host,
		Tenant: s.Tenant, Template: s.Template, Size: client.Size(s.Shape), Metadata: s.Metadata,
		Ports:   client.Ports{Public: s.Options.PublicPorts, Host: s.Options.PortHost},
		Network: viewNetwork(s.Network), OnTimeout: s.OnTimeout, CreatedAt: s.CreatedAt.UTC(), ExpiresAt: s.ExpiresAt.UTC(),
	}
}

func viewOf(row *store.Sandbox, err error) (*client.Sandbox, error) {
	if err != nil {
		return nil, err
	}
	return new(view(row)), nil
}

func checkOnTimeout(action string) error { return checkChoice("on_timeout", action, "delete") }

// Create returns a running sandbox.
func (s *Service) Create(ctx context.Context, c Caller, req client.CreateRequest) (*client.Sandbox, error) {
	template := cmp.Or(req.Template, store.BaseBuild)
	spec, onlyHost, specErr := s.resolveTemplate(ctx, c, template, req.Size)
	timeout, timeoutErr := timeoutOf(*cmp.Or(req.TimeoutSeconds, new(defaultTimeout)))
	network, networkErr := encodeNetwork(req.Network)
	err := cmp.Or(
		specErr, timeoutErr, networkErr,
		checkOnTimeout(req.OnTimeout),
		checkChoice("runtime", req.Runtime, "firecracker", "gvisor"),
		checkPairs("env", req.Env, maxEnvBytes),
		checkPairs("metadata", req.Metadata, maxMetadataBytes),
		checkText("ports.host", req.Ports.Host, maxNameBytes),
		checkText("Idempotency-Key", req.IdempotencyKey, maxNameBytes),
	)
	if err != nil {
		return nil, err
	}
	want := &store.Sandbox{
		Tenant: c.Tenant, Runtime: req.Runtime, Template: template, Spec: spec, Env: req.Env, Metadata: req.Metadata,
		OnTimeout: cmp.Or(req.OnTimeout, "delete"), IdempotencyKey: req.IdempotencyKey, Network: network,
		Options: store.Options{PublicPorts: req.Ports.Public, PortHost: req.Ports.Host},
	}
	if req.IdempotencyKey != "" {
		canonical, _ := json.Marshal(req)
		want.RequestHash = fmt.Sprintf("%x", sha256.Sum256(canonical))
	}
	row, err := s.cfg.Placer.Create(ctx, store.Claim{Sandbox: want, Who: c.Actor, TimeoutMS: timeout.Milliseconds(), OnlyHost: onlyHost})
	if err == nil {
		s.router.remember(row)
	}
	return viewOf(row, err)
}

// row reads a sandbox that the caller may see.
func (s *Service) row(ctx context.Context, c Caller, id string) (*store.Sandbox, error) {
	row, err := s.pastRow(ctx, c, id)
	if err == nil && row.State == store.Deleted {
		return nil, store.NoSandbox(id)
	}
	return row, err
}

// pastRow also finds a deleted one.
func (s *Service) pastRow(ctx context.Context, c Caller, id string) (*store.Sandbox, error) {
	if !ident.Valid(id) {
		return nil, store.NoSandbox(id)
	}
	row, err := s.store.Sandbox(ctx, id)
	if err == nil && (row == nil || !store.Within(row.Tenant, c.Tenant)) {
		return nil, store.NoSandbox(id)
	}
	return row, err
}

// Get describes a sandbox.
func (s *Service) Get(ctx context.Context, c Caller, id string) (*client.Sandbox, error) {
	return viewOf(s.row(ctx, c, id))
}

// ListRequest selects sandboxes.
type ListRequest struct {
	States   []string
	Template string
	Metadata map[string]string
	Page
}

// List returns a page of the caller's sandboxes, newest first.
func (s *Service) List(ctx context.Context, c Caller, req ListRequest) (*client.SandboxList, error) {
	before, limit, err := req.parse()
	err = cmp.Or(err, checkText("template", req.Template, maxNameBytes), checkPairs("metadata", req.Metadata, maxMetadataBytes))
	filter := store.SandboxFilter{Scope: c.Tenant, Template: req.Template, Metadata: req.Metadata, Before: before, Limit: limit + 1}
	for _, state := range req.States {
		err = cmp.Or(err, checkChoice("state", state, "running", "lost"))
		filter.States = append(filter.States, store.State(state))
	}
	if err != nil {
		return nil, err
	}
	rows, err := s.store.Sandboxes(ctx, filter)
	rows, next := paginate(rows, limit, func(row store.Sandbox) int64 { return row.Seq })
	return &client.SandboxList{Sandboxes: convert(rows, view), Next: next}, err
}

// Update changes a sandbox's timeout or metadata.
func (s *Service) Update(ctx context.Context, c Caller, id string, req client.UpdateRequest) (*client.Sandbox, error) {
	update := store.SandboxUpdate{Metadata: req.Metadata}
	err := checkPairs("metadata", req.Metadata, maxMetadataBytes)
	if req.TimeoutSeconds != nil {
		timeout, timeoutErr := timeoutOf(*req.TimeoutSeconds)
		update.Timeout, err = &timeout, cmp.Or(err, timeoutErr)
	}
	if req.OnTimeout != nil && *req.OnTimeout != "" {
		update.OnTimeout, err = req.OnTimeout, cmp.Or(err, checkOnTimeout(*req.OnTimeout))
	}
	if err != nil {
		return nil, err
	}
	return viewOf(s.update(ctx, c, id, update))
}

func (s *Service) update(ctx context.Context, c Caller, id string, update store.SandboxUpdate) (*store.Sandbox, error) {
	if !ident.Valid(id) {
		return nil, store.NoSandbox(id)
	}
	row, err := s.store.UpdateSandbox(ctx, c.Actor, c.Tenant, id, update)
	if row == nil && err == nil {
		if row, err = s.row(ctx, c, id); err == nil {
			err = notRunning(row)
		}
	}
	return row, err
}

func notRunning(row *store.Sandbox) error {
	if row.State == store.Lost {
		return fault.New(fault.NotRunning, "sandbox %s is lost: %s", row.ID, row.Reason)
	}
	return fault.New(fault.NotRunning, "sandbox %s is %s", row.ID, row.State)
}

// Delete ends a sandbox in any state. Its host frees it afterwards.
func (s *Service) Delete(ctx context.Context, c Caller, id string) error {
	if !ident.Valid(id) {
		return store.NoSandbox(id)
	}
	row, err := s.store.EndSandbox(ctx, id, store.End{Who: c.Actor, Action: "sandbox.delete", State: store.Deleted, IfScope: c.Tenant})
	if err != nil {
		return err
	}
	if row == nil {
		return store.NoSandbox(id)
	}
	s.router.ended(id)
	return nil
}
