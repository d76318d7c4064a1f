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
	// Owner is empty for a key that is its own.
	Owner   string
	Session bool
}

const (
	keyColumns = `id, hash, tenant, role, name, created_at, expires_at, owner, session`
	// maxSessions bounds those of one person. The oldest make way.
	maxSessions = 100
)

// Keys lists the keys that have not been revoked.
func (s *Store) Keys(ctx context.Context) ([]Key, error) {
	return query(ctx, s.db, pgx.RowToStructByPos[Key],
		`SELECT `+keyColumns+` FROM api_keys WHERE revoked_at IS NULL ORDER BY id`)
}

// KeysByID returns those of the keys that are in scope, even if they have been revoked.
func (s *Store) KeysByID(ctx context.Context, scope string, ids []string) (map[string]Key, error) {
	rows, err := query(ctx, s.db, pgx.RowToStructByPos[Key],
		`SELECT `+keyColumns+` FROM api_keys WHERE id = ANY (@ids) AND within(tenant, @scope)`,
		args{"ids": ids, "scope": scope})
	keys := map[string]Key{}
	for _, key := range rows {
		keys[key.ID] = key
	}
	return keys, err
}

// AddKey stores a key unless its hash is known, so a revoked key stays revoked.
func (s *Store) AddKey(ctx context.Context, who model.Actor, k Key) error {
	return s.transact(ctx, func(tx querier) error {
		if err := requireTenant(ctx, tx, k.Tenant); err != nil {
			return err
		}
		if err := insertKey(ctx, tx, who, k); err != nil || !k.Session {
			return err
		}
		return exec(ctx, tx, `
			DELETE FROM api_keys WHERE id IN (
				SELECT id FROM api_keys WHERE session AND owner = @owner ORDER BY created_at DESC OFFSET @most)`,
			args{"owner": k.Owner, "most": maxSessions})
	})
}

// forgetSessions waits a day, in which their holders are told that they have ended.
func (s *Store) forgetSessions(ctx context.Context) error {
	return exec(ctx, s.db, `DELETE FROM api_keys WHERE session AND expires_at < now() - interval '1 day'`)
}

func insertKey(ctx context.Context, tx querier, who model.Actor, k Key) error {
	return exec(ctx, tx, `
		INSERT INTO api_keys (id, hash, tenant, role, expires_at, name, owner, session)
		VALUES (@id, @hash, @tenant, @role, @expires_at, @name, @owner, @session) ON CONFLICT DO NOTHING
		RETURNING log_action(
			@who, tenant, CASE WHEN session THEN 'session.create' ELSE 'key.create' END, id, 'ok', role),
			`+catalogChanged,
		args{
			"id": k.ID, "hash": k.Hash, "tenant": k.Tenant, "role": k.Role, "expires_at": k.ExpiresAt, "name": k.Name,
			"owner": k.Owner, "session": k.Session, "who": who,
		})
}

// RevokeKey returns missing unless scope has that key.
func (s *Store) RevokeKey(ctx context.Context, who model.Actor, scope, id string, missing error) error {
	return requireRow(ctx, s.db, missing, `
		UPDATE api_keys SET revoked_at = now() WHERE id = @id AND within(tenant, @scope) AND revoked_at IS NULL
		RETURNING log_action(@who, tenant, CASE WHEN session THEN 'session.end' ELSE 'key.revoke' END, id, 'ok', ''),
			`+catalogChanged,
		args{"id": id, "scope": scope, "who": who})
}
