package store

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/hearth-sandbox/hearth/internal/model"
)

// Blob is one in a registry, as it is pulled for a tenant.
type Blob struct{ Registry, Digest, Tenant string }

// LayerOf returns the layer that a blob was converted to, or nothing. It prefers a trusted host's word.
// It takes a joined host's only for the tenant that the blob was pulled for, or if that host is the one that asks.
func (s *Store) LayerOf(ctx context.Context, host string, blob Blob) (string, error) {
	layers, err := column[string](ctx, s.db, `
		SELECT layer FROM (
			SELECT layer, 0 FROM blobs WHERE registry = @registry AND digest = @digest
			UNION ALL SELECT layer, CASE WHEN host = @host THEN 1 ELSE 2 END FROM tenant_blobs
			WHERE registry = @registry AND digest = @digest AND (tenant = @tenant OR host = @host)
		) known (layer, rank) ORDER BY rank LIMIT 1`,
		args{"registry": blob.Registry, "digest": blob.Digest, "tenant": blob.Tenant, "host": host})
	if len(layers) == 0 {
		return "", err
	}
	return layers[0], nil
}

// AddLayer records a trusted host's conversion, for every tenant.
func (s *Store) AddLayer(ctx context.Context, blob Blob, layer string) error {
	return exec(ctx, s.db, `
		INSERT INTO blobs (registry, digest, layer) VALUES (@registry, @digest, @layer)
		ON CONFLICT (registry, digest) DO UPDATE SET layer = @layer, seen_at = now() RETURNING `+lazyCommit,
		args{"registry": blob.Registry, "digest": blob.Digest, "layer": layer})
}

// AddLayerForTenant records a joined host's conversion.
func (s *Store) AddLayerForTenant(ctx context.Context, host string, blob Blob, layer string) error {
	return exec(ctx, s.db, `
		INSERT INTO tenant_blobs VALUES (@registry, @digest, @tenant, @host, @layer)
		ON CONFLICT (registry, digest, tenant) DO UPDATE SET layer = @layer, host = @host, seen_at = now()
		RETURNING `+lazyCommit,
		args{"registry": blob.Registry, "digest": blob.Digest, "tenant": blob.Tenant, "host": host, "layer": layer})
}

// sweepBlobs looks at each row once in the time for which a host's cached steps may keep its layer.
func (s *Store) sweepBlobs(ctx context.Context) error {
	const keep = 7 * 24 * time.Hour
	if err := s.sweepUnnamed(ctx, "blobs", "layer", keep); err != nil {
		return err
	}
	return s.sweepUnnamed(ctx, "tenant_blobs", "layer", keep)
}

// sweepUnnamed deletes a table's rows whose artifact no start point names, once their seen_at is older than keep.
func (s *Store) sweepUnnamed(ctx context.Context, table, artifactColumn string, keep time.Duration) error {
	return exec(ctx, s.db, `
		WITH due AS (
			SELECT ctid AS place,
				EXISTS (SELECT FROM builds WHERE artifacts @> ARRAY[`+artifactColumn+` COLLATE "default"]) AS used
			FROM `+table+` WHERE seen_at < now() - @keep::interval LIMIT 1000 FOR UPDATE SKIP LOCKED),
		unused AS (DELETE FROM `+table+` WHERE ctid = ANY (ARRAY(SELECT place FROM due WHERE NOT used)))
		UPDATE `+table+` SET seen_at = now() WHERE ctid = ANY (ARRAY(SELECT place FROM due WHERE used))`,
		args{"keep": keep})
}

// chargeShared adds to a start point's stored bytes those of its SharedBytes that its tenant does not pay for yet.
func chargeShared(ctx context.Context, tx querier, b *model.StartPoint) error {
	if len(b.SharedBytes) == 0 {
		return nil
	}
	artifacts := slices.Collect(maps.Keys(b.SharedBytes))
	sizes := make([]int64, len(artifacts))
	for i, name := range artifacts {
		sizes[i] = b.SharedBytes[name]
	}
	return exec(ctx, tx, `
		WITH charged AS (
			INSERT INTO charges (tenant, artifact, bytes, build)
			SELECT @tenant, artifact, bytes, @id FROM unnest(@artifacts::text[], @sizes::bigint[]) a (artifact, bytes)
			ON CONFLICT DO NOTHING RETURNING bytes)
		UPDATE builds SET stored_bytes = stored_bytes + (SELECT coalesce(sum(bytes), 0) FROM charged) WHERE id = @id`,
		args{"tenant": b.Tenant, "id": b.ID, "artifacts": artifacts, "sizes": sizes})
}

// Refetchable returns those of a host's artifacts that it can lose, and get again from the object store or a registry.
func (s *Store) Refetchable(ctx context.Context, artifacts []string) ([]string, error) {
	return column[string](ctx, s.db, `
		SELECT a FROM unnest(@artifacts::text[]) a
		WHERE (SELECT bool_and(b.shared OR `+isIdleImage+`) FROM builds b WHERE b.artifacts @> ARRAY[a])`,
		args{"artifacts": artifacts})
}
