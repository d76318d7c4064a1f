package harness

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/hearth-sandbox/hearth/internal/lib/ident"
)

// Postmaster is the private database's lock file: line 0 is its pid and line 4 its socket's folder.
func (n *Node) Postmaster(t *testing.T) []string {
	t.Helper()
	text, err := os.ReadFile(n.Dir + "/postgres/data/postmaster.pid")
	require.NoError(t, err)
	return strings.Split(string(text), "\n")
}

func (n *Node) DatabaseURL(t *testing.T) string {
	return "postgres://hearth@/postgres?host=" + n.Postmaster(t)[4]
}

// NewDatabase makes an empty one on this node's server, for another cluster.
func (n *Node) NewDatabase(t *testing.T) string {
	name := "test_" + ident.New()
	n.SQL(t, "CREATE DATABASE "+name)
	return strings.Replace(n.DatabaseURL(t), "/postgres?", "/"+name+"?", 1)
}

// SQL runs a statement and scans its one row, if into is given.
func (n *Node) SQL(t *testing.T, statement string, into ...any) {
	t.Helper()
	conn, err := pgx.Connect(ctx, n.DatabaseURL(t))
	require.NoError(t, err)
	defer conn.Close(ctx)
	if len(into) == 0 {
		_, err = conn.Exec(ctx, statement)
	} else {
		err = conn.QueryRow(ctx, statement).Scan(into...)
	}
	require.NoError(t, err)
}

func (n *Node) WarmIDs(t *testing.T) (ids []string) {
	n.SQL(t, `SELECT coalesce(array_agg(id ORDER BY seq), '{}') FROM warm`, &ids)
	return ids
}

// MachineName is what a node calls its cgroup and its folder in /run.
func (n *Node) MachineName(t *testing.T) string {
	return filepath.Base(filepath.Dir(n.Postmaster(t)[4]))
}

func (n *Node) RequireCountedUseIsReal(t *testing.T) {
	t.Helper()
	var wrong int
	n.SQL(t, `SELECT count(*) FROM tenants t WHERE (used_sandboxes, used_vcpus, used_memory_mib) <> (
		SELECT count(*), coalesce(sum(vcpus), 0), coalesce(sum(memory_mib), 0) FROM sandboxes
		WHERE state NOT IN ('lost', 'deleted', 'suspended') AND within(tenant, t.path))
		OR used_bytes <> (SELECT coalesce(sum(stored_bytes), 0) FROM (
				SELECT tenant, stored_bytes, released_at FROM builds
				UNION ALL SELECT tenant, stored_bytes, released_at FROM volumes
			) s WHERE released_at IS NULL AND within(tenant, t.path))`, &wrong)
	require.Zero(t, wrong)
}
