package store

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/internal/model"
)

// AddTraffic is safe to repeat.
func (s *Store) AddTraffic(ctx context.Context, batch []model.Traffic) error {
	return exec(ctx, s.db, `
		WITH added AS (
			INSERT INTO traffic SELECT * FROM jsonb_populate_recordset(NULL::traffic, @traffic) ON CONFLICT DO NOTHING)
		SELECT `+lazyCommit, args{"traffic": batch})
}

// UsageFilter selects a report. It is grouped by owner, by a key of the metadata, or by neither.
type UsageFilter struct {
	Scope      model.Scope
	From, To   time.Time
	ByOwner    bool
	ByMetadata string
	Limit      int
}

// Usage has a row for each tenant and group. A sandbox counts under the metadata that it has now.
// The query is planned for its values, so that it reads the sandboxes only if it needs them.
func (s *Store) Usage(ctx context.Context, f UsageFilter) ([]apitype.Usage, error) {
	return query(ctx, s.db, pgx.RowToStructByPos[apitype.Usage], `
		WITH stretches AS (
			SELECT tenant, vcpus, memory_mib, started_at, ended_at, sandbox FROM runs WHERE ended_at > @from
			UNION ALL SELECT tenant, vcpus, memory_mib, assigned_at, now(), id FROM sandboxes
				WHERE released_at IS NULL AND state IN ('running', 'paused')),
		by_sandboxes AS (
			SELECT tenant, sandbox, seconds, vcpus, memory_mib, 0 AS sent, 0 AS received
			FROM stretches, date_part('epoch', least(ended_at, @to) - greatest(started_at, @from)) seconds
			WHERE seconds > 0
			UNION ALL SELECT tenant, sandbox, 0, 0, 0, sent, received FROM traffic WHERE at >= @from AND at < @to),
		uses AS (
			SELECT u.tenant, s.options->>'owner' AS owner, s.metadata, seconds, u.vcpus, u.memory_mib,
				0 AS byte_seconds, sent, received
			FROM by_sandboxes u LEFT JOIN sandboxes s ON s.id = u.sandbox
			UNION ALL SELECT tenant, owner, metadata, 0, 0, 0, bytes * seconds, 0, 0
			FROM storage_spans,
				date_part('epoch', least(ended_at, now(), @to) - greatest(started_at, @from)) seconds
			WHERE (ended_at IS NULL OR ended_at > @from) AND seconds > 0)
		SELECT tenant, sum(seconds), sum(seconds * vcpus), sum(seconds * memory_mib) / 1024,
			sum(byte_seconds) / 2 ^ 30, sum(sent)::bigint, sum(received)::bigint,
			coalesce(CASE WHEN @by_owner THEN owner WHEN @key <> '' THEN metadata->>@key::text END, '') AS label
		FROM uses WHERE within(tenant, @scope) AND (@owner = '' OR owner = @owner)
		GROUP BY tenant, label ORDER BY tenant, label LIMIT @limit`,
		pgx.QueryExecModeDescribeExec,
		args{
			"scope": f.Scope.Tenant, "owner": f.Scope.Owner, "from": f.From, "to": f.To,
			"by_owner": f.ByOwner, "key": f.ByMetadata, "limit": f.Limit,
		})
}
