package service

import (
	"context"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/internal/lib/fault"
	"github.com/hearth-sandbox/hearth/internal/lib/ident"
	"github.com/hearth-sandbox/hearth/internal/model"
)

func viewHost(h *model.Host) apitype.Host {
	return apitype.Host{
		ID: h.ID, Runtime: h.Runtime, Address: h.Address, Alive: h.Alive, Draining: h.Draining,
		MemoryMiB: h.MemoryMiB, FreeMiB: h.FreeMiB, Sandboxes: h.Sandboxes, Warm: h.Warm, ClosedReason: h.ClosedReason,
		Joined: h.PublicKey != nil, Revoked: h.Revoked,
	}
}

// Hosts lists the hosts.
func (s *Service) Hosts(ctx context.Context, c Caller) (*apitype.HostList, error) {
	if err := c.Require(Operator); err != nil {
		return nil, err
	}
	rows, err := s.store.Hosts(ctx, "")
	if err != nil {
		return nil, err
	}
	hosts := convert(rows, viewHost)
	for i, host := range hosts {
		if s.router.isLocal(host.ID) { // asking each of a fleet would take too long
			hosts[i].NoDrain = fault.Is(s.checkDrainable(ctx, host.ID), apitype.CodeConflict)
		}
	}
	return &apitype.HostList{Hosts: hosts}, nil
}

func noHost(id string) error { return fault.New(apitype.CodeNotFound, "there is no host %.64q", id) }

// Undrain opens a drained host again.
func (s *Service) Undrain(ctx context.Context, c Caller, id string) (*apitype.Drained, error) {
	if err := c.Require(Operator); err != nil {
		return nil, err
	}
	if !ident.Valid(id) {
		return nil, noHost(id)
	}
	if err := s.store.SetDraining(ctx, c.actor(), id, false, noHost(id)); err != nil {
		return nil, err
	}
	return &apitype.Drained{Failed: map[string]string{}}, nil
}

// CloseHost is the first half of Drain. Hosts that are to go together are all closed before any is drained,
// so that no sandbox moves to one of them.
func (s *Service) CloseHost(ctx context.Context, c Caller, id string) error {
	if err := c.Require(Operator); err != nil {
		return err
	}
	if !ident.Valid(id) {
		return noHost(id)
	}
	if err := s.checkDrainable(ctx, id); err != nil {
		return err
	}
	return s.store.SetDraining(ctx, c.actor(), id, true, noHost(id))
}

func (s *Service) checkDrainable(ctx context.Context, id string) error {
	host, err := s.hostByID(ctx, id)
	if err != nil {
		return err
	}
	shares, err := host.SharesSnapshots(ctx)
	if err != nil {
		return err
	}
	if !shares {
		return fault.New(apitype.CodeConflict, "host %s has no --object-store, so its sandboxes cannot move", id)
	}
	return nil
}

// Floor times one durable commit with a NOTIFY there and back.
func (s *Service) Floor(ctx context.Context, c Caller) (*apitype.Floor, error) {
	if err := c.Require(Operator); err != nil {
		return nil, err
	}
	took, err := s.store.Floor(ctx)
	if err != nil {
		return nil, err
	}
	return &apitype.Floor{Nanoseconds: took.Nanoseconds()}, nil
}
