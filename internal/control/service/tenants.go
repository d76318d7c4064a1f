package service

import (
	"cmp"
	"context"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/internal/hostrpc"
	"github.com/hearth-sandbox/hearth/internal/lib/fault"
	"github.com/hearth-sandbox/hearth/internal/model"
	"github.com/hearth-sandbox/hearth/store"
)

const (
	maxLimit            = 1 << 40
	maxCreatesPerSecond = 1e6
)

var tenantPath = lazyPattern(`^([a-z0-9][a-z0-9._-]{0,62}(/[a-z0-9][a-z0-9._-]{0,62}){0,7})?$`)

func noTenant(path string) error {
	return fault.New(apitype.CodeNotFound, "there is no tenant %.255q", path)
}

func viewTenant(t *store.Tenant) apitype.Tenant {
	v := apitype.Tenant{
		Path:          t.Path,
		TenantRequest: apitype.TenantRequest{Limits: apitype.Limits(t.Limits), Network: viewNetwork(t.Network)},
		Use:           apitype.Use(t.Use),
		CreatedAt:     t.CreatedAt.UTC(),
		Retention:     t.Retention,
		Version:       t.Version,
	}
	if *t.HidesCommands {
		v.HideCommands = t.HidesCommands
	}
	if *t.CachesPackages {
		v.PackageCache = t.CachesPackages
	}
	return v
}

func (s *Service) tenantRow(ctx context.Context, c Caller, path string) (*store.Tenant, error) {
	if !tenantPath().MatchString(path) || !model.Within(path, c.Tenant) {
		return nil, noTenant(path)
	}
	rows, err := s.store.Tenants(ctx, path, path, 1)
	if err != nil {
		return nil, err
	}
	if len(rows) == 0 {
		return nil, noTenant(path)
	}
	return &rows[0], nil
}

// Tenant describes a tenant in the caller's subtree.
func (s *Service) Tenant(ctx context.Context, c Caller, path string) (*apitype.Tenant, error) {
	if err := c.Require(Viewer); err != nil {
		return nil, err
	}
	t, err := s.tenantRow(ctx, c, path)
	if err != nil {
		return nil, err
	}
	return new(viewTenant(t)), nil
}

// Tenants lists a page of the caller's subtree. Its cursor is a path.
func (s *Service) Tenants(ctx context.Context, c Caller, page Page) (*apitype.TenantList, error) {
	if err := c.Require(Viewer); err != nil {
		return nil, err
	}
	limit, err := page.size()
	if err := cmp.Or(err, checkText("cursor", page.Cursor, maxPathBytes)); err != nil {
		return nil, err
	}
	rows, err := s.store.Tenants(ctx, c.Tenant, page.Cursor, limit+1)
	if err != nil {
		return nil, err
	}
	if len(rows) <= limit {
		return &apitype.TenantList{Tenants: convert(rows, viewTenant)}, nil
	}
	return &apitype.TenantList{Tenants: convert(rows[:limit], viewTenant), Next: rows[limit].Path}, nil
}

// mayChangeTenant keeps an admin from lifting its own tenant's limits.
func (c Caller) mayChangeTenant(path string) error {
	switch {
	case !tenantPath().MatchString(path):
		return invalid("%.255q is not a tenant's path: "+
			"up to 8 parts between slashes, of lower-case letters, digits, . _ and -", path)
	case !model.Within(path, c.Tenant):
		return noTenant(path)
	case path == c.Tenant && c.Role != Operator:
		return fault.New(apitype.CodeForbidden, "only an admin above tenant %q may change it", path)
	}
	return nil
}

func checkLimits(l apitype.Limits) error {
	return cmp.Or(
		checkRange("limits.creates_per_second", valueOr(l.CreatesPerSecond, 0), 0, maxCreatesPerSecond),
		checkRange("limits.lifetime_seconds", valueOr(l.LifetimeSeconds, 1), 1, maxTimeout),
		checkRange("limits.sandboxes", valueOr(l.Sandboxes, 0), 0, maxLimit),
		checkRange("limits.vcpus", valueOr(l.VCPUs, 0), 0, maxLimit),
		checkRange("limits.memory_mib", valueOr(l.MemoryMiB, 0), 0, maxLimit),
		checkRange("limits.storage_mib", valueOr(l.StorageMiB, 0), 0, maxLimit),
	)
}

// PutTenant creates a tenant or replaces its limits and its ceiling, which running sandboxes are held to at once.
func (s *Service) PutTenant(
	ctx context.Context, c Caller, path string, req apitype.TenantRequest,
) (*apitype.Tenant, error) {
	if err := c.Require(Admin); err != nil {
		return nil, err
	}
	if err := cmp.Or(c.mayChangeTenant(path), checkNetwork(req.Network), checkLimits(req.Limits)); err != nil {
		return nil, err
	}
	if req.Network != nil && len(req.Network.Credentials) > 0 {
		return nil, invalid("a tenant's policy is only a ceiling, and takes no credentials; " +
			"bind a secret to hosts, and name it in sandboxes' policies")
	}
	row := store.Tenant{Path: path, Limits: store.Limits(req.Limits), Network: encodeNetwork(req.Network)}
	row.HidesCommands = req.HideCommands
	row.CachesPackages = req.PackageCache
	row.IfVersion = req.IfVersion
	if err := s.store.PutTenant(ctx, c.actor(), row); err != nil {
		return nil, err
	}
	s.tellHosts(ctx, hostrpc.Host.Reload)
	return s.Tenant(ctx, c, path)
}

// SetRetention is for the caller's own tenant. A shorter one above it still holds.
func (s *Service) SetRetention(ctx context.Context, c Caller, req apitype.Retention) (*apitype.Tenant, error) {
	if err := c.Require(Admin); err != nil {
		return nil, err
	}
	err := cmp.Or(
		checkRange("snapshot_seconds", valueOr(req.SnapshotSeconds, 0), 0, maxRetention),
		checkRange("suspended_seconds", valueOr(req.SuspendedSeconds, 0), 0, maxRetention),
	)
	if err != nil {
		return nil, err
	}
	if err := s.store.SetRetention(ctx, c.actor(), c.Tenant, req); err != nil {
		return nil, err
	}
	return s.Tenant(ctx, c, c.Tenant)
}

// DeleteTenant removes an empty tenant, with its keys.
func (s *Service) DeleteTenant(ctx context.Context, c Caller, path string) error {
	if err := c.Require(Admin); err != nil {
		return err
	}
	if _, err := s.tenantRow(ctx, c, path); err != nil {
		return err
	}
	if err := c.mayChangeTenant(path); err != nil {
		return err
	}
	if path == "" {
		return invalid("the root tenant cannot be deleted")
	}
	if err := s.store.DeleteTenant(ctx, c.actor(), path); err != nil {
		return err
	}
	s.tenants.Clear()
	return s.reloadKeys(ctx)
}
