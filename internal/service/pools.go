package service

import (
	"cmp"
	"context"

	"github.com/hearth-sandbox/hearth/client"
	"github.com/hearth-sandbox/hearth/store"
)

func viewPool(p *store.Pool) client.Pool {
	return client.Pool{Template: p.Template, Size: client.Size(p.Shape), Min: p.Min, Max: p.Max, Ready: p.Ready}
}

// Pools lists the pools.
func (s *Service) Pools(ctx context.Context) (*client.PoolList, error) {
	rows, err := s.store.Pools(ctx)
	return &client.PoolList{Pools: convert(rows, viewPool)}, err
}

// Pool describes one pool. One that was never set is empty.
func (s *Service) Pool(ctx context.Context, template string, size client.Size) (*client.Pool, error) {
	spec, err := s.spec(template, size)
	if err != nil {
		return nil, err
	}
	rows, err := s.store.Pools(ctx)
	found := store.Pool{Template: template, Spec: spec}
	for _, p := range rows {
		if p.Template == template && p.Shape == spec.Shape {
			found = p
		}
	}
	return new(viewPool(&found)), err
}

// SetPool sets how many sandboxes each host keeps warm.
func (s *Service) SetPool(ctx context.Context, c Caller, template string, req client.PoolRequest) (*client.Pool, error) {
	spec, err := s.spec(template, req.Size)
	most := *cmp.Or(req.Max, &req.Min)
	if err = cmp.Or(err, checkRange("min", req.Min, 0, maxPoolSize), checkRange("max", most, req.Min, maxPoolSize)); err != nil {
		return nil, err
	}
	if err := s.store.PutPool(ctx, c.Actor, store.Pool{Template: template, Spec: spec, Min: req.Min, Max: most}); err != nil {
		return nil, err
	}
	return s.Pool(ctx, template, req.Size)
}

// Hosts lists the hosts.
func (s *Service) Hosts(ctx context.Context) (*client.HostList, error) {
	rows, err := s.store.Hosts(ctx, "")
	return &client.HostList{Hosts: convert(rows, func(h *store.Host) client.Host {
		return client.Host{ID: h.ID, Runtime: h.Runtime, Alive: h.Alive, MemoryMiB: h.MemoryMiB, FreeMiB: h.FreeMiB, Sandboxes: h.Sandboxes, Warm: h.Warm}
	})}, err
}

// Floor times one durable commit with a NOTIFY there and back.
func (s *Service) Floor(ctx context.Context) (*client.Floor, error) {
	took, err := s.store.Floor(ctx)
	return &client.Floor{Nanoseconds: took.Nanoseconds()}, err
}
