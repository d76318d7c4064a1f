package store

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/internal/lib/fault"
	"github.com/hearth-sandbox/hearth/internal/model"
)

const maxSecrets = 1000

// Secret is a row of secrets.
type Secret struct {
	ID, Tenant, Name     string
	Hosts                []string
	Metadata             map[string]string
	Version              int
	CreatedAt, UpdatedAt time.Time
	Sealed               []byte
	// Owner is empty for one that all of the tenant's sandboxes use.
	Owner string
}

// Label is what the value is sealed to.
func (s *Secret) Label() string {
	label := "secret " + s.Tenant + ":" + s.Name
	if s.Owner != "" {
		label += " of " + s.Owner
	}
	return label
}

const secretColumns = `id, tenant, name, hosts, metadata, version, created_at, updated_at, sealed, owner`

// PutSecret keeps a stored binding and metadata where the new ones are nil. ifVersion may be nil.
func (s *Store) PutSecret(ctx context.Context, who model.Actor, in Secret, ifVersion *int) (out *Secret, err error) {
	entry := model.Entry{Actor: who, Tenant: in.Tenant, Action: "secret.put", Target: in.Name, Detail: in.Owner}
	err = s.changeCatalog(ctx, entry, func(tx querier) (err error) {
		if err := requireTenant(ctx, tx, in.Tenant); err != nil {
			return err
		}
		err = requireRow(ctx, tx, staleWrite("secret", in.Name, ifVersion), `
			SELECT FROM secrets WHERE tenant = @tenant AND name = @name AND owner = @owner
			HAVING (coalesce(max(version), 0) = @version::bigint) IS NOT FALSE`,
			args{"tenant": in.Tenant, "name": in.Name, "owner": in.Owner, "version": ifVersion})
		if err != nil {
			return err
		}
		out, err = first(ctx, tx, pgx.RowToStructByPos[Secret], `
			INSERT INTO secrets (id, tenant, name, owner, sealed, hosts, metadata)
			SELECT @id, @tenant, @name, @owner, @sealed,
				coalesce(@hosts::text[], '{}'), coalesce(@metadata::jsonb, '{}')
			WHERE (SELECT count(*) FROM secrets WHERE tenant = @tenant AND owner = @owner AND name <> @name) < @most
			ON CONFLICT (tenant, name, owner) DO UPDATE SET sealed = @sealed, hosts = coalesce(@hosts, secrets.hosts),
				metadata = coalesce(@metadata, secrets.metadata), version = secrets.version + 1, updated_at = now()
			RETURNING `+secretColumns,
			args{
				"id": in.ID, "tenant": in.Tenant, "name": in.Name, "owner": in.Owner, "sealed": in.Sealed,
				"hosts": in.Hosts, "metadata": in.Metadata, "most": maxSecrets,
			})
		if out == nil && err == nil {
			return fault.New(apitype.CodeLimitExceeded, "a tenant, and each owner, may have %d secrets", maxSecrets)
		}
		return err
	})
	return out, err
}

// DeleteSecret removes a secret that is stored in that very tenant.
func (s *Store) DeleteSecret(ctx context.Context, who model.Actor, ref model.SecretRef) error {
	entry := model.Entry{Actor: who, Tenant: ref.Tenant, Action: "secret.delete", Target: ref.Name, Detail: ref.Owner}
	return s.changeCatalog(ctx, entry, func(tx querier) error {
		return requireRow(ctx, tx, fault.New(apitype.CodeNotFound, "there is no secret %q", ref.Name),
			`DELETE FROM secrets WHERE tenant = @tenant AND name = @name AND owner = @owner RETURNING 1`,
			args{"tenant": ref.Tenant, "name": ref.Name, "owner": ref.Owner})
	})
}

// usableSecret holds for a tenant's own secrets, and for the bound ones that it inherits. An owner's is not inherited.
const usableSecret = `tenant = ANY (lineage(@tenant)) AND (tenant = @tenant OR hosts <> '{}' AND owner = '')`

// Secret returns the one that a sandbox gets, or nil. Its owner's wins, and then the nearest tenant's.
func (s *Store) Secret(ctx context.Context, ref model.SecretRef) (*Secret, error) {
	return first(ctx, s.db, pgx.RowToStructByPos[Secret], `
		SELECT `+secretColumns+` FROM secrets WHERE `+usableSecret+` AND name = @name AND owner IN ('', @owner)
		ORDER BY tenant DESC, owner DESC LIMIT 1`, args{"tenant": ref.Tenant, "name": ref.Name, "owner": ref.Owner})
}

// Secrets lists what a tenant's sandboxes can use, with the secrets of one owner or of all.
func (s *Store) Secrets(ctx context.Context, scope model.Scope) ([]Secret, error) {
	return query(ctx, s.db, pgx.RowToStructByPos[Secret], `
		SELECT DISTINCT ON (name, owner) `+secretColumns+` FROM secrets
		WHERE `+usableSecret+` AND (owner = '' OR @owner IN ('', owner))
		ORDER BY name, owner, tenant DESC`, args{"tenant": scope.Tenant, "owner": scope.Owner})
}

// ClusterKey returns the sealed value of that name.
// If there is none, the first node to offer one sets it; nil offers nothing.
func (s *Store) ClusterKey(ctx context.Context, name string, offer []byte) ([]byte, error) {
	if offer != nil {
		err := exec(ctx, s.db, `INSERT INTO cluster_keys VALUES (@name, @sealed) ON CONFLICT DO NOTHING`,
			args{"name": name, "sealed": offer})
		if err != nil {
			return nil, err
		}
	}
	sealed, err := column[[]byte](ctx, s.db, `SELECT sealed FROM cluster_keys WHERE name = @name`, args{"name": name})
	if len(sealed) == 0 {
		return nil, err
	}
	return sealed[0], nil
}

// Reseal passes every sealed value through fn. Each is replaced alone, and only if it has not changed meanwhile.
func (s *Store) Reseal(
	ctx context.Context, who model.Actor, fn func(label string, sealed []byte) ([]byte, error),
) (int, error) {
	type value struct {
		Label, ID string
		Sealed    []byte
	}
	values, err := query(ctx, s.db, pgx.RowToStructByPos[value], `
		SELECT name, name, sealed FROM cluster_keys
		UNION ALL SELECT 'secret ' || tenant || ':' || name || coalesce(' of ' || nullif(owner, ''), ''), id, sealed
			FROM secrets
		UNION ALL SELECT 'access token ' || id, id, sealed FROM access_tokens WHERE sealed IS NOT NULL
		UNION ALL SELECT 'registry ' || tenant || ':' || host, host, sealed FROM registries`)
	if err != nil {
		return 0, err
	}
	for _, v := range values {
		resealed, err := fn(v.Label, v.Sealed)
		if err != nil {
			return 0, err
		}
		err = exec(ctx, s.db, `
			WITH keys AS (UPDATE cluster_keys SET sealed = @new WHERE name = @id AND sealed = @old),
			tokens AS (UPDATE access_tokens SET sealed = @new WHERE id = @id AND sealed = @old),
			logins AS (UPDATE registries SET sealed = @new WHERE host = @id AND sealed = @old)
			UPDATE secrets SET sealed = @new WHERE id = @id AND sealed = @old`,
			args{"id": v.ID, "old": v.Sealed, "new": resealed})
		if err != nil {
			return 0, err
		}
	}
	entry := model.Entry{Actor: who, Action: "secrets.reseal"}
	return len(values), s.changeCatalog(ctx, entry, func(querier) error { return nil })
}
