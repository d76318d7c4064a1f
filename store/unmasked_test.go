package store_test

import (
	"log/slog"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"
	"github.com/pressly/goose/v3"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hearth-sandbox/hearth/internal/node/pgtest"
	"github.com/hearth-sandbox/hearth/migrations"
	"github.com/hearth-sandbox/hearth/store"
)

func TestCredentialsThatSchema8HasStoredAreMasked(t *testing.T) {
	db := pgtest.NewEmpty(t)
	cfg, err := pgx.ParseConfig(db.URL)
	require.NoError(t, err)
	sqlDB := stdlib.OpenDB(*cfg)
	defer sqlDB.Close()
	provider, err := goose.NewProvider(goose.DialectPostgres, sqlDB, migrations.FS)
	require.NoError(t, err)
	_, err = provider.UpTo(t.Context(), 8)
	require.NoError(t, err)
	db.SQL(t, `
		INSERT INTO commands (sandbox, at, command_id, line, guest_user, actor)
		SELECT 's', now(), n, repeat('x', 1000) || ' --token hunter2 ' || n, '', '' FROM generate_series(1, 1000) n;
		INSERT INTO decisions (sandbox, at, kind, target, allowed, rule)
		VALUES ('s', now(), 'http', 'GET host/bot1:hunter2', true, '');
		INSERT INTO builds (id, tenant, kind, status, error, names, sandbox, host, shared, runtime, cpu_features,
			vcpus, memory_mib, disk_mib, stored_bytes, artifacts, setup)
		VALUES ('b', '', 'template', 'failed', 'password=hunter2', '{}', '', '', false, '', '{}',
			1, 1, 1, 0, '{}', '{}');
		INSERT INTO build_logs VALUES ('b', 1, now(), 'https://me:hunter2@host');
		INSERT INTO webhooks (id, tenant, url, events, after_event) VALUES ('w', '', 'https://host', '{}', 0);
		INSERT INTO deliveries (webhook, at, type, tenant, subject, detail, error)
		VALUES ('w', now(), '', '', '', '', 'Post "https://host?token=hunter2": EOF')`)

	st, err := store.Open(t.Context(), db.URL, slog.Default())
	require.NoError(t, err)
	defer st.Close()
	for more := true; more; {
		more, err = st.MaskOldRows(t.Context())
		require.NoError(t, err)
	}
	var plain, masked int
	db.SQL(t, `
		SELECT count(*) FILTER (WHERE line LIKE '%hunter2%'), count(*) FILTER (WHERE line LIKE '%***%')
		FROM (SELECT line FROM commands UNION SELECT target FROM decisions UNION SELECT error FROM builds
			UNION SELECT text FROM build_logs UNION SELECT error FROM deliveries) logs`, &plain, &masked)
	assert.Zero(t, plain)
	assert.Equal(t, 1004, masked)
}
