package store

import (
	"context"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/hearth-sandbox/hearth/internal/model"
)

// AddEntries logs what changes nothing in the database: commands, uses of secrets, and refusals.
func (s *Store) AddEntries(ctx context.Context, batch []model.Entry) error {
	return exec(ctx, s.db, `
		WITH added AS (
			INSERT INTO audit (at, tenant, actor, action, target, outcome, address, request_id, detail)
			SELECT at, tenant, actor, action, target, outcome, coalesce(address, ''), coalesce(request_id, ''), detail
			FROM jsonb_populate_recordset(NULL::audit, @entries))
		SELECT `+lazyCommit, args{"entries": batch})
}

const entryColumns = `id, at, tenant, actor, address, request_id, action, target, outcome, detail`

// actionsWithWord skips through the index from one action to the next, so a rare word is as quick to find as any.
const actionsWithWord = `
	WITH RECURSIVE actions (name) AS (
		SELECT min(action) FROM audit
		UNION ALL SELECT (SELECT min(action) FROM audit WHERE action > name) FROM actions WHERE name IS NOT NULL)
	SELECT name FROM actions WHERE @action = ANY (string_to_array(name, '.'))`

// AuditFilter selects a page of entries, newest first. Zero fields select everything.
type AuditFilter struct {
	Scope, Actor, Action, Target, Outcome string
	Since, Until                          time.Time
	Before                                int64
	Limit                                 int
}

// Entries writes only the conditions that are set, and has each query planned for its values, on which the best
// index depends. The order is by time and not by id, so that a period far in the past is as quick to find as any.
func (s *Store) Entries(ctx context.Context, f AuditFilter) ([]model.Entry, error) {
	where := conditions{"true"}
	where.addIf(f.Actor != "", "actor = @actor")
	isWord := f.Action != "" && !strings.Contains(f.Action, ".")
	where.addIf(f.Action != "" && !isWord, "action = @action")
	where.addIf(isWord, "action = ANY (ARRAY("+actionsWithWord+"))")
	where.addIf(f.Target != "", "target = @target")
	where.addIf(f.Outcome != "", "outcome = @outcome")
	where.addIf(!f.Since.IsZero(), "at >= @since")
	where.addIf(!f.Until.IsZero(), "at < @until")
	where.addIf(f.Before != 0, "(at, id) < ((SELECT at FROM audit WHERE id = @before), @before)")
	// '0' follows '/'.
	where.addIf(f.Scope != "", "(tenant = @scope OR tenant > @scope || '/' AND tenant < @scope || '0')")
	return query(ctx, s.db, pgx.RowToStructByPos[model.Entry],
		`SELECT `+entryColumns+` FROM audit WHERE `+where.String()+` ORDER BY at DESC, id DESC LIMIT @limit`,
		pgx.QueryExecModeDescribeExec, pgx.NamedArgs{
			"actor": f.Actor, "action": f.Action, "target": f.Target, "outcome": f.Outcome,
			"since": f.Since, "until": f.Until, "before": f.Before, "scope": f.Scope, "limit": f.Limit,
		})
}
