package store_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hearth-sandbox/hearth/internal/model"
	"github.com/hearth-sandbox/hearth/internal/node/pgtest"
)

// The tables are not analyzed, as after a sudden growth.
func TestLookingForMovesIgnoresTheSandboxesThatHaveNone(t *testing.T) {
	db := pgtest.New(t)
	st := db.Open(t, "")
	for host := range 10 {
		row := model.Host{ID: fmt.Sprint(host), Runtime: "gvisor", FreeMiB: 1024}
		require.NoError(t, st.Heartbeat(t.Context(), row, time.Hour))
	}
	db.SQL(t, `
		INSERT INTO sandboxes (id, tenant, state, host, ticket, runtime, source, template, build,
			vcpus, memory_mib, disk_mib, env, metadata, on_timeout, options, request_hash, timeout, expires_at)
		SELECT h.id || '.' || n, '', 'running', h.id, '', 'gvisor', 'warm', 'base', 'base',
			1, 256, 64, '{}', '{}', 'delete', '{}', '', '1 h', now() + '1 h'
		FROM generate_series(1, 100) n, hosts h;
		CREATE OR REPLACE FUNCTION explain_volumes(ids text[]) RETURNS text LANGUAGE plpgsql STABLE AS $$
			BEGIN RAISE 'a host was sought for a sandbox that is not moving'; END $$`)
	due, err := st.DueMoves(t.Context())
	require.NoError(t, err)
	assert.Empty(t, due)
}
