package store_test

import (
	"context"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/hearth-sandbox/hearth/internal/node/pgtest"
	"github.com/hearth-sandbox/hearth/store"
)

// requirePassword has the server, which trusts everyone else, ask one role for its password.
func requirePassword(t *testing.T, db pgtest.DB, role string) {
	var path string
	db.SQL(t, "SHOW hba_file", &path)
	rules, err := os.ReadFile(path)
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(path, append([]byte("local all "+role+" scram-sha-256\n"), rules...), 0))
	db.SQL(t, "SELECT pg_reload_conf()")
}

func TestARotatedPasswordNeedsNoRestart(t *testing.T) {
	db := pgtest.NewEmpty(t)
	db.SQL(t, "CREATE ROLE rotating SUPERUSER LOGIN PASSWORD 'first'")
	t.Cleanup(func() { db.SQL(t, "DROP OWNED BY rotating CASCADE; DROP ROLE rotating") })
	requirePassword(t, db, "rotating")
	file := filepath.Join(t.TempDir(), "password")
	cfg := store.Config{URL: strings.Replace(db.URL, "//hearth@", "//rotating@", 1), PasswordFile: file}
	_, err := store.OpenWith(t.Context(), cfg, slog.Default())
	require.ErrorIs(t, err, os.ErrNotExist)

	require.NoError(t, os.WriteFile(file, []byte("first\n"), 0o600))
	st, err := store.OpenWith(t.Context(), cfg, slog.Default())
	require.NoError(t, err)
	t.Cleanup(st.Close)
	pgtest.Background(t, func(ctx context.Context) { st.Listen(ctx, "") })
	works := func() bool {
		if !st.Listening() {
			return false
		}
		_, err := st.Floor(t.Context()) // it needs both a pool and the listener
		return err == nil
	}
	require.Eventually(t, works, 10*time.Second, 20*time.Millisecond)

	db.SQL(t, "ALTER ROLE rotating PASSWORD 'second'")
	db.SQL(t, "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE usename = 'rotating'")
	require.Never(t, works, 300*time.Millisecond, 50*time.Millisecond)
	require.NoError(t, os.WriteFile(file, []byte("second\n"), 0o600))
	require.Eventually(t, works, 20*time.Second, 20*time.Millisecond)
}
