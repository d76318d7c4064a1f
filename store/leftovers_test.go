package store_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/internal/lib/fault"
	"github.com/hearth-sandbox/hearth/internal/lib/ident"
	"github.com/hearth-sandbox/hearth/internal/lifecycle"
	"github.com/hearth-sandbox/hearth/internal/model"
	"github.com/hearth-sandbox/hearth/internal/node/pgtest"
	"github.com/hearth-sandbox/hearth/store"
)

func newFork() *model.StartPoint {
	return &model.StartPoint{
		ID: ident.New(), Tenant: "a", Kind: model.KindFork, Status: model.Built, StoredBytes: 5 << 20,
	}
}

func TestAForkWhoseMakerDiedIsNotChargedAndIsCollected(t *testing.T) {
	c := newCluster(t)
	fork := newFork()
	require.NoError(t, c.AddStartPoint(t.Context(), model.System, fork))
	tenants, err := c.Tenants(t.Context(), "a", "a", 1)
	require.NoError(t, err)
	assert.Zero(t, tenants[0].Use.StorageMiB)

	for minutes, kept := range []bool{true, false} {
		c.exec(`UPDATE builds SET released_at = released_at - $1 * interval '70 s'`, minutes)
		require.NoError(t, c.Sweep(t.Context(), time.Hour))
		row, err := c.StartPoint(t.Context(), fork.ID)
		require.NoError(t, err)
		assert.Equal(t, kept, row != nil)
	}

	limited := store.Tenant{Path: "a", Limits: store.Limits{StorageMiB: new(int64(4))}}
	require.NoError(t, c.PutTenant(t.Context(), model.System, limited))
	assert.True(t, fault.Is(c.AddStartPoint(t.Context(), model.System, newFork()), apitype.CodeLimitExceeded))
}

func TestATagWhoseMoverDiedLosesItsSecondPool(t *testing.T) {
	c := newCluster(t)
	ctx, names := t.Context(), []string{"app:default"}
	addTemplate := func() string {
		b := &model.StartPoint{ID: ident.New(), Tenant: "a", Kind: model.KindTemplate, Status: model.Built}
		require.NoError(t, c.AddStartPoint(ctx, model.System, b))
		return b.ID
	}
	present, next := addTemplate(), addTemplate()
	require.NoError(t, c.MoveTags(ctx, model.System, "a", names, present))
	pool := model.Pool{Tenant: "a", Template: names[0], Spec: specOf(1), Min: 1, Max: 1}
	require.NoError(t, c.PutPool(ctx, model.System, pool))
	pooledAfterSweep := func(stale time.Duration) (builds []string) {
		require.NoError(t, c.Sweep(ctx, stale))
		pools, err := c.Pools(ctx)
		require.NoError(t, err)
		for _, p := range pools {
			builds = append(builds, p.StartPoint)
		}
		return builds
	}

	require.NoError(t, c.AnnounceTags(ctx, "a", names, next, time.Hour))
	assert.Equal(t, []string{present, next}, pooledAfterSweep(0), "the mover's own limit counts")
	require.NoError(t, c.AnnounceTags(ctx, "a", names, next, 0))
	assert.Equal(t, []string{present}, pooledAfterSweep(time.Hour))
}

func TestATenantInheritsNothingFromAnEarlierOneOfItsName(t *testing.T) {
	c := newCluster(t)
	ctx := t.Context()
	c.addSandbox(lifecycle.Lost)
	claim := newClaim()
	claim.Sandbox.IdempotencyKey = "key"
	_, err := c.Claim(ctx, []model.Claim{claim})
	require.NoError(t, err)
	c.perform(lifecycle.ActionAcknowledge, claim.Sandbox.Ticket)
	c.perform(lifecycle.ActionDelete, claim.Sandbox.Ticket)
	failed := &model.StartPoint{ID: ident.New(), Tenant: "a", Kind: model.KindTemplate, Status: model.BuildFailed}
	require.NoError(t, c.AddStartPoint(ctx, model.System, failed))
	secret := store.Secret{ID: ident.New(), Tenant: "a", Name: "s", Sealed: []byte{1}}
	_, err = c.PutSecret(ctx, model.System, secret, nil)
	require.NoError(t, err)

	require.NoError(t, c.DeleteTenant(ctx, model.System, "a"))
	require.NoError(t, c.PutTenant(ctx, model.System, store.Tenant{Path: "a"}))

	listed, err := c.Sandboxes(ctx, store.SandboxFilter{Scope: model.Scope{Tenant: "a"}, Limit: 10})
	require.NoError(t, err)
	assert.Empty(t, listed)
	claim.Sandbox.Ticket = ident.New()
	results, err := c.Claim(ctx, []model.Claim{claim})
	require.NoError(t, err)
	assert.Equal(t, store.Assigned, results[0].Outcome)
	build, err := c.StartPoint(ctx, failed.ID)
	require.NoError(t, err)
	assert.Equal(t, "", build.Tenant, "the build passes to the parent")
	secrets, err := c.Secrets(ctx, model.Scope{Tenant: "a"})
	require.NoError(t, err)
	assert.Empty(t, secrets)
}

// A request that was authenticated before its tenant was deleted may reach the database afterwards.
func TestNothingIsStoredForADeletedTenant(t *testing.T) {
	c := newCluster(t)
	ctx := t.Context()
	require.NoError(t, c.DeleteTenant(ctx, model.System, "a"))
	secret := store.Secret{ID: "s", Tenant: "a", Name: "s", Sealed: []byte{1}}
	_, secretErr := c.PutSecret(ctx, model.System, secret, nil)
	snapshot := &model.StartPoint{ID: "b", Tenant: "a", Kind: model.KindSnapshot, Status: model.Built}
	for what, err := range map[string]error{
		"secret":   secretErr,
		"volume":   c.AddVolume(ctx, model.System, store.Volume{ID: "v", Tenant: "a", Name: "v"}),
		"snapshot": c.AddStartPoint(ctx, model.System, snapshot),
		"key":      c.AddKey(ctx, model.System, store.Key{ID: "k", Hash: []byte{1}, Tenant: "a", Role: "user"}),
		"pool":     c.PutPool(ctx, model.System, model.Pool{Tenant: "a"}),
	} {
		assert.True(t, fault.Is(err, apitype.CodeNotFound), "%s: %v", what, err)
	}
}

func TestALifetimeLimitHoldsInTheStatementThatSetsATimeout(t *testing.T) {
	c := newCluster(t)
	id := c.addSandbox(lifecycle.Running)
	c.exec(`UPDATE tenants SET max_lifetime_seconds = 60`)
	_, err := c.UpdateSandbox(t.Context(), model.System, "a", id, store.SandboxUpdate{Timeout: new(time.Hour)})
	assert.True(t, fault.Is(err, apitype.CodeLimitExceeded), err)
	row, err := c.UpdateSandbox(t.Context(), model.System, "a", id, store.SandboxUpdate{Timeout: new(time.Second)})
	require.NoError(t, err)
	assert.NotNil(t, row)
}

func TestTheListenerBacksOff(t *testing.T) {
	proxy := pgtest.New(t).Proxy(t)
	st := proxy.DB.Open(t, "")
	mend := proxy.Cut()
	time.Sleep(2 * time.Second)
	before := proxy.Accepted.Load()
	time.Sleep(2 * time.Second)
	assert.LessOrEqual(t, proxy.Accepted.Load()-before, int64(6))
	mend()
	require.Eventually(t, st.Listening, 5*time.Second, 10*time.Millisecond)
}
