package placement

import (
	"context"
	"log/slog"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/internal/lib/fault"
	"github.com/hearth-sandbox/hearth/internal/lib/ident"
	"github.com/hearth-sandbox/hearth/internal/model"
	"github.com/hearth-sandbox/hearth/internal/node/pgtest"
	"github.com/hearth-sandbox/hearth/store"
)

func requireCode(t *testing.T, code string, err error) {
	t.Helper()
	require.True(t, fault.Is(err, code), "want %s, got %v", code, err)
}

// A request is checked against a node's memory of the catalog, and may then wait for its turn or for room.
func TestACreateIsRefusedIfWhatItNamesWasDeletedMeanwhile(t *testing.T) {
	db := pgtest.New(t)
	st := addHost(t, db, "a", 3, true)
	p := newPlacer(t, db, time.Minute)

	volume := store.Volume{ID: ident.New(), Name: "data", Limit: 1}
	require.NoError(t, st.AddVolume(t.Context(), model.System, volume))
	withVolume := newClaim()
	withVolume.Sandbox.Options.Volumes = []model.Mount{{ID: volume.ID, Name: volume.Name, Path: "/data"}}
	sb, err := p.Create(t.Context(), withVolume)
	require.NoError(t, err)
	assert.Equal(t, "warm", sb.Source)
	db.SQL(t, `UPDATE sandboxes SET state = 'deleted', deleted_at = now()`)
	require.NoError(t, st.DeleteVolume(t.Context(), model.System, &volume))
	_, err = p.Create(t.Context(), withVolume)
	requireCode(t, apitype.CodeNotFound, err)
	assert.ErrorContains(t, err, `volume "data"`)

	ofTenant := newClaim()
	ofTenant.Sandbox.Tenant = "gone"
	_, err = p.Create(t.Context(), ofTenant)
	requireCode(t, apitype.CodeNotFound, err)
	assert.ErrorContains(t, err, `tenant "gone"`)

	fromBuild := newClaim()
	fromBuild.Sandbox.StartPoint = ident.New()
	offer := store.Warm{ID: ident.New(), Host: "a", Runtime: "gvisor", Spec: fromBuild.Sandbox.Spec}
	require.NoError(t, st.AddWarm(t.Context(), offer))
	_, err = p.Create(t.Context(), fromBuild)
	requireCode(t, apitype.CodeTemplateNotFound, err)
}

// A node that is stopped keeps its connections open, and Postgres waits for it.
func TestCreatesRecoverFromANodeThatStalledWithTheLock(t *testing.T) {
	for name, stall := range map[string]func(context.Context, *pgx.Conn) error{
		"idle in a transaction": func(ctx context.Context, conn *pgx.Conn) error {
			_, err := conn.Exec(ctx, `BEGIN; SELECT lock_use()`)
			return err
		},
		"halfway through a pipeline": func(ctx context.Context, conn *pgx.Conn) error {
			pipeline := conn.PgConn().StartPipeline(ctx)
			pipeline.SendQueryParams(`SELECT lock_use()`, nil, nil, nil, nil)
			pipeline.SendFlushRequest()
			if err := pipeline.Flush(); err != nil {
				return err
			}
			_, err := pipeline.GetResults()
			return err
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			db := pgtest.New(t)
			addHost(t, db, "a", 1, true)
			p := newPlacer(t, db, time.Minute)
			conn, err := pgx.Connect(t.Context(), db.URL)
			require.NoError(t, err)
			defer conn.PgConn().Conn().Close()
			require.NoError(t, stall(t.Context(), conn))

			start := time.Now()
			_, err = p.Create(t.Context(), newClaim())
			require.NoError(t, err)
			assert.Greater(t, time.Since(start), time.Second, "the lock was not held")
			assert.Less(t, time.Since(start), 5*time.Second)
		})
	}
}

func TestCreatesFailSoonWhilePostgresIsFrozen(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	addHost(t, db, "a", 5, true)
	proxy := db.Proxy(t)
	p := newPlacer(t, proxy.DB, time.Minute)
	_, err := p.Create(t.Context(), newClaim())
	require.NoError(t, err)

	thaw := proxy.Freeze()
	defer thaw()
	for _, limit := range []time.Duration{4 * time.Second, time.Second} {
		start := time.Now()
		_, err = p.Create(t.Context(), newClaim())
		requireCode(t, apitype.CodeUnavailable, err)
		assert.Less(t, time.Since(start), limit)
	}
	start := time.Now()
	_, err = p.store.Hosts(t.Context(), "")
	requireCode(t, apitype.CodeUnavailable, err)
	assert.Less(t, time.Since(start), time.Second)

	thaw()
	require.Eventually(t, func() bool {
		_, err := p.Create(t.Context(), newClaim())
		return err == nil
	}, 5*time.Second, 50*time.Millisecond)
}

func TestAnImpatientNodeLeavesAnotherNodesStartAlone(t *testing.T) {
	db := pgtest.New(t)
	host := addHost(t, db, "a", 0, false)
	db.SQL(t, `UPDATE hosts SET free_mib = 1024`)
	assigned := make(chan string, maxFailures)
	host.On(store.Assign, func(ids []string) { assigned <- ids[0] })
	patient := newPlacer(t, db, time.Minute)
	created := make(chan error, 1)
	go func() {
		_, err := patient.Create(t.Context(), newClaim())
		created <- err
	}()
	id := <-assigned

	cfg := Config{AckTimeout: time.Nanosecond, StartTimeout: time.Nanosecond}
	impatient := New(cfg, host, slog.Default(), prometheus.NewRegistry())
	require.NoError(t, impatient.sweep(t.Context()))
	rows, err := host.Acknowledge(t.Context(), "a", []string{id}, []int{1}, "")
	require.NoError(t, err)
	require.Len(t, rows, 1)
	require.NoError(t, <-created)
}
