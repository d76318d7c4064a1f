package store

import (
	"context"
	"encoding/json"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/internal/lib/fault"
	"github.com/hearth-sandbox/hearth/internal/model"
)

const maxTenants = 100_000

// Limits are a tenant's caps. Nil is none.
type Limits struct {
	Sandboxes, VCPUs, MemoryMiB, StorageMiB *int64
	CreatesPerSecond                        *float64
	LifetimeSeconds                         *int64
}

// Use is what a tenant and all below it hold now.
type Use struct{ Sandboxes, VCPUs, MemoryMiB, StorageMiB int64 }

// Tenant is a row of tenants.
type Tenant struct {
	Path      string
	Limits    Limits
	Use       Use
	Network   json.RawMessage
	CreatedAt time.Time
	// HidesCommands keeps command lines out of histories. PutTenant leaves it as it is if it is nil.
	HidesCommands *bool
	// CachesPackages is left as it is in the same way.
	CachesPackages *bool
	// PutTenant writes neither of these.
	Retention apitype.Retention
	Version   int
	// IfVersion, if set, is the Version that PutTenant must find.
	IfVersion *int
}

// Tenants lists a page of those in scope, from the one at or after from, in order of path.
func (s *Store) Tenants(ctx context.Context, scope, from string, limit int) ([]Tenant, error) {
	scan := func(row pgx.CollectableRow) (t Tenant, err error) {
		l, u := &t.Limits, &t.Use
		err = row.Scan(
			&t.Path, &l.Sandboxes, &l.VCPUs, &l.MemoryMiB, &l.StorageMiB, &l.CreatesPerSecond, &l.LifetimeSeconds,
			&u.Sandboxes, &u.VCPUs, &u.MemoryMiB, &u.StorageMiB, (*[]byte)(&t.Network), &t.CreatedAt,
			&t.HidesCommands, &t.CachesPackages, &t.Retention.SnapshotSeconds, &t.Retention.SuspendedSeconds,
			&t.Version)
		return t, err
	}
	return query(ctx, s.db, scan, `
		SELECT path, max_sandboxes, max_vcpus, max_memory_mib, max_storage_mib,
			max_creates_per_second, max_lifetime_seconds,
			used_sandboxes, used_vcpus, used_memory_mib, (used_bytes + 1048575) / 1048576, network, created_at,
			EXISTS (SELECT FROM hidden_commands WHERE tenant = path),
			EXISTS (SELECT FROM package_caches WHERE tenant = path),
			keep_snapshots_seconds, keep_suspended_seconds, version
		FROM tenants WHERE within(path, @scope) AND path >= @from ORDER BY path LIMIT @limit`,
		args{"scope": scope, "from": from, "limit": limit})
}

// PutTenant replaces a tenant's limits and policy. It creates the tenant, and its ancestors, if need be.
func (s *Store) PutTenant(ctx context.Context, who model.Actor, t Tenant) error {
	entry := model.Entry{Actor: who, Tenant: t.Path, Action: "tenant.put", Target: t.Path}
	return s.changeCatalog(ctx, entry, func(tx querier) error {
		err := exec(ctx, tx, `INSERT INTO tenants (path) SELECT unnest(lineage(@path)) ON CONFLICT DO NOTHING`,
			args{"path": t.Path})
		if err != nil {
			return err
		}
		err = requireRow(ctx, tx, fault.New(apitype.CodeLimitExceeded, "a cluster may have %d tenants", maxTenants),
			`SELECT FROM tenants HAVING count(*) <= @most`, args{"most": maxTenants})
		if err != nil {
			return err
		}
		err = requireRow(ctx, tx, staleWrite("tenant", t.Path, t.IfVersion),
			`SELECT FROM tenants WHERE path = @path AND version = coalesce(@version::bigint, version)`,
			args{"path": t.Path, "version": t.IfVersion})
		if err != nil {
			return err
		}
		l := t.Limits
		return exec(ctx, tx, `
			WITH hidden AS (INSERT INTO hidden_commands SELECT @path WHERE @hides ON CONFLICT DO NOTHING),
			shown AS (DELETE FROM hidden_commands WHERE tenant = @path AND NOT @hides),
			cached AS (INSERT INTO package_caches (tenant) SELECT @path WHERE @caches ON CONFLICT DO NOTHING),
			uncached AS (DELETE FROM package_caches WHERE tenant = @path AND NOT @caches)
			UPDATE tenants SET max_sandboxes = @sandboxes, max_vcpus = @vcpus, max_memory_mib = @memory_mib,
				max_storage_mib = @storage_mib, max_lifetime_seconds = @lifetime, max_creates_per_second = @rate,
				credit = CASE WHEN max_creates_per_second IS DISTINCT FROM @rate
					THEN greatest(@rate, 1) ELSE credit END,
				network = @network, version = version + 1
			WHERE path = @path`,
			args{
				"path": t.Path, "sandboxes": l.Sandboxes, "vcpus": l.VCPUs, "memory_mib": l.MemoryMiB,
				"storage_mib": l.StorageMiB, "rate": l.CreatesPerSecond, "lifetime": l.LifetimeSeconds,
				"network": []byte(t.Network), "hides": t.HidesCommands, "caches": t.CachesPackages,
			})
	})
}

