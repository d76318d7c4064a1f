package store

import (
	"cmp"
	"context"
	"math"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/internal/lib/fault"
	"github.com/hearth-sandbox/hearth/internal/model"
)

// TemplateBuilds lists a page of the builds and pulls in scope, newest first. status may be empty.
func (s *Store) TemplateBuilds(
	ctx context.Context, scope model.Scope, status string, before int64, limit int,
) ([]model.StartPoint, error) {
	return query(ctx, s.db, scanStartPoint, `
		SELECT `+startPointColumns+` FROM builds b
		WHERE kind = 'template' AND released_at IS NULL AND seq < @before AND within(tenant, @scope)
			AND @status IN ('', status) AND `+ownedOrCommon+`
		ORDER BY seq DESC LIMIT @limit`,
		args{
			"before": cmp.Or(before, math.MaxInt64), "scope": scope.Tenant, "owner": scope.Owner, "status": status,
			"limit": limit,
		})
}

// StartBuild reports false unless the build was waiting.
func (s *Store) StartBuild(ctx context.Context, id string) (bool, error) {
	return exists(ctx, s.db, `UPDATE builds SET status = 'building' WHERE id = @id AND status = 'waiting' RETURNING 1`,
		args{"id": id})
}

// StageBuild records what a build has made, after which hosts can warm it. Its status changes with its tags.
func (s *Store) StageBuild(ctx context.Context, b *model.StartPoint) error {
	return s.transact(ctx, func(tx querier) error {
		err := requireRow(ctx, tx, fault.New(apitype.CodeConflict, "the build was given up"), `
			UPDATE builds SET shared = @shared, artifacts = @artifacts, setup = @setup, architecture = @architecture,
				stored_bytes = @bytes + (SELECT coalesce(sum(bytes), 0) FROM charges WHERE build = @id)
			WHERE id = @id AND status = 'building' RETURNING 1`,
			args{
				"id": b.ID, "shared": b.Shared, "bytes": b.StoredBytes, "artifacts": b.Artifacts, "setup": b.Setup,
				"architecture": b.Architecture,
			})
		if err != nil {
			return err
		}
		if err := chargeShared(ctx, tx, b); err != nil {
			return err
		}
		return requireStorage(ctx, tx, b.Tenant)
	})
}

func failBuilds(ctx context.Context, tx querier, buildOrHost, why string) error {
	return exec(ctx, tx, `
		WITH failed AS (
			UPDATE builds SET status = 'failed', error = @why, stored_bytes = 0, artifacts = '{}'
			WHERE status = 'building' AND @build_or_host IN (id, host) RETURNING id, tenant),
		unstaged AS (UPDATE tags SET next = NULL WHERE next = @build_or_host OR next IN (SELECT id FROM failed))
		SELECT log_action(@who, tenant, 'template.fail', id, 'ok', ''), `+catalogChanged+` FROM failed`,
		args{"build_or_host": buildOrHost, "why": model.Printable(why), "who": model.System})
}

// FailBuilds ends one build in progress, or all of a host's.
func (s *Store) FailBuilds(ctx context.Context, buildOrHost, why string) error {
	return s.transact(ctx, func(tx querier) error {
		if err := failLookupsOfPulls(ctx, tx, buildOrHost, why); err != nil {
			return err
		}
		return failBuilds(ctx, tx, buildOrHost, why)
	})
}

// CancelBuild fails a build that is waiting or in progress. It does nothing to any other.
func (s *Store) CancelBuild(ctx context.Context, who model.Actor, b *model.StartPoint) error {
	return s.transact(ctx, func(tx querier) error {
		unfinished, err := exists(ctx, tx, `
			UPDATE builds SET status = 'building' WHERE id = @id AND status IN ('waiting', 'building') RETURNING 1`,
			args{"id": b.ID})
		if !unfinished {
			return err
		}
		entry := model.Entry{Actor: who, Tenant: b.Tenant, Action: "template.cancel", Target: b.ID}
		if err := logAction(ctx, tx, entry); err != nil {
			return err
		}
		return failBuilds(ctx, tx, b.ID, "it was cancelled")
	})
}
