package store

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/hearth-sandbox/hearth/internal/model"
)

// Key is an API key. Only its hash is stored.
type Key struct {
	ID         string
	Hash       []byte
	Tenant     string
	Role, Name string
	CreatedAt  time.Time
	ExpiresAt  *time.Time
}

// Keys lists the keys that have not been revoked.
func (s *Store) Keys(ctx context.Context) ([]Key, error) {
	return query(ctx, s.db, pgx.RowToStructByPos[Key],
		`SELECT id, hash, tenant, role, name, created_at, expires_at FROM api_keys
		WHERE revoked_at IS NULL ORDER BY id`)
}

// KeyNames returns the names of those of the keys that are in scope, even if they have been revoked.
func (s *Store) KeyNames(ctx context.Context, scope string, ids []string) (map[string]string, error) {
	names, err := column[map[string]string](ctx, s.db,
		`SELECT jsonb_object_agg(id, name) FROM api_keys WHERE id = ANY (@ids) AND within(tenant, @scope)`,
		args{"ids": ids, "scope": scope})
	if err != nil {
		return nil, err
	}
	return names[0], nil
}

// AddKey stores a key unless its hash is known, so a revoked key stays revoked.
func (s *Store) AddKey(ctx context.Context, who model.Actor, k Key) error {
	return s.transact(ctx, func(tx querier) error {
		if err := requireTenant(ctx, tx, k.Tenant); err != nil {
			return err
		}
		return insertKey(ctx, tx, who, k)
	})
}

func insertKey(ctx context.Context, tx querier, who model.Actor, k Key) error {
	return exec(ctx, tx, `
		INSERT INTO api_keys (id, hash, tenant, role, expires_at, name)
		VALUES (@id, @hash, @tenant, @role, @expires_at, @name) ON CONFLICT (hash) DO NOTHING
		RETURNING log_action(@who, tenant, 'key.create', id, 'ok', role), `+catalogChanged,
		args{
			"id": k.ID, "hash": k.Hash, "tenant": k.Tenant, "role": k.Role, "expires_at": k.ExpiresAt, "name": k.Name,
			"who": who,
		})
}

// RevokeKey returns missing unless scope has that key.
func (s *Store) RevokeKey(ctx context.Context, who model.Actor, scope, id string, missing error) error {
	return requireRow(ctx, s.db, missing, `
		UPDATE api_keys SET revoked_at = now() WHERE id = @id AND within(tenant, @scope) AND revoked_at IS NULL
		RETURNING log_action(@who, tenant, 'key.revoke', id, 'ok', ''), `+catalogChanged,
		args{"id": id, "scope": scope, "who": who})
}
