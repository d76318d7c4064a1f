package store_test

import (
	"log/slog"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hearth-sandbox/hearth/internal/lifecycle"
	"github.com/hearth-sandbox/hearth/internal/model"
	"github.com/hearth-sandbox/hearth/internal/node/pgtest"
	"github.com/hearth-sandbox/hearth/store"
)

func TestANodeThatIsTooOldForTheSchemaChangesNothing(t *testing.T) {
	c := newCluster(t)
	id := c.addSandbox(lifecycle.Running)
	c.exec(`UPDATE routines SET schema_version = schema_version + 1`)

	_, claimErr := c.Claim(t.Context(), []model.Claim{newClaim()})
	_, changeErr := c.Apply(t.Context(), model.System, lifecycle.Lose(id, 1, lifecycle.HostDied))
	for what, err := range map[string]error{
		"a create":    claimErr,
		"a loss":      changeErr,
		"a heartbeat": c.Heartbeat(t.Context(), model.Host{ID: "h"}, time.Hour),
		"a tenant":    c.PutTenant(t.Context(), model.System, store.Tenant{Path: "b"}),
		"readiness":   c.Ready(t.Context()),
	} {
		assert.EqualError(t, err, "the database has been migrated by a newer release; upgrade this node", what)
	}
}

func TestAHostThatIsBeingRestartedOrUpgradedIsNotTakenForDead(t *testing.T) {
	db := pgtest.New(t)
	st := db.Open(t, "")
	host := model.Host{ID: "h", FreeMiB: 1024}
	isGivenUp := func() bool {
		require.NoError(t, st.AddWarm(t.Context(), store.Warm{ID: "w", Host: host.ID, Spec: specOf(1)}))
		require.NoError(t, st.LoseDeadHosts(t.Context(), 0))
		held, err := st.Holdings(t.Context(), host.ID)
		require.NoError(t, err)
		return len(held) == 0
	}

	require.NoError(t, st.Heartbeat(t.Context(), host, 0))
	assert.False(t, isGivenUp(), "its daemon has been stopped")
	db.SQL(t, `UPDATE hosts SET away_until = away_until - interval '1 hour'`)
	assert.True(t, isGivenUp(), "it has not come back")

	require.NoError(t, st.Heartbeat(t.Context(), host, time.Hour))
	db.SQL(t, `UPDATE routines SET schema_version = schema_version - 1`)
	migrated, err := store.Open(t.Context(), db.URL, slog.Default())
	require.NoError(t, err)
	migrated.Close()
	cores, err := st.OpenCores(t.Context())
	require.NoError(t, err)
	assert.Zero(t, cores, "it gets no work until it has been upgraded")
	assert.False(t, isGivenUp(), "it has yet to be upgraded")

	require.NoError(t, st.Heartbeat(t.Context(), host, time.Microsecond))
	assert.True(t, isGivenUp(), "it has been upgraded, and has died")
}

func TestNoFunctionKeepsALaterMigrationFromAddingAColumn(t *testing.T) {
	db := pgtest.New(t)
	// Older versions of Postgres let these pass, so the catalog is asked too.
	var parsedBodies []string
	db.SQL(t, `
		SELECT ARRAY(SELECT p.proname::text FROM pg_proc p JOIN pg_class c ON c.reltype = ANY (p.proargtypes)
			WHERE p.pronamespace = 'public'::regnamespace AND p.prosqlbody IS NOT NULL)`, &parsedBodies)
	assert.Empty(t, parsedBodies)
	db.SQL(t, `DO $$
		DECLARE name text;
		BEGIN
			FOR name IN SELECT tablename FROM pg_tables WHERE schemaname = 'public' LOOP
				EXECUTE format('ALTER TABLE %I ADD added integer NOT NULL DEFAULT 1', name);
			END LOOP;
		END $$`)
}
