package store

import (
	"context"
	"time"

	"github.com/hearth-sandbox/hearth/internal/lifecycle"
	"github.com/hearth-sandbox/hearth/internal/model"
)

// Sweep ends the assignments that nobody waits for any more, and forgets what nothing needs.
// stale stands in for the StartTimeoutMS of a claim that gave none.
func (s *Store) Sweep(ctx context.Context, stale time.Duration) error {
	if err := s.abandonStale(ctx, stale); err != nil {
		return err
	}
	if err := s.callOffStaleMoves(ctx); err != nil {
		return err
	}
	if err := s.expireSuspended(ctx); err != nil {
		return err
	}
	if err := s.expireSnapshots(ctx); err != nil {
		return err
	}
	if err := s.forgetSessions(ctx); err != nil {
		return err
	}
	if err := s.timeOutDisplaced(ctx); err != nil {
		return err
	}
	if err := s.forgetLost(ctx); err != nil {
		return err
	}
	if err := s.deleteStrayBuilders(ctx); err != nil {
		return err
	}
	if err := s.finishEndedProjects(ctx); err != nil {
		return err
	}
	if err := s.forgetDayOld(ctx); err != nil {
		return err
	}
	if err := s.forgetArtifacts(ctx); err != nil {
		return err
	}
	if err := s.forgetUnusedImages(ctx); err != nil {
		return err
	}
	if err := s.sweepBlobs(ctx); err != nil {
		return err
	}
	if err := s.sweepDigests(ctx); err != nil {
		return err
	}
	if err := s.forgetGrants(ctx); err != nil {
		return err
	}
	return s.sweepStartPoints(ctx)
}

// applyToEach makes a change to every sandbox that meets a condition.
func applyToEach(
	ctx context.Context, db querier, change func(model.Sandbox) lifecycle.Change, where string, a args,
) error {
	rows, err := query(ctx, db, scanSandbox,
		`SELECT `+sandboxColumns+` FROM sandboxes s WHERE `+where, a)
	if err != nil {
		return err
	}
	for _, row := range rows {
		if _, err := apply(ctx, db, model.System, change(row)); err != nil {
			return err
		}
	}
	return nil
}

func abandonSilent(sb model.Sandbox) lifecycle.Change {
	return lifecycle.Abandon(sb.ID, sb.Generation, lifecycle.HostSilent, "")
}

func (s *Store) abandonStale(ctx context.Context, stale time.Duration) error {
	// After a restart, hosts get time to repeat acknowledgements that were not yet on disk.
	return applyToEach(ctx, s.db, abandonSilent, `
		released_at IS NULL AND state IN ('creating', 'resuming')
		AND greatest(assigned_at, pg_postmaster_start_time()) < now() - coalesce(start_timeout, @stale)
		LIMIT 1000`, args{"stale": stale})
}

func forget(sb model.Sandbox) lifecycle.Change {
	return lifecycle.Forget(sb.ID, sb.Generation, lifecycle.Reason(sb.Reason))
}

func (s *Store) forgetLost(ctx context.Context) error {
	return applyToEach(ctx, s.db, forget,
		`deleted_at IS NULL AND state = 'lost' AND released_at < now() - interval '1 day' LIMIT 1000`, nil)
}

// deleteStrayBuilders ends the sandboxes of builds that have ended.
// A build that met an outage may not have learned of its sandbox, or not have been able to delete it.
func (s *Store) deleteStrayBuilders(ctx context.Context) error {
	remove := func(sb model.Sandbox) lifecycle.Change { return lifecycle.Delete(sb.ID, sb.Tenant) }
	return applyToEach(ctx, s.db, remove, `
		deleted_at IS NULL AND options ? 'builder'
		AND NOT EXISTS (SELECT FROM builds b WHERE b.id = s.build AND b.status = 'building')
		LIMIT 1000`, nil)
}

// forgetDayOld drops idempotency keys, and what hosts had a build that they no longer keep warm.
func (s *Store) forgetDayOld(ctx context.Context) error {
	return exec(ctx, s.db, `
		WITH holders AS (
			DELETE FROM build_hosts WHERE ctid = ANY (ARRAY(
				SELECT ctid FROM build_hosts h WHERE used_at < now() - interval '1 day'
					AND NOT EXISTS (SELECT FROM warm w WHERE (w.build, w.host) = (h.build, h.host))
				LIMIT 50000 FOR UPDATE SKIP LOCKED)))
		UPDATE sandboxes SET idempotency_key = NULL WHERE id IN (
			SELECT id FROM sandboxes
			WHERE idempotency_key IS NOT NULL AND state <> 'lost' AND created_at < now() - interval '1 day'
			LIMIT 10000 FOR UPDATE SKIP LOCKED)`)
}

