package store

import (
	"context"
	"encoding/json"
	"maps"
	"time"

	"github.com/jackc/pgx/v5"
)

// claimWarm serves creates of one tenant and one kind of sandbox, as far as limits and warm rows reach.
// It must admit nothing that claim_sandboxes would refuse, which a test checks.
const claimWarm = `WITH allowed AS (
		SELECT least(min(max_sandboxes - used_sandboxes), min((max_vcpus - used_vcpus) / $3::integer), min((max_memory_mib - used_memory_mib) / $4::integer),
				min(CASE WHEN max_creates_per_second = 0 THEN 0 WHEN max_creates_per_second > 0 THEN floor(credit_now(t))::bigint END)) AS creates,
			min(max_lifetime_seconds) * interval '1 s' AS lifetime
		FROM tenants t WHERE path = ANY (lineage($1))),
	wanted AS (
		SELECT row_number() OVER () AS turn, r.*, least(r.asked, lifetime) AS timeout
		FROM allowed, unnest($7::text[], $8::text[], $9::jsonb[], $10::jsonb[], $11::text[], $12::jsonb[], $13::jsonb[], $14::text[], $15::text[],
				$16::interval[], $17::boolean[], $18::text[], $19::text[], $20::text[])
			AS r (ticket, template, env, metadata, on_timeout, options, network, key, request_hash, asked, flexible, actor, address, request_id)
		WHERE (r.flexible OR r.asked <= lifetime) IS NOT FALSE
		  AND (r.key = '' OR (SELECT true FROM sandboxes x WHERE x.tenant = $1 AND x.idempotency_key = r.key) IS NULL)
		LIMIT (SELECT CASE WHEN creates < 0 THEN 0 ELSE creates END FROM allowed)),
	taken AS (
		DELETE FROM warm WHERE ctid = ANY (ARRAY(
			SELECT w.ctid FROM warm w
			WHERE (w.build, w.vcpus, w.memory_mib, w.disk_mib) = ($2, $3, $4, $5::integer) AND $6 IN ('', w.runtime)
			  AND (SELECT h.accepting AND NOT h.draining AND h.lease_until > now() FROM hosts h WHERE h.id = w.host)
			ORDER BY w.seq LIMIT (SELECT count(*) FROM wanted) FOR UPDATE SKIP LOCKED))
		RETURNING id, host, runtime),
	got AS (SELECT count(*) AS n, array_agg(id) AS ids, array_agg(host) AS hosts, array_agg(runtime) AS runtimes FROM taken),
	charged AS (
		UPDATE tenants t SET used_sandboxes = used_sandboxes + n, used_vcpus = used_vcpus + n * $3, used_memory_mib = used_memory_mib + n * $4,
			credit = greatest(credit_now(t) - n, 0), credit_at = greatest(credit_at, now())
		FROM got WHERE n > 0 AND path = ANY (lineage($1))),
	audited AS (
		INSERT INTO audit (tenant, actor, action, target, outcome, address, request_id, detail)
		SELECT $1, actor, 'sandbox.create', ids[turn], 'ok', address, request_id, template FROM got, wanted WHERE turn <= n),
	made AS (
		INSERT INTO sandboxes (id, host, runtime, source, state, tenant, ticket, template, build, vcpus, memory_mib, disk_mib,
			env, metadata, on_timeout, options, network, idempotency_key, request_hash, timeout, expires_at)
		SELECT ids[turn], hosts[turn], runtimes[turn], 'warm', 'creating', $1, ticket, template, $2, $3, $4, $5,
			coalesce(env, '{}'), coalesce(metadata, '{}'), on_timeout, options, network, nullif(key, ''), request_hash, timeout, now() + timeout
		FROM got, wanted WHERE turn <= n
		RETURNING ticket, id, seq, state, host, generation, runtime, source, created_at, assigned_at, expires_at)
	SELECT * FROM made
	WHERE (SELECT count(*) FROM (SELECT pg_notify('hearth_' || host, 'assign ' || string_agg(id, ' ')) FROM taken GROUP BY host) told) > 0`

