package store

import (
	"bytes"
	"context"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/internal/lib/fault"
	"github.com/hearth-sandbox/hearth/internal/model"
)

// JoinToken is a row of join_tokens.
type JoinToken struct {
	ID        string
	Hash      []byte
	ExpiresAt time.Time
}

// AddJoinToken also forgets the tokens that have expired.
func (s *Store) AddJoinToken(ctx context.Context, who model.Actor, token JoinToken) error {
	return s.transact(ctx, func(tx querier) error {
		err := exec(ctx, tx, `
			WITH expired AS (DELETE FROM join_tokens WHERE expires_at < now())
			INSERT INTO join_tokens VALUES (@id, @hash, @expires_at)`,
			args{"id": token.ID, "hash": token.Hash, "expires_at": token.ExpiresAt})
		if err != nil {
			return err
		}
		return logAction(ctx, tx, model.Entry{Actor: who, Action: "host.token", Target: token.ID})
	})
}

// ErrRevoked is what a host that has been revoked is told.
var ErrRevoked = fault.New(apitype.CodeForbidden, "this host has been revoked")

var (
	errBadToken = fault.New(apitype.CodeUnauthorized,
		"this host has not joined, and its --join-token is missing, expired or revoked; `hearth host token` makes one")
	errHostExists = fault.New(apitype.CodeUnauthorized,
		"the cluster already has a node with this data folder's id; drain that host, and join with an empty folder")
)

// AdmitHost accepts a host that has joined with that key, or lets a new one join with a token's hash.
func (s *Store) AdmitHost(ctx context.Context, who model.Actor, id string, publicKey, tokenHash []byte) error {
	type joined struct {
		Key     []byte
		Revoked bool
	}
	known, err := first(ctx, s.db, pgx.RowToStructByPos[joined],
		`SELECT public_key, revoked_at IS NOT NULL FROM joined_hosts WHERE id = @id`, args{"id": id})
	switch {
	case err != nil:
		return err
	case known == nil:
		return s.addJoinedHost(ctx, who, id, publicKey, tokenHash)
	case !bytes.Equal(known.Key, publicKey):
		return errHostExists
	case known.Revoked:
		return ErrRevoked
	}
	return nil
}

func (s *Store) addJoinedHost(ctx context.Context, who model.Actor, id string, publicKey, tokenHash []byte) error {
	const findToken = `SELECT id FROM join_tokens WHERE hash = @hash AND expires_at > now()`
	// A stranger must not get as far as the lock that creates need.
	if err := requireRow(ctx, s.db, errBadToken, findToken, args{"hash": tokenHash}); err != nil {
		return err
	}
	return s.transact(ctx, func(tx querier) error {
		token, err := first(ctx, tx, pgx.RowTo[string], findToken, args{"hash": tokenHash})
		if err != nil {
			return err
		}
		if token == nil {
			return errBadToken
		}
		err = requireRow(ctx, tx, errHostExists, `
			INSERT INTO joined_hosts SELECT @id, @key, @token
			WHERE NOT EXISTS (SELECT FROM hosts WHERE id = @id) AND NOT EXISTS (SELECT FROM node_keys WHERE node = @id)
			ON CONFLICT DO NOTHING RETURNING 1`, args{"id": id, "key": publicKey, "token": *token})
		if err != nil {
			return err
		}
		return logAction(ctx, tx, model.Entry{Actor: who, Action: "host.join", Target: id, Detail: *token})
	})
}

// RevokeHost shuts a joined host out, gives its sandboxes up, and deletes the token that it joined with.
// It returns missing if no such host has joined.
func (s *Store) RevokeHost(ctx context.Context, who model.Actor, id string, missing error) error {
	return s.changeCatalog(ctx, model.Entry{Actor: who, Action: "host.revoke", Target: id}, func(tx querier) error {
		err := requireRow(ctx, tx, missing, `
			WITH revoked AS (
				UPDATE joined_hosts SET revoked_at = coalesce(revoked_at, now()) WHERE id = @id RETURNING token),
			tokens AS (DELETE FROM join_tokens WHERE id IN (SELECT token FROM revoked)),
			closed AS (UPDATE hosts SET draining = true, lease_until = now() WHERE id = @id)
			SELECT pg_notify('hearth_' || @id, @topic) FROM revoked`, args{"id": id, "topic": Revoked})
		if err != nil {
			return err
		}
		return giveUpHost(ctx, tx, id)
	})
}

