package store

import (
	"context"

	"github.com/jackc/pgx/v5"

	"github.com/hearth-sandbox/hearth/internal/model"
)

// StandingOf says what a joined host has to do with an artifact. If the host may read it, it then may for a week more.
func (s *Store) StandingOf(ctx context.Context, host, artifact string) (model.Standing, error) {
	standing, err := first(ctx, s.db, pgx.RowToStructByPos[model.Standing], `
		SELECT EXISTS (SELECT FROM grants WHERE host = @host AND artifact = a)
			OR EXISTS (SELECT FROM builds b WHERE b.artifacts @> ARRAY[a] AND `+neededBy+`)
			OR EXISTS (SELECT FROM builds x WHERE `+builtBy+` AND (
				EXISTS (SELECT FROM blobs WHERE layer = a)
				OR EXISTS (SELECT FROM tenant_blobs t WHERE layer = a AND (t.tenant = x.tenant OR t.host = @host)))),
			EXISTS (SELECT FROM sandboxes s WHERE `+heldBy+`) OR EXISTS (SELECT FROM builds x WHERE `+builtBy+`),
			`+isUnneeded+`
		FROM (SELECT @artifact::text) given (a)`, args{"host": host, "artifact": artifact})
	if err != nil {
		return model.Standing{}, err
	}
	if !standing.MayRead {
		return *standing, nil
	}
	return *standing, exec(ctx, s.db, `
		INSERT INTO grants (host, artifact) VALUES (@host, @artifact)
		ON CONFLICT (host, artifact) DO UPDATE SET seen_at = now() WHERE grants.seen_at < now() - interval '1 hour'
		RETURNING `+lazyCommit, args{"host": host, "artifact": artifact})
}

func (s *Store) forgetGrants(ctx context.Context) error {
	return exec(ctx, s.db, `
		DELETE FROM grants WHERE ctid = ANY (ARRAY(
			SELECT ctid FROM grants WHERE seen_at < now() - interval '7 days' LIMIT 10000 FOR UPDATE SKIP LOCKED))`)
}
