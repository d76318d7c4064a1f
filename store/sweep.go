package store

import (
	"context"
	"time"
)

// Sweep ends the assignments that nobody has waited for since stale, and forgets what nothing needs any more.
func (s *Store) Sweep(ctx context.Context, stale time.Duration) error {
	// After a restart, hosts get time to repeat acknowledgements that were not yet on disk.
	rows, err := query(ctx, s.db, scanSandbox, `SELECT `+sandboxColumns+` FROM sandboxes s
		WHERE released_at IS NULL AND state IN ('creating', 'resuming') AND greatest(assigned_at, pg_postmaster_start_time()) < now() - $1::interval
		LIMIT 1000`, stale)
	for i := 0; err == nil && i < len(rows); i++ {
		_, err = s.Abandon(ctx, &rows[i], ReasonSilent, "")
	}
	if err != nil {
		return err
	}
	err = exec(ctx, s.db, `WITH logs AS (
			DELETE FROM decisions WHERE ctid = ANY (ARRAY(
				SELECT ctid FROM decisions WHERE at < now() - interval '1 day' LIMIT 50000 FOR UPDATE SKIP LOCKED))),
		keys AS (
			UPDATE sandboxes SET idempotency_key = NULL WHERE id IN (
				SELECT id FROM sandboxes WHERE idempotency_key IS NOT NULL AND state <> 'lost' AND created_at < now() - interval '1 day'
				LIMIT 10000 FOR UPDATE SKIP LOCKED))
		UPDATE sandboxes SET state = 'deleted', deleted_at = now() WHERE id IN (
			SELECT id FROM sandboxes WHERE deleted_at IS NULL AND state = 'lost' AND released_at < now() - interval '1 day'
			LIMIT 10000 FOR UPDATE SKIP LOCKED)`)
	if err != nil {
		return err
	}
	return s.sweepBuilds(ctx)
}

const (
	// abandonedBuild is a failed or unstarted build, whose log has been kept long enough, or a fork whose maker died.
	abandonedBuild = `released_at IS NULL AND created_at < now() - interval '1 day' AND (status <> 'ready' OR kind = 'fork')`
	// unusedBuild waits a little, since a create may have resolved its name just before it was released.
	unusedBuild = `released_at < now() - interval '5 s' AND NOT EXISTS (SELECT FROM tags t WHERE t.build = builds.id)
		AND NOT EXISTS (SELECT FROM sandboxes s WHERE s.build = builds.id AND s.deleted_at IS NULL AND s.state <> 'lost')`
)

// sweepBuilds looks before it writes, because a write to builds takes the lock that creates need.
func (s *Store) sweepBuilds(ctx context.Context) error {
	for _, step := range [][2]string{{`UPDATE builds SET released_at = now()`, abandonedBuild}, {`DELETE FROM builds`, unusedBuild}} {
		ids, err := column[string](ctx, s.db, `SELECT id FROM builds WHERE `+step[1]+` LIMIT 1000`)
		if len(ids) > 0 {
			err = exec(ctx, s.db, step[0]+` WHERE id = ANY ($1) AND `+step[1], ids)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// LoseDeadHosts gives up on hosts whose lease ran out longer than timeout ago. Time before the database started does not count.
func (s *Store) LoseDeadHosts(ctx context.Context, timeout time.Duration) error {
	const dead = `SELECT id FROM hosts WHERE greatest(lease_until, pg_postmaster_start_time()) < now() - $1::interval`
	hosts, err := column[string](ctx, s.db, dead+` AND (EXISTS (SELECT FROM sandboxes WHERE host = hosts.id AND released_at IS NULL)
		OR EXISTS (SELECT FROM warm WHERE host = hosts.id))`, timeout)
	for i := 0; err == nil && i < len(hosts); i++ {
		err = s.transact(ctx, func(tx querier) error {
			// The lock makes a heartbeat come wholly before this or wholly after.
			if still, err := column[string](ctx, tx, dead+` AND id = $2 FOR UPDATE`, timeout, hosts[i]); len(still) == 0 {
				return err
			}
			if err := failBuilds(ctx, tx, hosts[i], "its host died"); err != nil {
				return err
			}
			if err := exec(ctx, tx, `SELECT pg_notify('hearth', $1)`, string(Dead)+" "+hosts[i]); err != nil {
				return err
			}
			return exec(ctx, tx, `WITH offers AS (DELETE FROM warm WHERE host = $1)
				SELECT FROM sandboxes s, end_sandbox(s.id, $2, CASE WHEN s.state IN ('running', 'paused') THEN 'sandbox.lose' ELSE 'sandbox.abandon' END,
					CASE s.state WHEN 'creating' THEN 'deleted' WHEN 'resuming' THEN 'suspended' ELSE 'lost' END,
					CASE WHEN s.state IN ('running', 'paused') THEN 'host_died' ELSE $3 END, '', '', s.generation, ARRAY[s.state], false)
				WHERE s.host = $1 AND s.released_at IS NULL`, hosts[i], System, ReasonSilent)
		})
	}
	return err
}

// Forget removes a batch of the audit entries, records of use and deleted sandboxes that are older than retention.
func (s *Store) Forget(ctx context.Context, retention time.Duration) error {
	return exec(ctx, s.db, `SELECT forget($1)`, retention)
}
