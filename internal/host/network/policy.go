package network

import (
	"context"
	"encoding/json"
	"maps"
	"slices"

	"github.com/hearth-sandbox/hearth/egress"
	"github.com/hearth-sandbox/hearth/internal/model"
)

// tenantSettings is what tenants add to their sandboxes' policies.
type tenantSettings struct {
	ceilings []model.Ceiling
	// caches has the id of each package cache, by tenant.
	caches map[string]string
}

// OnCeilingsChange sets the function that connects open links again, since each keeps the policy that it compiled.
func (s *Service) OnCeilingsChange(reconnect func()) {
	s.reading.Lock()
	defer s.reading.Unlock()
	s.ceilingsChanged = reconnect
}

// ReadCeilings returns once the tenants' present policies and package caches hold.
func (s *Service) ReadCeilings(ctx context.Context) error {
	s.reading.Lock()
	defer s.reading.Unlock()
	ceilings, err := s.cfg.Control.Ceilings(ctx)
	if err != nil {
		return err
	}
	caches, err := s.cfg.Control.PackageCaches(ctx)
	if err != nil {
		return err
	}
	now := &tenantSettings{ceilings: ceilings, caches: map[string]string{}}
	for _, cache := range caches {
		now.caches[cache.Tenant] = cache.ID
	}
	before := s.tenants.Swap(now)
	if before != nil && (!slices.Equal(before.ceilings, now.ceilings) || !maps.Equal(before.caches, now.caches)) {
		s.ceilingsChanged()
	}
	return nil
}

// Policy puts a sandbox's own policy, which may be nil, under its tenants' ceilings.
func (s *Service) Policy(tenant string, own json.RawMessage) (*egress.Policy, error) {
	settings := s.tenants.Load()
	policy, err := egress.CompileUnder(settings.ceilings, tenant, own)
	if err != nil {
		return nil, err
	}
	if id, ok := settings.caches[tenant]; ok && s.cfg.PackageCacheMiB > 0 {
		return policy.WithPackages(s.packages.Partition(id)), nil
	}
	return policy, nil
}
