package store

import (
	"context"
	"time"

	"github.com/hearth-sandbox/hearth/internal/model"
)

// MaxLifetimeSeconds bounds every timeout, and how long a soft one waits.
const MaxLifetimeSeconds = 30 * 24 * 3600

// PostponeTimeout has a soft timeout count from the sandbox's last use, as far as its tenants' limits allow.
// It reports whether the sandbox then has time left.
func (s *Store) PostponeTimeout(ctx context.Context, host string, use model.LastUse) (bool, error) {
	return exists(ctx, s.db, `
		WITH postponed AS (
			UPDATE sandboxes s SET expires_at = greatest(expires_at, least(
				now() - @idle_for::interval + timeout,
				assigned_at + @max_lifetime::interval,
				assigned_at + interval '1 s' *
					(SELECT min(max_lifetime_seconds) FROM tenants WHERE path = ANY (lineage(s.tenant)))))
			WHERE id = @id AND host = @host AND generation = @generation::bigint AND released_at IS NULL
				AND options @> '{"soft_timeout": true}'
			RETURNING expires_at)
		SELECT FROM postponed WHERE expires_at > now()`,
		args{
			"id": use.Sandbox, "host": host, "generation": use.Generation,
			"idle_for": max(use.IdleFor, 0), "max_lifetime": MaxLifetimeSeconds * time.Second,
		})
}

// HardenTimeout stops a sandbox's timeout from waiting for its work.
func (s *Store) HardenTimeout(ctx context.Context, id string) error {
	return exec(ctx, s.db, `UPDATE sandboxes SET options = options - 'soft_timeout' WHERE id = @id`, args{"id": id})
}

// Timeout returns the last timeout that a sandbox was given.
func (s *Store) Timeout(ctx context.Context, id string) (time.Duration, error) {
	timeouts, err := column[time.Duration](ctx, s.db, `SELECT timeout FROM sandboxes WHERE id = @id`, args{"id": id})
	if err != nil {
		return 0, err
	}
	if len(timeouts) == 0 {
		return 0, NoSandbox(id)
	}
	return timeouts[0], nil
}
