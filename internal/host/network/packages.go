package network

import (
	"context"
	"time"
)

const (
	// packageLife bounds how long a file is served after its registry has withdrawn it.
	packageLife  = 7 * 24 * time.Hour
	trimInterval = 5 * time.Second
	// tightLimit is what the caches keep on a disk that is short of room.
	tightLimit = 64 << 20
)

// TrimPackages keeps the cache within its bound, and removes the files of tenants that no longer have one.
func (s *Service) TrimPackages(context.Context) error {
	limit := int64(s.cfg.PackageCacheMiB) << 20
	if s.cfg.DiskIsTight() {
		limit = min(limit, tightLimit)
	}
	wanted := map[string]bool{}
	for _, id := range s.tenants.Load().caches {
		wanted[id] = true
	}
	used, err := s.packages.Trim(limit, func(id string) bool { return wanted[id] })
	s.packageBytes.Set(float64(used))
	return err
}
