package store_test

import (
	"context"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/internal/lib/fault"
	"github.com/hearth-sandbox/hearth/internal/model"
	"github.com/hearth-sandbox/hearth/internal/node/pgtest"
	"github.com/hearth-sandbox/hearth/store"
)

func TestMain(m *testing.M) { pgtest.Main(m) }

func TestNodesMayMigrateTogether(t *testing.T) {
	db := pgtest.NewEmpty(t)
	var wg sync.WaitGroup
	for range 4 {
		wg.Go(func() {
			if st, err := store.Open(t.Context(), db.URL, slog.Default()); assert.NoError(t, err) {
				st.Close()
			}
		})
	}
	wg.Wait()
	var roots int
	db.SQL(t, `SELECT count(*) FROM tenants`, &roots)
	assert.Equal(t, 1, roots)
}

func TestSchemaOfANewerReleaseIsRefused(t *testing.T) {
	db := pgtest.New(t)
	db.Open(t, "")
	db.SQL(t, `INSERT INTO goose_db_version (version_id, is_applied) VALUES (9999, true)`)
	_, err := store.Open(t.Context(), db.URL, slog.Default())
	require.ErrorContains(t, err, "newer release")
}

func TestListenerReturnsAfterItsConnectionIsCut(t *testing.T) {
	db := pgtest.New(t)
	st := db.Open(t, "")
	// This waits for the pools' connections. One that is still being opened outlives a reset, and fails one call.
	_, err := st.Floor(t.Context())
	require.NoError(t, err)
	back := make(chan struct{}, 8)
	st.On(store.Reconnected, func([]string) { back <- struct{}{} })
	db.SQL(t, `SELECT pg_terminate_backend(pid) FROM pg_stat_activity
		WHERE datname = current_database() AND pid <> pg_backend_pid()`)
	<-back
	took, err := st.Floor(t.Context())
	require.NoError(t, err)
	assert.Positive(t, took)
}

func TestWithinAgreesWithItsSQLTwin(t *testing.T) {
	db := pgtest.New(t)
	db.Open(t, "")
	paths := []string{"", "a", "ab", "a/b", "a/b/c", "a_", "b"}
	for _, tenant := range paths {
		for _, scope := range paths {
			var within, inLineage bool
			db.SQL(t, `SELECT within('`+tenant+`', '`+scope+`'), '`+scope+`' = ANY (lineage('`+tenant+`'))`,
				&within, &inLineage)
			want := model.Within(tenant, scope)
			assert.Equal(t, []bool{want, want}, []bool{within, inLineage}, "%q in %q", tenant, scope)
		}
	}
	assert.False(t, model.Within("ab", "a"))
}

func TestOpenTellsADatabaseThatIsDownFromAWrongURL(t *testing.T) {
	db := pgtest.New(t)
	proxy := db.Proxy(t)
	open := func(url string) error {
		_, err := store.OpenWith(t.Context(), store.Config{URL: url, Timeout: 100 * time.Millisecond}, slog.Default())
		require.Error(t, err)
		return err
	}
	for _, wrong := range []string{
		"mysql:/x",
		strings.Replace(db.URL, "/test_", "/absent_", 1),
		strings.Replace(db.URL, "//hearth@", "//nobody@", 1),
	} {
		_, err := store.Open(t.Context(), wrong, slog.Default())
		require.Error(t, err)
		assert.False(t, fault.Is(err, apitype.CodeUnavailable), "%s: %v", wrong, err)
	}
	thaw := proxy.Freeze()
	frozen := open(proxy.DB.URL)
	thaw()
	proxy.Cut()
	for _, err := range []error{frozen, open(proxy.DB.URL), open("postgres://hearth@/x?host=" + t.TempDir())} {
		assert.True(t, fault.Is(err, apitype.CodeUnavailable), err)
	}
}

func TestALongerTimeoutGivesStatementsLongerToo(t *testing.T) {
	db := pgtest.New(t)
	st, err := store.OpenWith(t.Context(), store.Config{URL: db.URL, Timeout: time.Minute}, slog.Default())
	require.NoError(t, err)
	defer st.Close()
	// Eleven seconds are past the limit that the default timeout gives.
	require.NoError(t, st.ExecInTransaction(t.Context(), `SELECT pg_sleep(11)`))
}

func TestADatabaseThatAllowsNoConnectionsIsAnOutage(t *testing.T) {
	db, other := pgtest.New(t), pgtest.New(t)
	st := db.Open(t, "")
	var name string
	db.SQL(t, `SELECT current_database()`, &name)
	other.SQL(t, `ALTER DATABASE `+name+` ALLOW_CONNECTIONS false`)
	other.SQL(t, `SELECT pg_terminate_backend(pid, 10000) FROM pg_stat_activity WHERE datname = '`+name+`'`)

	_, err := store.Open(t.Context(), db.URL, slog.Default())
	assert.True(t, fault.Is(err, apitype.CodeUnavailable), err)
	for range 3 { // the first may meet a connection that has been ended
		_, err = st.Pools(t.Context())
		assert.True(t, fault.Is(err, apitype.CodeUnavailable), err)
	}
	assert.ErrorContains(t, err, "55000")
}

func TestReadyOnlyWhileACreateCanSucceed(t *testing.T) {
	c := newCluster(t)
	awaitReadiness := func(want string) {
		t.Helper()
		require.EventuallyWithT(t, func(t *assert.CollectT) {
			assert.Contains(t, fmt.Sprint(c.Ready(context.Background())), want)
		}, 10*time.Second, 50*time.Millisecond)
	}
	awaitReadiness("<nil>")
	c.exec(`UPDATE hosts SET draining = true`)
	awaitReadiness("no host takes new sandboxes")
	c.exec(`UPDATE hosts SET draining = false, lease_until = now()`)
	awaitReadiness("no host is alive")
	c.heartbeat()
	awaitReadiness("<nil>")
	c.exec(`BEGIN; SELECT lock_use()`)
	awaitReadiness("the database is unavailable")
	awaitReadiness("<nil>") // the check itself ends the stalled session, since an unready node gets no creates
}
