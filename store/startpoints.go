package store

import (
	"cmp"
	"context"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/hearth-sandbox/hearth/internal/model"
)

const startPointColumns = `b.id, b.seq, b.tenant, b.kind, b.status, b.error, b.names, b.sandbox, b.host, b.shared,
	b.runtime, b.architecture, b.cpu, '', b.cpu_features, b.kernel, b.vcpus, b.memory_mib, b.disk_mib, b.stored_bytes,
	b.artifacts, b.setup, b.created_at, b.released_at IS NOT NULL, b.owner, b.metadata, b.expires_at`

var scanStartPoint = pgx.RowToStructByPos[model.StartPoint]

func insertStartPoint(ctx context.Context, tx querier, b *model.StartPoint) error {
	inserted, err := exists(ctx, tx, `
		INSERT INTO builds (id, tenant, kind, status, names, sandbox, host, shared, runtime,
			architecture, cpu, cpu_features, kernel, vcpus, memory_mib, disk_mib, stored_bytes, artifacts, setup,
			owner, metadata, expires_at)
		VALUES (@id, @tenant, @kind, @status, coalesce(@names::text[], '{}'), @sandbox, @host, @shared, @runtime,
			@architecture, @cpu, coalesce(@cpu_features::text[], '{}'), @kernel, @vcpus, @memory_mib, @disk_mib,
			@stored_bytes, coalesce(@artifacts::text[], '{}'), @setup,
			@owner, coalesce(@metadata::jsonb, '{}'), CASE WHEN @kind = 'snapshot' THEN `+snapshotExpiry+` END)
		ON CONFLICT DO NOTHING RETURNING 1`,
		args{
			"id": b.ID, "tenant": b.Tenant, "kind": b.Kind, "status": b.Status, "names": b.Names,
			"sandbox": b.Sandbox, "host": b.Host, "shared": b.Shared, "runtime": b.Runtime,
			"architecture": b.Architecture, "cpu": b.CPU, "cpu_features": b.CPUFeatures, "kernel": b.Kernel,
			"vcpus": b.VCPUs, "memory_mib": b.MemoryMiB, "disk_mib": b.DiskMiB,
			"stored_bytes": b.StoredBytes, "artifacts": b.Artifacts, "setup": b.Setup,
			"owner": b.Owner, "metadata": b.Metadata, "expires_at": b.ExpiresAt,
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
	model.KindBackup:   "sandbox.backup",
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
	if b.Kind == model.KindBackup { // no tenant's limit keeps the operator from a backup
		return releaseIn(ctx, tx, b.ID, backupLease)
	}
	if err := requireStorage(ctx, tx, b.Tenant); err != nil {
		return err
	}
	if b.Kind == model.KindFork {
		return releaseIn(ctx, tx, b.ID, forkLease)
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

// forkLease is how long a fork's snapshot waits for its first child. The tenant cannot see
// it, so it is released from the start: it is never charged, and goes even if its maker dies.
const forkLease = time.Minute

// backupLease is the same for the snapshots that a backup takes of running sandboxes.
const backupLease = 12 * time.Hour

func releaseIn(ctx context.Context, db querier, id string, wait time.Duration) error {
	return exec(ctx, db, `
		UPDATE builds SET released_at = least(released_at, now() + @wait::interval)
		WHERE id = @id AND kind IN ('fork', 'backup')`,
		args{"id": id, "wait": wait})
}

// ReleaseFork lets a fork's snapshot go once its children have.
func (s *Store) ReleaseFork(ctx context.Context, id string) error {
	return releaseIn(ctx, s.db, id, 0)
}
