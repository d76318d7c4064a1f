package store

import (
	"context"
	"encoding/json"
	"maps"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
)

// claimWarm serves creates of one tenant and one kind of sandbox, as far as limits and warm rows reach.
// It must admit nothing that claim_sandboxes would refuse, which a test checks.
// A lone create pays mostly for starting each node of the plan, so its fields are read by subscript and not joined.
const claimWarm = `WITH r AS NOT MATERIALIZED (
		SELECT $8::text[] AS tickets, $9::text[] AS templates, $10::jsonb[] AS envs, $11::jsonb[] AS metadatas, $12::text[] AS on_timeouts,
			$13::jsonb[] AS options, $14::jsonb[] AS networks, $15::text[] AS keys, $16::text[] AS hashes, $17::interval[] AS timeouts,
			$18::boolean[] AS flexible, $19::text[] AS actors, $20::text[] AS addresses, $21::text[] AS request_ids),
	limits AS (
		SELECT min(least(max_sandboxes - used_sandboxes, (max_vcpus - used_vcpus) / $4::integer, (max_memory_mib - used_memory_mib) / $5::integer,
				CASE WHEN max_creates_per_second = 0 THEN 0 WHEN max_creates_per_second > 0 THEN floor(credit_now(t))::bigint END)) AS creates,
			min(max_lifetime_seconds) * interval '1 s' AS lifetime
		FROM tenants t WHERE path = ANY ($2)),
	admitted AS (
		SELECT lifetime, ARRAY(
			SELECT i FROM generate_series(1, cardinality(tickets)) i
			WHERE (flexible[i] OR timeouts[i] <= lifetime) IS NOT FALSE
			  AND (keys[i] = '' OR (SELECT true FROM sandboxes x WHERE x.tenant = $1 AND x.idempotency_key = keys[i]) IS NULL)
			LIMIT CASE WHEN creates < 0 THEN 0 ELSE creates END) AS places
		FROM limits, r),
	taken AS (
		DELETE FROM warm WHERE ctid = ANY (ARRAY(
			SELECT w.ctid FROM warm w
			WHERE (w.build, w.vcpus, w.memory_mib, w.disk_mib) = ($3, $4, $5, $6::integer) AND $7 IN ('', w.runtime)
			  AND (SELECT h.accepting AND NOT h.draining AND h.lease_until > now() FROM hosts h WHERE h.id = w.host)
			ORDER BY w.seq LIMIT (SELECT cardinality(places) FROM admitted) FOR UPDATE SKIP LOCKED))
		RETURNING id, host, runtime),
	paired AS (SELECT id, host, runtime, lifetime, places[row_number() OVER ()] AS i FROM taken, admitted),
	charged AS (
		UPDATE tenants t SET used_sandboxes = used_sandboxes + n, used_vcpus = used_vcpus + n * $4, used_memory_mib = used_memory_mib + n * $5,
			credit = greatest(credit_now(t) - n, 0), credit_at = greatest(credit_at, now())
		FROM (SELECT count(*) AS n FROM taken) counted WHERE n > 0 AND path = ANY ($2)),
	audited AS (
		INSERT INTO audit (tenant, actor, action, target, outcome, address, request_id, detail)
		SELECT $1, actors[i], 'sandbox.create', id, 'ok', addresses[i], request_ids[i], templates[i] FROM paired, r),
	told AS (SELECT pg_notify('hearth_' || host, 'assign ' || string_agg(id, ' ')) FROM taken GROUP BY host)
	INSERT INTO sandboxes (id, host, runtime, source, state, tenant, ticket, template, build, vcpus, memory_mib, disk_mib,
		env, metadata, on_timeout, options, network, idempotency_key, request_hash, timeout, expires_at)
	SELECT id, host, runtime, 'warm', 'creating', $1, tickets[i], templates[i], $3, $4, $5, $6,
		coalesce(envs[i], '{}'), coalesce(metadatas[i], '{}'), on_timeouts[i], options[i], networks[i], nullif(keys[i], ''), hashes[i],
		least(timeouts[i], lifetime), now() + least(timeouts[i], lifetime)
	FROM paired, r WHERE (SELECT count(*) FROM told) > 0
	RETURNING ticket, id, seq, state, host, generation, runtime, source, created_at, assigned_at, expires_at`

// lockUse is lock_use() without the cost of entering PL/pgSQL.
const lockUse = `SELECT pg_advisory_xact_lock(hashtext('hearth.use'))`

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
	pipeline.Queue(lockUse)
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
		k.tenant, lineage(k.tenant), k.Build, k.VCPUs, k.MemoryMiB, k.DiskMiB, k.runtime,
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

// lineage is a tenant and its ancestors.
func lineage(tenant string) []string {
	paths := []string{""}
	for i := range len(tenant) {
		if tenant[i] == '/' {
			paths = append(paths, tenant[:i])
		}
	}
	return slices.Compact(append(paths, tenant))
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
