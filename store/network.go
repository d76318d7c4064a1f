package store

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/hearth-sandbox/hearth/internal/model"
)

// keptDecisions is how many refusals, and how many other verdicts, are kept for a sandbox.
const keptDecisions = 500

// AddDecisions appends to sandboxes' logs and trims them.
func (s *Store) AddDecisions(ctx context.Context, batch []model.SandboxDecision) error {
	return exec(ctx, s.db, `
		WITH added AS (
			INSERT INTO decisions (sandbox, at, kind, target, allowed, rule, allow)
			SELECT sandbox, at, kind, target, allowed, rule, allow
			FROM jsonb_populate_recordset(NULL::decisions, @decisions)
			RETURNING sandbox, allowed),
		cuts AS MATERIALIZED (
			SELECT a.sandbox, a.allowed, (
				SELECT seq FROM decisions o WHERE (o.sandbox, o.allowed) = (a.sandbox, a.allowed)
				ORDER BY seq DESC OFFSET greatest(0, @kept - a.n) LIMIT 1) AS seq
			FROM (SELECT sandbox, allowed, count(*) AS n FROM added GROUP BY 1, 2) a),
		trimmed AS (
			DELETE FROM decisions d USING cuts c
			WHERE (d.sandbox, d.allowed) = (c.sandbox, c.allowed) AND d.seq <= c.seq)
		SELECT `+lazyCommit, args{"decisions": batch, "kept": keptDecisions})
}

// Decisions returns a sandbox's log, oldest first.
func (s *Store) Decisions(ctx context.Context, sandbox string) ([]model.Decision, error) {
	return query(ctx, s.db, pgx.RowToStructByPos[model.Decision], `
		SELECT at, kind, target, allowed, rule FROM decisions WHERE sandbox = @sandbox ORDER BY seq`,
		args{"sandbox": sandbox})
}

// Refusal is a decision against a sandbox, with what is known of that sandbox now.
type Refusal struct {
	Seq             int64
	Sandbox, Tenant string
	Ended           bool
	model.Decision
	Allow string
}

// RefusalFilter selects refusals. Sandbox may be empty.
type RefusalFilter struct {
	Scope   model.Scope
	Sandbox string
	// Since leaves out the sandboxes that were created earlier.
	Since time.Time
	// Before and BeforeSeq are the place of the last refusal that has been seen.
	Before    time.Time
	BeforeSeq int64
	Limit     int
}

// Refusals lists refusals, newest first.
func (s *Store) Refusals(ctx context.Context, f RefusalFilter) ([]Refusal, error) {
	// A condition that is always there would cost one of the two cases its index.
	sandbox := `@sandbox = ''`
	if f.Sandbox != "" {
		sandbox = `d.sandbox = @sandbox`
	}
	return query(ctx, s.db, pgx.RowToStructByPos[Refusal], `
		SELECT d.seq, s.id, s.tenant, s.state IN ('lost', 'deleted'), d.at, d.kind, d.target, d.allowed, d.rule,
			d.allow
		FROM decisions d JOIN sandboxes s ON s.id = d.sandbox
		WHERE NOT d.allowed AND `+sandbox+` AND within(s.tenant, @scope) AND s.created_at >= @since
			AND @owner IN ('', s.options->>'owner')
			AND d.at <= @before AND (d.at < @before OR d.seq < @before_seq)
		ORDER BY d.at DESC, d.seq DESC LIMIT @limit`,
		args{
			"scope": f.Scope.Tenant, "owner": f.Scope.Owner, "sandbox": f.Sandbox, "since": f.Since,
			"before": f.Before, "before_seq": f.BeforeSeq, "limit": f.Limit,
		})
}

// Ceilings lists the tenants that have a policy, from the root down.
func (s *Store) Ceilings(ctx context.Context) ([]model.Ceiling, error) {
	return query(ctx, s.db, pgx.RowToStructByPos[model.Ceiling],
		`SELECT path, network::text FROM tenants WHERE network IS NOT NULL ORDER BY path`)
}

// PackageCaches lists the tenants that have one.
func (s *Store) PackageCaches(ctx context.Context) ([]model.PackageCache, error) {
	return query(ctx, s.db, pgx.RowToStructByPos[model.PackageCache], `SELECT tenant, id FROM package_caches`)
}
