package store

import (
	"cmp"
	"context"
	"math"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/hearth-sandbox/hearth/internal/model"
)

const startPointColumns = `b.id, b.seq, b.tenant, b.kind, b.status, b.error, b.names, b.sandbox, b.host, b.shared,
	b.runtime, b.architecture, b.cpu, '', b.cpu_features, b.kernel, b.vcpus, b.memory_mib, b.disk_mib, b.stored_bytes,
	b.artifacts, b.setup, b.created_at, b.released_at IS NOT NULL`

var scanStartPoint = pgx.RowToStructByPos[model.StartPoint]

func insertStartPoint(ctx context.Context, tx querier, b *model.StartPoint) error {
	inserted, err := exists(ctx, tx, `
		INSERT INTO builds (id, tenant, kind, status, names, sandbox, host, shared, runtime,
			architecture, cpu, cpu_features, kernel, vcpus, memory_mib, disk_mib, stored_bytes, artifacts, setup)
		VALUES (@id, @tenant, @kind, @status, coalesce(@names::text[], '{}'), @sandbox, @host, @shared, @runtime,
			@architecture, @cpu, coalesce(@cpu_features::text[], '{}'), @kernel, @vcpus, @memory_mib, @disk_mib,
			@stored_bytes, coalesce(@artifacts::text[], '{}'), @setup)
		ON CONFLICT DO NOTHING RETURNING 1`,
		args{
			"id": b.ID, "tenant": b.Tenant, "kind": b.Kind, "status": b.Status, "names": b.Names,
			"sandbox": b.Sandbox, "host": b.Host, "shared": b.Shared, "runtime": b.Runtime,
			"architecture": b.Architecture, "cpu": b.CPU, "cpu_features": b.CPUFeatures, "kernel": b.Kernel,
			"vcpus": b.VCPUs, "memory_mib": b.MemoryMiB, "disk_mib": b.DiskMiB,
			"stored_bytes": b.StoredBytes, "artifacts": b.Artifacts, "setup": b.Setup,
		})
	if !inserted {
		return err
	}
	return chargeShared(ctx, tx, b)
}

// deleteStartPoint stops charging for a start point. Its row and its files stay while a sandbox is made from it.
func deleteStartPoint(ctx context.Context, tx querier, id string) error {
	return exec(ctx, tx, `UPDATE builds SET released_at = now() WHERE id = @id AND released_at IS NULL`, args{"id": id})
}

var addBuildActions = map[string]string{
	model.KindTemplate: "template.build",
	model.KindSnapshot: "snapshot.create",
	model.KindFork:     "sandbox.fork",
}

// AddStartPoint records a snapshot or a fork, which get their names at once, or a template that is still to be built.
func (s *Store) AddStartPoint(ctx context.Context, who model.Actor, b *model.StartPoint) error {
	return s.transact(ctx, func(tx querier) error { return addStartPoint(ctx, tx, who, b) })
}

func addStartPoint(ctx context.Context, tx querier, who model.Actor, b *model.StartPoint) error {
	if err := requireTenant(ctx, tx, b.Tenant); err != nil {
		return err
	}
	if err := checkNames(ctx, tx, b); err != nil {
		return err
	}
	if err := insertStartPoint(ctx, tx, b); err != nil {
		return err
	}
	entry := model.Entry{
		Actor: who, Tenant: b.Tenant, Action: addBuildActions[b.Kind], Target: cmp.Or(b.Sandbox, b.ID), Detail: b.ID,
	}
	if err := logAction(ctx, tx, entry); err != nil {
		return err
	}
	if err := requireStorage(ctx, tx, b.Tenant); err != nil {
		return err
	}
	if b.Kind == model.KindFork {
		return releaseForkIn(ctx, tx, b.ID, forkLease)
	}
	if b.Status != model.Built || len(b.Names) == 0 {
		return nil
	}
	if err := moveTags(ctx, tx, b.Tenant, b.Names, b.ID); err != nil {
		return err
	}
	return exec(ctx, tx, `SELECT `+catalogChanged)
}

// StartPoint returns a row in any status, or nil.
func (s *Store) StartPoint(ctx context.Context, id string) (*model.StartPoint, error) {
	return first(ctx, s.db, scanStartPoint, `SELECT `+startPointColumns+` FROM builds b WHERE id = @id`, args{"id": id})
}

// Snapshots lists a page of those in scope, newest first, with the names that they have now.
func (s *Store) Snapshots(
	ctx context.Context, scope, sandbox, name string, before int64, limit int,
) ([]model.StartPoint, error) {
	const presentNames = "ARRAY(SELECT name FROM tags WHERE build = b.id ORDER BY 1)"
	columns := strings.Replace(startPointColumns, "b.names", presentNames, 1)
	return query(ctx, s.db, scanStartPoint, `
		SELECT `+columns+` FROM builds b
		WHERE kind = 'snapshot' AND released_at IS NULL AND seq < @before AND within(tenant, @scope)
			AND @sandbox IN ('', sandbox)
			AND (@name IN ('', id) OR EXISTS (
				SELECT FROM tags t WHERE t.build = b.id AND @name IN (t.name, split_part(t.name, ':', 1))))
		ORDER BY seq DESC LIMIT @limit`,
		args{"before": cmp.Or(before, math.MaxInt64), "scope": scope, "sandbox": sandbox, "name": name, "limit": limit})
}

// forkLease is how long a fork's snapshot waits for its first child. The tenant cannot see
// it, so it is released from the start: it is never charged, and goes even if its maker dies.
const forkLease = time.Minute

func releaseForkIn(ctx context.Context, db querier, id string, wait time.Duration) error {
	return exec(ctx, db, `
		UPDATE builds SET released_at = least(released_at, now() + @wait::interval) WHERE id = @id AND kind = 'fork'`,
		args{"id": id, "wait": wait})
}

// ReleaseFork lets a fork's snapshot go once its children have.
func (s *Store) ReleaseFork(ctx context.Context, id string) error {
	return releaseForkIn(ctx, s.db, id, 0)
}

// DeleteSnapshot removes a snapshot and its names. Sandboxes that were made from it are not touched.
func (s *Store) DeleteSnapshot(ctx context.Context, who model.Actor, b *model.StartPoint) error {
	entry := model.Entry{Actor: who, Tenant: b.Tenant, Action: "snapshot.delete", Target: b.ID}
	return s.changeCatalog(ctx, entry, func(tx querier) error {
		if _, err := removeTags(ctx, tx, `build = @build`, args{"build": b.ID}); err != nil {
			return err
		}
		return deleteStartPoint(ctx, tx, b.ID)
	})
}
