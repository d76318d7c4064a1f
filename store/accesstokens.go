package store

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/internal/lib/fault"
)

const maxTokensOfSecret = 10_000

// AccessToken is a row of access_tokens.
type AccessToken struct {
	// Sealed is nil until a renewal has succeeded.
	Sealed []byte
	// Busy is set during a renewal, and for a while after its Failure.
	Busy             bool
	Attempt, Failure string
}

// Renewing names one attempt to renew a token.
type Renewing struct {
	// ID is the token's. Attempt stands for all that the endpoint is sent.
	ID, Attempt string
	Secret      *Secret
}

// AccessTokenLabel is what a token is sealed to.
func AccessTokenLabel(id string) string { return "access token " + id }

// AccessToken returns an empty one if there is none.
func (s *Store) AccessToken(ctx context.Context, id string) (AccessToken, error) {
	row, err := first(ctx, s.db, pgx.RowToStructByPos[AccessToken],
		`SELECT sealed, busy_until > now(), attempt, failure FROM access_tokens WHERE id = @id`, args{"id": id})
	if row == nil {
		return AccessToken{}, err
	}
	return *row, nil
}

// BeginRenewal gives one caller a lease. It reports false if another has it, or the token is no longer the one seen.
func (s *Store) BeginRenewal(ctx context.Context, r Renewing, seen []byte, lease time.Duration) (bool, error) {
	err := requireRow(ctx, s.db,
		fault.New(apitype.CodeLimitExceeded, "a secret may have %d tokens at once", maxTokensOfSecret), `
		WITH swept AS (
			DELETE FROM access_tokens
			WHERE secret = @secret AND id <> @id AND expires_at < now() AND busy_until < now())
		SELECT FROM access_tokens WHERE secret = @secret AND id <> @id AND coalesce(expires_at > now(), true)
		HAVING count(*) < @most`, args{"secret": r.Secret.ID, "id": r.ID, "most": maxTokensOfSecret})
	if err != nil {
		return false, err
	}
	return exists(ctx, s.db, `
		INSERT INTO access_tokens AS t (id, secret, secret_version, expires_at, busy_until, attempt)
		VALUES (@id, @secret, @version, now() + @lease::interval, now() + @lease::interval, @attempt)
		ON CONFLICT (id) DO UPDATE SET busy_until = excluded.busy_until, attempt = @attempt, failure = ''
		WHERE t.sealed IS NOT DISTINCT FROM @seen
			AND (t.busy_until <= now() OR t.failure <> '' AND t.attempt <> @attempt)
		RETURNING 1`,
		args{
			"id": r.ID, "secret": r.Secret.ID, "version": r.Secret.Version, "attempt": r.Attempt, "seen": seen,
			"lease": lease,
		})
}

// FinishRenewal stores a token even if the lease has run out, since its refresh token may be the only good one.
// The tokens of the secret's earlier values go. expiresAt is nil for a token that must be kept.
func (s *Store) FinishRenewal(ctx context.Context, r Renewing, sealed []byte, expiresAt *time.Time) error {
	return exec(ctx, s.db, `
		WITH outdated AS (DELETE FROM access_tokens WHERE secret = @secret AND secret_version < @version AND id <> @id)
		INSERT INTO access_tokens (id, secret, secret_version, sealed, expires_at, busy_until, attempt)
		SELECT @id, id, @version, @sealed, @expires_at, now(), @attempt FROM secrets WHERE id = @secret
		ON CONFLICT (id) DO UPDATE
		SET sealed = @sealed, secret_version = @version, expires_at = @expires_at, busy_until = now(), failure = ''`,
		args{
			"id": r.ID, "secret": r.Secret.ID, "version": r.Secret.Version, "attempt": r.Attempt, "sealed": sealed,
			"expires_at": expiresAt,
		})
}

// FailRenewal has those who make the same attempt get its failure, for a while.
func (s *Store) FailRenewal(ctx context.Context, r Renewing, failure string, pause time.Duration) error {
	return exec(ctx, s.db, `
		UPDATE access_tokens SET failure = @failure, busy_until = now() + @pause::interval
		WHERE id = @id AND attempt = @attempt`,
		args{"id": r.ID, "attempt": r.Attempt, "failure": failure, "pause": pause})
}
