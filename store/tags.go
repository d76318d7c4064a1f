package store

import (
	"context"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/internal/lib/fault"
	"github.com/hearth-sandbox/hearth/internal/model"
)

// Tag is a name:tag, and the build that it points at.
type Tag struct {
	// NamedBy is the tenant whose name it is.
	NamedBy, Name string
	UpdatedAt     time.Time
	model.StartPoint
}

// Tags lists what a tenant can start from: its own names and its ancestors' templates, where the nearest wins.
// name selects one name:tag, or all the tags of one name.
func (s *Store) Tags(ctx context.Context, tenant, name string) ([]Tag, error) {
	return query(ctx, s.db, pgx.RowToStructByPos[Tag], `
		SELECT DISTINCT ON (t.name) t.tenant, t.name, t.updated_at, `+startPointColumns+`
		FROM tags t JOIN builds b ON b.id = t.build
		WHERE t.tenant = ANY (lineage(@tenant)) AND (t.tenant = @tenant OR b.kind = 'template')
			AND NOT `+isImageTag+` AND @name IN ('', t.name, split_part(t.name, ':', 1))
		ORDER BY t.name, t.tenant DESC`, args{"tenant": tenant, "name": name})
}

// releaseUntagged lets go of those of the template builds that have lost their last tag.
func releaseUntagged(ctx context.Context, tx querier, builds []string) error {
	return exec(ctx, tx, `
		UPDATE builds b SET released_at = now()
		WHERE id = ANY (@builds) AND kind = 'template' AND NOT EXISTS (SELECT FROM tags WHERE build = b.id)`,
		args{"builds": builds})
}

func moveTags(ctx context.Context, tx querier, tenant string, names []string, build string) error {
	before, err := column[string](ctx, tx, `SELECT build FROM tags WHERE tenant = @tenant AND name = ANY (@names)`,
		args{"tenant": tenant, "names": names})
	if err != nil {
		return err
	}
	err = exec(ctx, tx, `
		INSERT INTO tags (tenant, name, build) SELECT DISTINCT @tenant, unnest(@names::text[]), @build
		ON CONFLICT (tenant, name) DO UPDATE SET build = @build, next = nullif(tags.next, @build), updated_at = now()`,
		args{"tenant": tenant, "names": names, "build": build})
	if err != nil {
		return err
	}
	return releaseUntagged(ctx, tx, before)
}

// removeTags takes their pools with them, and reports whether there were any. where is this package's own text.
func removeTags(ctx context.Context, tx querier, where string, a args) (bool, error) {
	builds, err := column[string](ctx, tx, `
		WITH gone AS (DELETE FROM tags WHERE `+where+` RETURNING *),
		pooled AS (DELETE FROM pools p USING gone WHERE (p.tenant, p.template) = (gone.tenant, gone.name))
		SELECT build FROM gone`, a)
	if len(builds) == 0 {
		return false, err
	}
	return true, releaseUntagged(ctx, tx, builds)
}

// AnnounceTags has the pools of existing tags fill with the build that they are about to move to.
// Sweep calls that off if the tags have not moved within limit.
func (s *Store) AnnounceTags(
	ctx context.Context, tenant string, names []string, build string, limit time.Duration,
) error {
	return s.transact(ctx, func(tx querier) error {
		if err := checkTags(ctx, tx, tenant, names, build); err != nil {
			return err
		}
		return exec(ctx, tx, `
			UPDATE tags SET next = @build, next_until = now() + @limit::interval
			WHERE tenant = @tenant AND name = ANY (@names) RETURNING `+catalogChanged,
			args{"tenant": tenant, "names": names, "build": build, "limit": limit})
	})
}

// callOffStaleMoves ends the second pools of tags whose mover has died.
func (s *Store) callOffStaleMoves(ctx context.Context) error {
	const due = `next IS NOT NULL AND next_until < now()`
	found, err := exists(ctx, s.db, `SELECT FROM tags WHERE `+due+` LIMIT 1`)
	if !found {
		return err
	}
	return s.transact(ctx, func(tx querier) error {
		return exec(ctx, tx, `UPDATE tags SET next = NULL WHERE `+due+` RETURNING `+catalogChanged)
	})
}

// MoveTags points names at a build. One that is in progress becomes ready in the same step.
func (s *Store) MoveTags(ctx context.Context, who model.Actor, tenant string, names []string, build string) error {
	entry := model.Entry{Actor: who, Tenant: tenant, Action: "template.tag", Target: strings.Join(names, " ")}
	return s.changeCatalog(ctx, entry, func(tx querier) error {
		if err := checkTags(ctx, tx, tenant, names, build); err != nil {
			return err
		}
		err := requireRow(ctx, tx, buildGone(build), `
			UPDATE builds SET status = 'ready'
			WHERE id = @build AND status IN ('building', 'ready') AND released_at IS NULL RETURNING 1`,
			args{"build": build})
		if err != nil {
			return err
		}
		return moveTags(ctx, tx, tenant, names, build)
	})
}

// DeleteTags removes one of a tenant's own tags, or all that a name has.
func (s *Store) DeleteTags(ctx context.Context, who model.Actor, tenant, name string) error {
	entry := model.Entry{Actor: who, Tenant: tenant, Action: "template.delete", Target: name}
	return s.changeCatalog(ctx, entry, func(tx querier) error {
		removed, err := removeTags(ctx, tx, `tenant = @tenant AND @name IN (name, split_part(name, ':', 1))`,
			args{"tenant": tenant, "name": name})
		if err == nil && !removed {
			return fault.New(apitype.CodeTemplateNotFound, "this tenant has no template %q of its own", name)
		}
		return err
	})
}