const (
	// abandonedBuild is a failed or unstarted build, whose log has been kept long enough.
	abandonedBuild = `released_at IS NULL AND status <> 'ready' AND created_at < now() - interval '1 day'`
	// unusedStartPoint waits a little, since a create may have resolved its name just before it was deleted.
	unusedStartPoint = `released_at < now() - interval '5 s'
		AND NOT EXISTS (SELECT FROM tags t WHERE t.build = builds.id)
		AND NOT EXISTS (
			SELECT FROM sandboxes s WHERE s.build = builds.id AND s.deleted_at IS NULL AND s.state <> 'lost')`
)

func (s *Store) sweepStartPoints(ctx context.Context) error {
	if err := s.writeBuilds(ctx, `UPDATE builds SET released_at = now()`, abandonedBuild); err != nil {
		return err
	}
	return s.writeBuilds(ctx, `DELETE FROM builds`, unusedStartPoint)
}

// writeBuilds looks before it writes, because a write to builds takes the lock that creates need.
func (s *Store) writeBuilds(ctx context.Context, write, where string) error {
	ids, err := column[string](ctx, s.db, `SELECT id FROM builds WHERE `+where+` LIMIT 1000`)
	if len(ids) == 0 {
		return err
	}
	// The lock comes first, so that the condition sees a create that was committed while this waited.
	return s.transact(ctx, func(tx querier) error {
		return exec(ctx, tx, write+` WHERE id = ANY (@ids) AND `+where, args{"ids": ids})
	})
}

// hostIsDead does not count the time before the database started.
const hostIsDead = `greatest(lease_until, away_until, pg_postmaster_start_time()) < now() - @timeout::interval`

// LoseDeadHosts gives up on hosts whose lease ran out longer than timeout ago.
func (s *Store) LoseDeadHosts(ctx context.Context, timeout time.Duration) error {
	hosts, err := column[string](ctx, s.db, `
		SELECT id FROM hosts WHERE `+hostIsDead+`
			AND (EXISTS (SELECT FROM sandboxes WHERE host = hosts.id AND released_at IS NULL)
				OR EXISTS (SELECT FROM warm WHERE host = hosts.id)
				OR EXISTS (SELECT FROM builds WHERE host = hosts.id AND status = 'building'))`,
		args{"timeout": timeout})
	if err != nil {
		return err
	}
	for _, host := range hosts {
		if err := s.transact(ctx, func(tx querier) error { return loseHost(ctx, tx, host, timeout) }); err != nil {
			return err
		}
	}
	return nil
}

func loseHost(ctx context.Context, tx querier, host string, timeout time.Duration) error {
	// The row's lock makes a heartbeat come wholly before this or wholly after.
	dead, err := exists(ctx, tx, `SELECT FROM hosts WHERE id = @host AND `+hostIsDead+` FOR UPDATE`,
		args{"host": host, "timeout": timeout})
	if !dead {
		return err
	}
	return giveUpHost(ctx, tx, host)
}

func giveUpHost(ctx context.Context, tx querier, host string) error {
	if err := failBuilds(ctx, tx, host, "its host died"); err != nil {
		return err
	}
	err := exec(ctx, tx, `WITH offers AS (DELETE FROM warm WHERE host = @host) SELECT pg_notify('hearth', @news)`,
		args{"host": host, "news": string(Dead) + " " + host})
	if err != nil {
		return err
	}
	end := func(sb model.Sandbox) lifecycle.Change {
		if sb.State.Starting() {
			return abandonSilent(sb)
		}
		return lifecycle.Lose(sb.ID, sb.Generation, lifecycle.HostDied)
	}
	return applyToEach(ctx, tx, end, `host = @host AND released_at IS NULL`, args{"host": host})
}

// Forget removes a batch of the audit entries, events, records of use and deleted sandboxes older than retention.
func (s *Store) Forget(ctx context.Context, retention time.Duration) error {
	return exec(ctx, s.db, `SELECT forget(@retention)`, args{"retention": retention})
}
