package store

import (
	"cmp"
	"context"
	"math"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/internal/lifecycle"
	"github.com/hearth-sandbox/hearth/internal/model"
)

// maxCounted bounds a count, since there may be millions of ended sandboxes.
const maxCounted = 100_000

// SandboxFilter selects a page of sandboxes. Zero fields select everything that has not been deleted.
type SandboxFilter struct {
	Scope    model.Scope
	IDs      []string
	States   []lifecycle.State
	Template string
	Metadata map[string]string
	Since    time.Time
	// The newest come first unless Ascending is set. Position is the Seq that the last page ended with.
	Ascending bool
	Position  int64
	Limit     int
}

// matching has one part for the deleted sandboxes and one for the others, since they are in different indexes.
// It writes only the conditions that are set. page ends each part.
func (f SandboxFilter) matching(columns, page string) (string, pgx.NamedArgs) {
	where := conditions{`within(tenant, @scope)`, `created_at >= @since`}
	where.addIf(f.Scope.Owner != "", `options->>'owner' = @owner`)
	where.addIf(f.IDs != nil, `id = ANY (@ids)`)
	where.addIf(f.States != nil, `state = ANY (@states)`)
	where.addIf(f.Template != "", `@template IN (template, split_part(template, ':', 1))`)
	where.addIf(len(f.Metadata) > 0, `metadata @> @metadata AND metadata <> '{}'`)
	part := func(condition string) string {
		return `(SELECT ` + columns + ` FROM sandboxes s WHERE ` + condition + ` AND ` + where.String() + page + `)`
	}
	sql := part(`deleted_at IS NULL AND state <> 'creating'`)
	if slices.Contains(f.States, lifecycle.Deleted) {
		sql += ` UNION ALL ` + part(`deleted_at IS NOT NULL`)
	}
	return sql, pgx.NamedArgs{
		"scope": f.Scope.Tenant, "owner": f.Scope.Owner, "ids": f.IDs, "states": f.States, "template": f.Template,
		"metadata": f.Metadata, "since": f.Since, "position": f.Position, "limit": f.Limit,
	}
}

// execMode has a search among the deleted planned for its values, on which the best index depends.
func (f SandboxFilter) execMode() pgx.QueryExecMode {
	if slices.Contains(f.States, lifecycle.Deleted) {
		return pgx.QueryExecModeDescribeExec
	}
	return pgx.QueryExecModeCacheStatement
}

// Sandboxes lists those that clients know of.
func (s *Store) Sandboxes(ctx context.Context, f SandboxFilter) ([]model.Sandbox, error) {
	after, order := ` AND seq > @position`, ` ORDER BY seq LIMIT @limit`
	if !f.Ascending {
		after, order = ` AND seq < @position`, ` ORDER BY seq DESC LIMIT @limit`
		f.Position = cmp.Or(f.Position, math.MaxInt64)
	}
	sql, a := f.matching(sandboxColumns, after+order)
	return query(ctx, s.db, scanSandbox, `SELECT * FROM (`+sql+`) parts`+order, f.execMode(), a)
}

// CountMatching counts the sandboxes on all pages of a listing, up to maxCounted.
func (s *Store) CountMatching(ctx context.Context, f SandboxFilter) (int, error) {
	f.Limit = maxCounted
	sql, a := f.matching(``, ` LIMIT @limit`)
	counts, err := column[int](ctx, s.db, `SELECT count(*) FROM (`+sql+`) parts`, f.execMode(), a)
	if err != nil {
		return 0, err
	}
	return min(counts[0], maxCounted), nil
}

// StateCount is how many sandboxes are in one state.
type StateCount struct {
	State lifecycle.State
	Count int
}

// CountSandboxes counts the sandboxes that Sandboxes would list for scope.
func (s *Store) CountSandboxes(ctx context.Context, scope model.Scope) ([]StateCount, error) {
	sql, a := SandboxFilter{Scope: scope}.matching(`state`, ``)
	return query(ctx, s.db, pgx.RowToStructByPos[StateCount], `SELECT state, count(*) FROM `+sql+` s GROUP BY state`, a)
}

// Ending is who or what has ended a sandbox.
type Ending struct {
	Sandbox       string
	Time          time.Time
	Actor, Reason string
}

// Endings reads the audit log. A lost sandbox may be deleted later, and an abandoned resume ends nothing.
func (s *Store) Endings(ctx context.Context, ids []string) (map[string]Ending, error) {
	rows, err := query(ctx, s.db, pgx.RowToStructByPos[Ending], `
		SELECT target, at, actor, detail FROM unnest(@ids::text[]) wanted (sandbox), LATERAL (
			SELECT * FROM audit WHERE target = wanted.sandbox AND outcome = 'ok' AND action = ANY (@actions)
			ORDER BY action = @abandon, id + 0 LIMIT 1) first`,
		args{
			"ids": ids, "abandon": apitype.EventAbandon,
			"actions": []string{apitype.EventLose, apitype.EventExpire, apitype.EventDelete, apitype.EventAbandon},
		})
	endings := map[string]Ending{}
	for _, row := range rows {
		endings[row.Sandbox] = row
	}
	return endings, err
}
