package store

import (
	"context"

	"github.com/jackc/pgx/v5"

	"github.com/hearth-sandbox/hearth/internal/lifecycle"
	"github.com/hearth-sandbox/hearth/internal/model"
)

// projectHasEnded holds if a service of the project p.id has been deleted by its owner or for its age.
// An attempt that a host gave up has another reason, and so has a lost sandbox.
const projectHasEnded = `EXISTS (
	SELECT FROM sandboxes ended
	WHERE ended.options ? 'member' AND ended.options #>> '{member,project}' = p.id
		AND ended.state = 'deleted' AND ended.reason IN ('', 'timeout', 'unused', 'shutdown'))`

// Members lists the sandboxes of a Compose project that clients know of and have not deleted, oldest first.
func (s *Store) Members(ctx context.Context, scope model.Scope, project string) ([]model.Sandbox, error) {
	return query(ctx, s.db, scanSandbox, `
		SELECT `+sandboxColumns+` FROM sandboxes s
		WHERE options ? 'member' AND options #>> '{member,project}' = @project
			AND deleted_at IS NULL AND state <> 'creating' AND within(tenant, @scope)
			AND @owner IN ('', options->>'owner')
		ORDER BY seq`, args{"project": project, "scope": scope.Tenant, "owner": scope.Owner})
}

// finishEndedProjects deletes what is left of each project that has ended.
func (s *Store) finishEndedProjects(ctx context.Context) error {
	remove := func(sb model.Sandbox) lifecycle.Change { return lifecycle.Delete(sb.ID, sb.Tenant) }
	err := applyToEach(ctx, s.db, remove, `
		deleted_at IS NULL AND options @> '{"member": {"pinned": true}}'
		AND EXISTS (SELECT FROM (SELECT s.options #>> '{member,project}' AS id) p WHERE `+projectHasEnded+`)
		LIMIT 1000`, nil)
	if err != nil {
		return err
	}
	// The age is for a project whose API node died before it had a sandbox, or whose sandboxes were all lost.
	// A snapshot keeps a volume as a sandbox does, since its memory cannot be restored without it.
	volumes, err := query(ctx, s.db, pgx.RowToStructByPos[Volume], `
		SELECT `+volumeColumns+` FROM volumes v
		WHERE project <> '' AND released_at IS NULL
			AND (created_at < now() - interval '1 hour'
				OR EXISTS (SELECT FROM (SELECT v.project AS id) p WHERE `+projectHasEnded+`))
			AND NOT EXISTS (
				SELECT FROM sandboxes WHERE deleted_at IS NULL AND state <> 'lost'
					AND options->'volumes' @> jsonb_build_array(jsonb_build_object('id', v.id)))
			AND id NOT IN (
				SELECT mount->>'id' FROM builds, jsonb_array_elements(setup->'volumes') mount
				WHERE kind = 'snapshot' AND released_at IS NULL)
		LIMIT 1000`)
	if err != nil {
		return err
	}
	for _, v := range volumes {
		if err := s.DeleteVolume(ctx, model.System, &v); err != nil {
			return err
		}
	}
	return nil
}
