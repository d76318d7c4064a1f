package store

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/internal/lib/fault"
)

// keysAndValues is a map as two arrays for unnest, in the order of its keys.
func keysAndValues(m map[string]string) (keys, values []string) {
	keys = slices.Sorted(maps.Keys(m))
	return keys, each(keys, func(key string) string { return m[key] })
}

// RecordDigests binds each artifact's name to its digest, before a host shares it. The first digest of a name stands.
// It is replaced only while no start point has the artifact: by its own host, as after a save that was cut short,
// or by any once that host has been revoked.
func (s *Store) RecordDigests(ctx context.Context, host string, digests map[string]string) error {
	names, values := keysAndValues(digests)
	err := exec(ctx, s.db, `
		INSERT INTO digests AS d (artifact, digest, host)
		SELECT name, digest, @host FROM unnest(@names::text[], @digests::text[]) given (name, digest)
		ON CONFLICT (artifact) DO UPDATE SET digest = excluded.digest, seen_at = now(),
			host = CASE WHEN d.digest = excluded.digest THEN d.host ELSE excluded.host END
		WHERE CASE WHEN d.digest = excluded.digest THEN d.seen_at < now() - interval '1 hour'
			ELSE (d.host = excluded.host OR d.host IN (SELECT id FROM joined_hosts WHERE revoked_at IS NOT NULL))
				AND NOT EXISTS (SELECT FROM builds WHERE artifacts @> ARRAY[d.artifact COLLATE "default"]) END`,
		args{"names": names, "digests": values, "host": host})
	if err != nil {
		return err
	}
	type rival struct{ Artifact, Host string }
	other, err := first(ctx, s.db, pgx.RowToStructByPos[rival], `
		SELECT d.artifact, d.host FROM unnest(@names::text[], @digests::text[]) given (name, digest)
		JOIN digests d ON d.artifact = given.name WHERE d.digest <> given.digest LIMIT 1`,
		args{"names": names, "digests": values})
	if other != nil {
		return fault.New(apitype.CodeConflict,
			"%s cannot be shared: host %s has recorded other content under that name", other.Artifact, other.Host)
	}
	return err
}

// DigestOf is empty for an artifact that a release without digests has stored. It fails for any other that has none.
func (s *Store) DigestOf(ctx context.Context, artifact string) (string, error) {
	digest, err := first(ctx, s.db, pgx.RowTo[string], `
		SELECT digest FROM digests WHERE artifact = @artifact
		UNION ALL SELECT '' WHERE EXISTS (
			SELECT FROM builds b JOIN earlier_hosts h USING (host)
			WHERE b.artifacts @> ARRAY[@artifact::text] AND b.created_at < h.upgraded_at)
		ORDER BY 1 DESC LIMIT 1`, args{"artifact": artifact})
	if err != nil {
		return "", err
	}
	if digest == nil {
		return "", fault.New(apitype.CodeNotFound, "no host has recorded that it shared %.128s", artifact)
	}
	return *digest, nil
}

// sweepDigests waits far longer than it takes from RecordDigests to the start point that names the artifact.
func (s *Store) sweepDigests(ctx context.Context) error {
	return s.sweepUnnamed(ctx, "digests", "artifact", 24*time.Hour)
}
