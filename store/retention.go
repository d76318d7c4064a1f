package store

import (
	"context"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/internal/lifecycle"
	"github.com/hearth-sandbox/hearth/internal/model"
)

// A retention is applied when something is stored, so a new one takes nothing that is there already.
const (
	// keptUntil is for the sandbox s, which is being suspended. It is null if nothing limits it.
	keptUntil = `now() + interval '1 s' * least((s.options->'keep_suspended_seconds')::integer,
		(SELECT min(keep_suspended_seconds) FROM tenants WHERE path = ANY (lineage(s.tenant))))`
	// snapshotExpiry is for a snapshot that asks for @expires_at, which may be null.
	snapshotExpiry = `least(@expires_at::timestamptz, now() + interval '1 s' *
		(SELECT min(keep_snapshots_seconds) FROM tenants WHERE path = ANY (lineage(@tenant))))`
)

// SetRetention changes the periods that are present. Zero removes one.
func (s *Store) SetRetention(ctx context.Context, who model.Actor, tenant string, r apitype.Retention) error {
	entry := model.Entry{Actor: who, Tenant: tenant, Action: "retention.set", Target: tenant}
	return s.changeCatalog(ctx, entry, func(tx querier) error {
		return exec(ctx, tx, `
			UPDATE tenants SET keep_snapshots_seconds = nullif(coalesce(@snapshots, keep_snapshots_seconds), 0),
				keep_suspended_seconds = nullif(coalesce(@suspended, keep_suspended_seconds), 0)
			WHERE path = @tenant`,
			args{"tenant": tenant, "snapshots": r.SnapshotSeconds, "suspended": r.SuspendedSeconds})
	})
}

// CheckSnapshotRetention refuses a period that is longer than a tenant, or one above it, keeps snapshots.
func (s *Store) CheckSnapshotRetention(ctx context.Context, tenant string, seconds int) error {
	return requireWithinLimits(ctx, s.db, `
		SELECT format('tenant "%s" keeps snapshots for %s seconds, and this asks for %s',
			path, keep_snapshots_seconds, @seconds::integer)
		FROM tenants WHERE path = ANY (lineage(@tenant)) AND keep_snapshots_seconds < @seconds
		ORDER BY keep_snapshots_seconds`, args{"tenant": tenant, "seconds": seconds})
}

// expireSuspended deletes the sandboxes that have been suspended for as long as they were to be kept.
func (s *Store) expireSuspended(ctx context.Context) error {
	expire := func(sb model.Sandbox) lifecycle.Change { return lifecycle.ExpireSuspended(sb.ID, sb.Generation) }
	return applyToEach(ctx, s.db, expire, `
		deleted_at IS NULL AND state = 'suspended' AND NOT options ? 'displaced'
		AND (options->>'kept_until')::timestamptz < now() LIMIT 1000`, nil)
}

func (s *Store) expireSnapshots(ctx context.Context) error {
	_, err := s.deleteSnapshots(ctx, model.System, "snapshot.expire", `expires_at < now()`, args{})
	return err
}
