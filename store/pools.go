package store

import (
	"context"

	"github.com/jackc/pgx/v5"

	"github.com/hearth-sandbox/hearth/internal/model"
)

// Pools lists every pool, with the start point that its template names now.
func (s *Store) Pools(ctx context.Context) ([]model.Pool, error) { return s.listPools(ctx, true) }

// PoolBounds is Pools without Ready, whose cost grows with the fleet.
func (s *Store) PoolBounds(ctx context.Context) ([]model.Pool, error) { return s.listPools(ctx, false) }

func (s *Store) listPools(ctx context.Context, countReady bool) ([]model.Pool, error) {
	return query(ctx, s.db, pgx.RowToStructByPos[model.Pool], `
		SELECT p.tenant, p.template, v.build, p.vcpus, p.memory_mib, p.disk_mib, p.min, p.max,
			(SELECT count(*) FROM warm w JOIN hosts h ON h.id = w.host AND h.lease_until > now()
				WHERE @count_ready
					AND (w.build, w.vcpus, w.memory_mib, w.disk_mib) = (v.build, p.vcpus, p.memory_mib, p.disk_mib)),
			CASE WHEN NOT b.shared THEN b.host ELSE '' END, v.next
		FROM pools p LEFT JOIN tags t ON (t.tenant, t.name) = (p.tenant, p.template),
			LATERAL (VALUES (coalesce(t.build, p.template), false), (t.next, true)) v (build, next)
			LEFT JOIN builds b ON b.id = v.build
		WHERE v.build IS NOT NULL
		ORDER BY p.tenant, p.template, p.vcpus, p.memory_mib, p.disk_mib, v.next`, args{"count_ready": countReady})
}

const insertPool = `
	INSERT INTO pools (tenant, template, vcpus, memory_mib, disk_mib, min, max)
	VALUES (@tenant, @template, @vcpus, @memory_mib, @disk_mib, @min, @max)
	ON CONFLICT (tenant, template, vcpus, memory_mib, disk_mib) `

func poolArgs(p model.Pool) args {
	return args{
		"tenant": p.Tenant, "template": p.Template,
		"vcpus": p.VCPUs, "memory_mib": p.MemoryMiB, "disk_mib": p.DiskMiB, "min": p.Min, "max": p.Max,
	}
}

// PutPool sets a pool's bounds.
func (s *Store) PutPool(ctx context.Context, who model.Actor, p model.Pool) error {
	entry := model.Entry{Actor: who, Tenant: p.Tenant, Action: "pool.set", Target: p.Template}
	return s.changeCatalog(ctx, entry, func(tx querier) error {
		if err := requireTenant(ctx, tx, p.Tenant); err != nil {
			return err
		}
		return exec(ctx, tx, insertPool+`DO UPDATE SET min = @min, max = @max`, poolArgs(p))
	})
}

// DefaultPool creates a pool unless it exists.
func (s *Store) DefaultPool(ctx context.Context, p model.Pool) error {
	return exec(ctx, s.db, insertPool+`DO NOTHING RETURNING `+catalogChanged, poolArgs(p))
}
