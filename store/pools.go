package store

import (
	"context"

	"github.com/jackc/pgx/v5"
)

// BaseBuild is the built-in template's name, and its build's: every host makes that one for itself.
const BaseBuild = "base"

// Pool is how many sandboxes each host keeps warm for a template at one size.
type Pool struct {
	Tenant, Template string
	Spec
	Min, Max int
	// Ready is only read, and counts all live hosts.
	Ready int
}

// Pools lists every pool, with the build that its template names now.
func (s *Store) Pools(ctx context.Context) ([]Pool, error) {
	return query(ctx, s.db, pgx.RowToStructByPos[Pool], `SELECT p.tenant, p.template, p.template, p.vcpus, p.memory_mib, p.disk_mib, p.min, p.max,
			(SELECT count(*) FROM warm w JOIN hosts h ON h.id = w.host AND h.lease_until > now()
			 WHERE (w.build, w.vcpus, w.memory_mib, w.disk_mib) = (p.template, p.vcpus, p.memory_mib, p.disk_mib))
		FROM pools p ORDER BY 1, 2, 4, 5, 6`)
}

const insertPool = `INSERT INTO pools (tenant, template, vcpus, memory_mib, disk_mib, min, max) VALUES ($1, $2, $3, $4, $5, $6, $7)
	ON CONFLICT (tenant, template, vcpus, memory_mib, disk_mib) `

func (p Pool) args() []any {
	return []any{p.Tenant, p.Template, p.VCPUs, p.MemoryMiB, p.DiskMiB, p.Min, p.Max}
}

// PutPool sets a pool's bounds.
func (s *Store) PutPool(ctx context.Context, who Actor, p Pool) error {
	return s.change(ctx, who, p.Tenant, "pool.update", p.Template, func(tx querier) error {
		return exec(ctx, tx, insertPool+`DO UPDATE SET min = $6, max = $7`, p.args()...)
	})
}

// DefaultPool creates a pool unless it exists.
func (s *Store) DefaultPool(ctx context.Context, p Pool) error {
	return exec(ctx, s.db, insertPool+`DO NOTHING RETURNING pg_notify('hearth', 'catalog')`, p.args()...)
}