// staleWrite refuses a write whose if_version is not the stored one.
func staleWrite(kind, name string, wanted *int) error {
	if wanted != nil && *wanted == 0 {
		return fault.New(apitype.CodeExists, "there is already a %s %q", kind, name)
	}
	return fault.New(apitype.CodeConflict, "the %s %q has been changed since it was read; read it again", kind, name)
}

// DeleteTenant removes an empty tenant, with its keys and secrets.
func (s *Store) DeleteTenant(ctx context.Context, who model.Actor, path string) error {
	entry := model.Entry{Actor: who, Tenant: path, Action: "tenant.delete", Target: path}
	tenant := args{"path": path}
	return s.changeCatalog(ctx, entry, func(tx querier) error {
		// Pulled images are only a cache, so they go with it.
		if _, err := removeTags(ctx, tx, `tenant = @path AND `+isImageTag, tenant); err != nil {
			return err
		}
		held, err := column[string](ctx, tx, `
			SELECT 'tenants below it' FROM tenants WHERE starts_with(path, @path || '/')
			UNION SELECT 'sandboxes' FROM sandboxes WHERE tenant = @path AND deleted_at IS NULL AND state <> 'lost'
			UNION SELECT 'templates or snapshots' FROM builds
				WHERE tenant = @path AND released_at IS NULL AND status IN ('building', 'ready')
			UNION SELECT 'volumes' FROM volumes WHERE tenant = @path AND released_at IS NULL`, tenant)
		if err != nil {
			return err
		}
		if len(held) > 0 {
			return fault.New(apitype.CodeConflict, "tenant %q still has %s", path, strings.Join(held, " and "))
		}
		if err := disinherit(ctx, tx, path); err != nil {
			return err
		}
		return exec(ctx, tx, `DELETE FROM tenants WHERE path = @path`, tenant)
	})
}

// disinherit leaves nothing of an empty tenant for a later one of the same path to find.
func disinherit(ctx context.Context, tx querier, path string) error {
	tenant := args{"path": path}
	if err := applyToEach(ctx, tx, forget, `tenant = @path AND deleted_at IS NULL`, tenant); err != nil {
		return err
	}
	err := exec(ctx, tx, `
		UPDATE sandboxes SET idempotency_key = NULL WHERE tenant = @path AND idempotency_key IS NOT NULL`, tenant)
	if err != nil {
		return err
	}
	// An ancestor's sandbox may still run from a deleted build, so the rows pass to the parent until they are swept.
	return exec(ctx, tx, `
		UPDATE builds SET tenant = regexp_replace(tenant, '/?[^/]*$', ''), released_at = coalesce(released_at, now()),
			status = CASE status WHEN 'waiting' THEN 'failed' ELSE status END
		WHERE tenant = @path`, tenant)
}

// requireTenant refuses a request that was authenticated before its tenant was deleted.
func requireTenant(ctx context.Context, tx querier, path string) error {
	return requireRow(ctx, tx, fault.New(apitype.CodeNotFound, "there is no tenant %q", path),
		`SELECT FROM tenants WHERE path = @path`, args{"path": path})
}

// requireWithinLimits runs a query that describes each limit which is passed, and refuses with the first.
func requireWithinLimits(ctx context.Context, db querier, sql string, a args) error {
	passed, err := column[string](ctx, db, sql, a)
	if len(passed) > 0 {
		return fault.New(apitype.CodeLimitExceeded, "%s", passed[0])
	}
	return err
}

// requireStorage fails a transaction that has left a tenant over its limit.
func requireStorage(ctx context.Context, tx querier, tenant string) error {
	return requireWithinLimits(ctx, tx, `
		SELECT format('tenant "%s" limits storage_mib to %s and would use %s',
			path, max_storage_mib, ceil(used_bytes / 1048576.0))
		FROM tenants WHERE path = ANY (lineage(@tenant)) AND used_bytes > max_storage_mib * 1048576
		ORDER BY path`, args{"tenant": tenant})
}