// HostsWithSameToken lists the others that joined with a host's token and have not been revoked, even those that
// have never sent a heartbeat. It returns missing if no such host has joined.
func (s *Store) HostsWithSameToken(ctx context.Context, id string, missing error) ([]string, error) {
	others, err := first(ctx, s.db, pgx.RowTo[[]string], `
		SELECT ARRAY(SELECT id FROM joined_hosts WHERE token = j.token AND id <> j.id AND revoked_at IS NULL ORDER BY 1)
		FROM joined_hosts j WHERE id = @id`, args{"id": id})
	if err != nil {
		return nil, err
	}
	if others == nil {
		return nil, missing
	}
	return *others, nil
}

const (
	// heldBy is the condition on sandboxes s that are on a host now.
	heldBy = `s.host = @host AND s.released_at IS NULL`
	// warmedBy is the condition on a template's build b whose snapshot a host may have to make.
	warmedBy = `b.kind = 'template' AND (
		EXISTS (SELECT FROM build_hosts h WHERE (h.build, h.host) = (b.id, @host))
		OR EXISTS (SELECT FROM pools p JOIN tags t ON (t.tenant, t.name) = (p.tenant, p.template)
			WHERE b.id IN (t.build, t.next) AND (b.shared OR b.host = @host)))`
	// builtBy is the condition on builds x that a host is making.
	builtBy = `x.host = @host AND x.status = 'building'`
	// neededBy is the condition on a start point b that a host has made or has work for.
	neededBy = `(
		b.host = @host
		OR EXISTS (SELECT FROM sandboxes s WHERE ` + heldBy + ` AND (b.id IN (s.build, s.snapshot) OR s.id = b.sandbox))
		OR ` + warmedBy + `
		OR b.kind = 'template' AND EXISTS (SELECT FROM builds x WHERE ` + builtBy + ` AND within(x.tenant, b.tenant)))`
)

// StartPointFor is StartPoint for a host that is not trusted. It returns nil unless the host has work that needs it.
func (s *Store) StartPointFor(ctx context.Context, host, id string) (*model.StartPoint, error) {
	return first(ctx, s.db, scanStartPoint, `
		SELECT `+startPointColumns+` FROM builds b WHERE id = @id AND `+neededBy,
		args{"host": host, "id": id})
}

// NeedsSecret reports whether a host is building for a tenant, or has a sandbox or a template of that tenant's
// whose policy names the secret. The secrets of oauth2 do not count, since a host needs only their tokens.
func (s *Store) NeedsSecret(ctx context.Context, host string, ref model.SecretRef) (bool, error) {
	const namesIt = `strpos((credential - 'oauth2')::text, @reference) > 0`
	return exists(ctx, s.db, `
		SELECT WHERE EXISTS (
				SELECT FROM sandboxes s, jsonb_array_elements(s.network->'credentials') credential
				WHERE `+heldBy+` AND s.tenant = @tenant AND coalesce(s.options->>'owner', '') = @owner
					AND `+namesIt+`)
			OR @owner = '' AND EXISTS (SELECT FROM builds x WHERE `+builtBy+` AND x.tenant = @tenant)
			OR @owner = '' AND EXISTS (
				SELECT FROM builds b, jsonb_array_elements(b.setup->'network'->'credentials') credential
				WHERE b.tenant = @tenant AND `+namesIt+` AND `+warmedBy+`)`,
		args{"host": host, "tenant": ref.Tenant, "owner": ref.Owner, "reference": "${secret:" + ref.Name + "}"})
}

// TenantsBuilding lists the tenants for which a host is building or pulling.
func (s *Store) TenantsBuilding(ctx context.Context, host string) ([]string, error) {
	return column[string](ctx, s.db, `SELECT tenant FROM builds x WHERE `+builtBy, args{"host": host})
}

// Owners maps those of the ids that are a host's sandboxes, or templates that it runs, to their tenants.
func (s *Store) Owners(ctx context.Context, host string, ids []string) (map[string]string, error) {
	type owned struct{ ID, Tenant string }
	rows, err := query(ctx, s.db, pgx.RowToStructByPos[owned], `
		SELECT id, tenant FROM sandboxes WHERE id = ANY (@ids) AND host = @host
		UNION ALL SELECT id, tenant FROM builds b WHERE id = ANY (@ids) AND (b.host = @host OR `+warmedBy+`)`,
		args{"host": host, "ids": ids})
	owners := map[string]string{}
	for _, row := range rows {
		owners[row.ID] = row.Tenant
	}
	return owners, err
}
