package store

import (
	"context"
	"time"
)

// Entry is a row of audit.
type Entry struct {
	ID     int64     `json:"-"`
	Time   time.Time `json:"at"`
	Tenant string    `json:"tenant"`
	Actor
	Action  string `json:"action"`
	Target  string `json:"target"`
	Outcome string `json:"outcome"`
	Detail  string `json:"detail"`
}

// AddEntries logs what changes nothing in the database: commands, uses of secrets, and refusals.
func (s *Store) AddEntries(ctx context.Context, batch []Entry) error {
	return exec(ctx, s.db, `WITH added AS (
			INSERT INTO audit (at, tenant, actor, action, target, outcome, address, request_id, detail)
			SELECT at, tenant, actor, action, target, outcome, coalesce(address, ''), coalesce(request_id, ''), detail
			FROM jsonb_populate_recordset(NULL::audit, $1))
		SELECT `+lazyCommit, batch)
}
