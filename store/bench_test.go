package store_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/hearth-sandbox/hearth/internal/lifecycle"
	"github.com/hearth-sandbox/hearth/internal/model"
	"github.com/hearth-sandbox/hearth/internal/node/pgtest"
	"github.com/hearth-sandbox/hearth/store"
)

// The rows are synthetic: a million audit entries and 100,000 past sandboxes over 1,000 tenants, and 2,000 live ones.
func BenchmarkQueriesWithALongPast(b *testing.B) {
	db := pgtest.New(b)
	st := db.Open(b, "")
	db.SQL(b, `INSERT INTO audit (at, tenant, actor, action, target, outcome)
			SELECT now() - (1000000 - n) * interval '1 s', 't' || n % 50 || '/' || n % 1000, 'key' || n % 997,
				CASE WHEN n % 100000 = 0 THEN 'key.revoke'
					ELSE (ARRAY['sandbox.create', 'command.run', 'sandbox.delete'])[n % 3 + 1] END,
				's' || n / 10, CASE WHEN n % 499 = 0 THEN 'denied' ELSE 'ok' END
			FROM generate_series(1, 1000000) n;
		INSERT INTO sandboxes (id, tenant, state, host, ticket, runtime, source, template, build,
				vcpus, memory_mib, disk_mib, env, metadata, on_timeout, options, request_hash,
				timeout, expires_at, released_at, deleted_at)
			SELECT 's' || n, 't' || n % 50 || '/' || n % 1000, CASE WHEN n % 51 = 0 THEN 'running' ELSE 'deleted' END,
				'h', '', 'gvisor', 'warm', 'base', 'base',
				1, 512, 64, '{}', jsonb_build_object('n', n::text), 'delete',
				jsonb_build_object('owner', 'o' || n % 53), '',
				'1 h', now(), CASE WHEN n % 51 > 0 THEN now() END, CASE WHEN n % 51 > 0 THEN now() END
			FROM generate_series(1, 102000) n;
		INSERT INTO runs SELECT tenant, 1, 512, now() - interval '1 h', now(), id FROM sandboxes;
		ANALYZE`)
	longAgo := time.Now().Add(-240 * time.Hour)
	audit := func(f store.AuditFilter) func() error {
		f.Limit = 101
		return func() error { _, err := st.Entries(b.Context(), f); return err }
	}
	list := func(f store.SandboxFilter) func() error {
		f.Limit = 101
		return func() error { _, err := st.Sandboxes(b.Context(), f); return err }
	}
	ended := []lifecycle.State{lifecycle.Lost, lifecycle.Deleted}
	usage := func(f store.UsageFilter) func() error {
		f.To = time.Now()
		f.Limit = 200_000
		return func() error { _, err := st.Usage(b.Context(), f); return err }
	}
	for name, query := range map[string]func() error{
		"audit/all":              audit(store.AuditFilter{}),
		"audit/subtree":          audit(store.AuditFilter{Scope: "t7"}),
		"audit/leaf":             audit(store.AuditFilter{Scope: "t7/507"}),
		"audit/no-match":         audit(store.AuditFilter{Scope: "none"}),
		"audit/rare-action":      audit(store.AuditFilter{Scope: "t7", Action: "key.revoke"}),
		"audit/leaf-action":      audit(store.AuditFilter{Scope: "t7/507", Action: "sandbox.create"}),
		"audit/leaf-denied":      audit(store.AuditFilter{Scope: "t7/507", Outcome: "denied"}),
		"audit/target":           audit(store.AuditFilter{Target: "s5"}),
		"audit/deep-page":        audit(store.AuditFilter{Scope: "t7", Before: 5000}),
		"audit/long-ago":         audit(store.AuditFilter{Until: longAgo}),
		"audit/leaf-long-ago":    audit(store.AuditFilter{Scope: "t7/507", Action: "command.run", Until: longAgo}),
		"audit/subtree-long-ago": audit(store.AuditFilter{Scope: "t7", Until: time.Now().Add(-120 * time.Hour)}),
		"list/all":               list(store.SandboxFilter{}),
		"list/leaf":              list(store.SandboxFilter{Scope: model.Scope{Tenant: "t7/507"}}),
		"list/metadata":          list(store.SandboxFilter{Metadata: map[string]string{"n": "51"}}),
		"ended/all":              list(store.SandboxFilter{States: ended}),
		"ended/leaf":             list(store.SandboxFilter{States: ended, Scope: model.Scope{Tenant: "t7/507"}}),
		"ended/owner":            list(store.SandboxFilter{States: ended, Scope: model.Scope{Owner: "o7"}}),
		"ended/metadata":         list(store.SandboxFilter{States: ended, Metadata: map[string]string{"n": "5"}}),
		"usage/all":              usage(store.UsageFilter{}),
		"usage/owner":            usage(store.UsageFilter{ByOwner: true}),
		"usage/metadata":         usage(store.UsageFilter{ByMetadata: "n"}),
	} {
		b.Run(name, func(b *testing.B) {
			var worst time.Duration
			for range 10 {
				start := time.Now()
				require.NoError(b, query())
				worst = max(worst, time.Since(start))
			}
			b.ReportMetric(worst.Seconds()*1000, "worst-of-10-ms")
		})
	}
}