// warmKind is what the creates of one statement share.
type warmKind struct {
	tenant, runtime string
	Spec
}

// ClaimWarm is Claim for the common case, at a fraction of its cost: it assigns only first attempts
// that a warm sandbox can serve. The others get nil, and need Claim. An error assigns none.
func (s *Store) ClaimWarm(ctx context.Context, batch []Claim) ([]*Sandbox, error) {
	results := make([]*Sandbox, len(batch))
	kinds, places, keys := map[warmKind][]Claim{}, map[string]int{}, map[[2]string]bool{}
	for i, c := range batch {
		want := c.Sandbox
		key := [2]string{want.Tenant, want.IdempotencyKey}
		if c.Resume != "" || c.AvoidHost != "" || keys[key] {
			continue
		}
		kind := warmKind{want.Tenant, want.Runtime, want.Spec}
		kinds[kind], places[want.Ticket], keys[key] = append(kinds[kind], c), i, want.IdempotencyKey != ""
	}
	if len(kinds) == 0 {
		return results, nil
	}
	// A pipeline is one transaction. The lock has its own statement, so that the others see what its last holder did.
	var pipeline pgx.Batch
	pipeline.Queue(`SELECT lock_use()`)
	for kind, claims := range kinds {
		pipeline.Queue(claimWarm, kind.arguments(claims)...).Query(func(rows pgx.Rows) error {
			var r Sandbox
			fields := []any{&r.Ticket, &r.ID, &r.Seq, &r.State, &r.Host, &r.Generation, &r.Runtime, &r.Source, &r.CreatedAt, &r.AssignedAt, &r.ExpiresAt}
			_, err := pgx.ForEachRow(rows, fields, func() error {
				results[places[r.Ticket]] = completed(r, batch[places[r.Ticket]].Sandbox)
				return nil
			})
			return err
		})
	}
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	if err := s.claims.SendBatch(ctx, &pipeline).Close(); err != nil {
		return nil, classify(err)
	}
	return results, nil
}

func (k warmKind) arguments(claims []Claim) []any {
	return []any{
		k.tenant, k.Build, k.VCPUs, k.MemoryMiB, k.DiskMiB, k.runtime,
		each(claims, func(c Claim) string { return c.Sandbox.Ticket }),
		each(claims, func(c Claim) string { return c.Sandbox.Template }),
		each(claims, func(c Claim) map[string]string { return c.Sandbox.Env }),
		each(claims, func(c Claim) map[string]string { return c.Sandbox.Metadata }),
		each(claims, func(c Claim) string { return c.Sandbox.OnTimeout }),
		each(claims, func(c Claim) Options { return c.Sandbox.Options }),
		each(claims, func(c Claim) json.RawMessage { return c.Sandbox.Network }),
		each(claims, func(c Claim) string { return c.Sandbox.IdempotencyKey }),
		each(claims, func(c Claim) string { return c.Sandbox.RequestHash }),
		each(claims, func(c Claim) time.Duration { return time.Duration(c.TimeoutMS) * time.Millisecond }),
		each(claims, func(c Claim) bool { return c.Flexible }),
		each(claims, func(c Claim) string { return c.Who.Name }),
		each(claims, func(c Claim) string { return c.Who.Address }),
		each(claims, func(c Claim) string { return c.Who.RequestID }),
	}
}

func each[T any](claims []Claim, field func(Claim) T) []T {
	values := make([]T, len(claims))
	for i, c := range claims {
		values[i] = field(c)
	}
	return values
}

// completed adds what was asked for to what the database chose, which saves reading the whole row back.
func completed(sb Sandbox, want *Sandbox) *Sandbox {
	sb.Tenant, sb.Template, sb.Spec, sb.RequestHash = want.Tenant, want.Template, want.Spec, want.RequestHash
	sb.OnTimeout, sb.Options, sb.Network = want.OnTimeout, want.Options, want.Network
	sb.Env, sb.Metadata = map[string]string{}, map[string]string{}
	maps.Copy(sb.Env, want.Env)
	maps.Copy(sb.Metadata, want.Metadata)
	return &sb
}
