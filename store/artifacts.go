package store

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"
)

// Every write to artifacts takes the cluster's lock, as the trigger on builds does, so none can deadlock.

// RemovalLease is how long a host has to remove what BeginRemoval has granted.
const RemovalLease = 2 * time.Minute

const isUnneeded = `NOT EXISTS (SELECT FROM builds WHERE artifacts @> ARRAY[a])
	AND NOT EXISTS (SELECT FROM builds WHERE id = a AND status <> 'failed')`

// Unneeded returns those of the artifacts that no start point names and that are not start points themselves.
func (s *Store) Unneeded(ctx context.Context, artifacts []string) ([]string, error) {
	return column[string](ctx, s.db, `SELECT a FROM unnest(@artifacts::text[]) a WHERE `+isUnneeded,
		args{"artifacts": artifacts})
}

// Recorded returns those of the artifacts that this cluster has lately pushed or deleted, which so are its own.
func (s *Store) Recorded(ctx context.Context, artifacts []string) ([]string, error) {
	return column[string](ctx, s.db, `
		SELECT name FROM artifacts WHERE name = ANY (@artifacts) AND coalesce(deleted_at, pushed_at) IS NOT NULL`,
		args{"artifacts": artifacts})
}

// Disposable takes unneeded artifacts, and returns those that were deleted or have been set aside for that long.
// It sets the others aside.
func (s *Store) Disposable(ctx context.Context, artifacts []string, setAsideFor time.Duration) ([]string, error) {
	type verdict struct {
		Name         string
		Due, Unknown bool
	}
	verdicts, err := query(ctx, s.db, pgx.RowToStructByPos[verdict], `
		SELECT a, deleted_at IS NOT NULL OR coalesce(set_aside_at, now()) <= now() - @period::interval,
			deleted_at IS NULL AND set_aside_at IS NULL
		FROM unnest(@artifacts::text[]) a LEFT JOIN artifacts ON name = a`,
		args{"artifacts": artifacts, "period": setAsideFor})
	var due, unknown []string
	for _, v := range verdicts {
		if v.Due {
			due = append(due, v.Name)
		} else if v.Unknown {
			unknown = append(unknown, v.Name)
		}
	}
	if len(unknown) == 0 {
		return due, err
	}
	return due, s.transact(ctx, func(tx querier) error {
		return exec(ctx, tx, `
			INSERT INTO artifacts (name, set_aside_at, forget_at)
			SELECT DISTINCT unnest(@artifacts::text[]), now(), now() + @period::interval + interval '2 days'
			ON CONFLICT (name) DO UPDATE SET set_aside_at = now(), forget_at = excluded.forget_at`,
			args{"artifacts": unknown, "period": setAsideFor})
	})
}

// BeginPush keeps artifacts from being removed from the object store. It reports false while one is being removed.
func (s *Store) BeginPush(ctx context.Context, artifacts []string) (granted bool, _ error) {
	err := s.transact(ctx, func(tx querier) error {
		removing, err := exists(ctx, tx, `
			WITH pushed AS (
				INSERT INTO artifacts (name, pushed_at) SELECT DISTINCT unnest(@artifacts::text[]), now()
				ON CONFLICT (name) DO UPDATE
				SET pushed_at = now(), set_aside_at = NULL, forget_at = excluded.forget_at
				RETURNING removing_until)
			SELECT FROM pushed WHERE removing_until > now()`, args{"artifacts": artifacts})
		granted = !removing
		return err
	})
	return granted, err
}

// BeginRemoval returns those of the artifacts that are still unneeded and that nobody has pushed since that time.
// Nobody can push them until EndRemoval, or for RemovalLease.
func (s *Store) BeginRemoval(ctx context.Context, artifacts []string, pushedBefore time.Time) ([]string, error) {
	var granted []string
	err := s.transact(ctx, func(tx querier) (err error) {
		granted, err = column[string](ctx, tx, `
			INSERT INTO artifacts (name, removing_until)
			SELECT DISTINCT a, now() + @lease::interval FROM unnest(@artifacts::text[]) a WHERE `+isUnneeded+`
			ON CONFLICT (name) DO UPDATE SET removing_until = excluded.removing_until,
				forget_at = greatest(artifacts.forget_at, excluded.removing_until)
			WHERE coalesce(artifacts.pushed_at < @pushed_before, true)
				AND coalesce(artifacts.removing_until < now(), true)
			RETURNING name`, args{"artifacts": artifacts, "lease": RemovalLease, "pushed_before": pushedBefore})
		return err
	})
	return granted, err
}

// EndRemoval lets artifacts be pushed again.
func (s *Store) EndRemoval(ctx context.Context, artifacts []string) error {
	return s.transact(ctx, func(tx querier) error {
		return exec(ctx, tx, `UPDATE artifacts SET removing_until = NULL WHERE name = ANY (@artifacts)`,
			args{"artifacts": artifacts})
	})
}

// forgetArtifacts needs no lock, because it waits for no row.
func (s *Store) forgetArtifacts(ctx context.Context) error {
	return exec(ctx, s.db, `
		DELETE FROM artifacts WHERE name IN (
			SELECT name FROM artifacts WHERE forget_at < now() LIMIT 10000 FOR UPDATE SKIP LOCKED)`)
}
