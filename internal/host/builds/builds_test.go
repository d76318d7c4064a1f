package builds

import (
	"context"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/internal/host/build"
	"github.com/hearth-sandbox/hearth/internal/host/clonefs"
	"github.com/hearth-sandbox/hearth/internal/host/disk"
	"github.com/hearth-sandbox/hearth/internal/host/images"
	"github.com/hearth-sandbox/hearth/internal/host/instance"
	"github.com/hearth-sandbox/hearth/internal/host/layers"
	"github.com/hearth-sandbox/hearth/internal/host/network"
	"github.com/hearth-sandbox/hearth/internal/host/records"
	"github.com/hearth-sandbox/hearth/internal/host/sandboxes"
	"github.com/hearth-sandbox/hearth/internal/hostrpc"
	"github.com/hearth-sandbox/hearth/internal/lib/fault"
	"github.com/hearth-sandbox/hearth/internal/lifecycle"
	"github.com/hearth-sandbox/hearth/internal/model"
	"github.com/hearth-sandbox/hearth/internal/node/hosttest"
	"github.com/hearth-sandbox/hearth/internal/node/pgtest"
	"github.com/hearth-sandbox/hearth/internal/recipe"
	"github.com/hearth-sandbox/hearth/snapshot"
	"github.com/hearth-sandbox/hearth/store"
)

func TestMain(m *testing.M) { pgtest.Main(m) }

type fixture struct {
	*hosttest.Cluster
	*Service
}

// newFixture is good for builds that end before a step needs a sandbox.
func newFixture(t *testing.T) fixture {
	c := hosttest.NewCluster(t)
	artifacts, err := snapshot.Open(t.TempDir())
	require.NoError(t, err)
	builder := &build.Builder{Dir: t.TempDir(), Artifacts: artifacts, Puller: &layers.Puller{Index: c.Control}}
	d := hosttest.NewDaemon(t)
	logs := records.New(d, c.Control)
	policies := network.New(d, network.Config{Control: c.Control, Records: logs})
	require.NoError(t, policies.ReadCeilings(t.Context()))
	return fixture{c, New(d, Config{
		Host:      hosttest.Host,
		Control:   c.Control,
		Builder:   builder,
		Artifacts: artifacts,
		Disk:      disk.NewMonitor(d, builder.Dir, new(clonefs.FS)),
		Gateway:   hosttest.NewGateway(t),
		Images:    images.New(d, images.Config{Control: c.Control, Launcher: &instance.Launcher{Artifacts: artifacts}}),
		Network:   policies,
		Records:   logs,
		Sandboxes: sandboxes.New(d, sandboxes.Config{Control: c.Control, Network: policies}),
	})}
}

func (f fixture) addWaiting(t *testing.T) string {
	return f.AddStartPoint(t, model.StartPoint{Status: model.Waiting, Names: []string{"app:latest"}})
}

func (f fixture) row(t *testing.T, id string) *model.StartPoint {
	b, err := f.Store.StartPoint(t.Context(), id)
	require.NoError(t, err)
	return b
}

func TestTheQueueIsBoundedAndAStopFailsWhatWaits(t *testing.T) {
	f := newFixture(t)
	for range maxRunning {
		f.running <- struct{}{}
	}
	start := func(id string) error { return f.StartBuild(t.Context(), model.System, id, hostrpc.BuildOrder{}) }
	queued := []string{f.addWaiting(t)}
	require.NoError(t, start(queued[0]))
	assert.True(t, fault.Is(start(queued[0]), apitype.CodeConflict), "a build starts once")
	for len(queued) < maxUnfinished {
		id := f.addWaiting(t)
		require.NoError(t, start(id))
		queued = append(queued, id)
	}
	extra := f.addWaiting(t)
	assert.True(t, fault.Is(start(extra), apitype.CodeNoCapacity))
	assert.Equal(t, model.Waiting, f.row(t, extra).Status, "it can be started later")

	f.daemon.Stop()
	for _, id := range queued {
		assert.Equal(t, model.BuildFailed, f.row(t, id).Status)
	}
	assert.Contains(t, f.row(t, queued[0]).Error, "restarting")
	assert.Zero(t, f.unfinished.Load())
}

func TestAFailedBuildSaysWhyAndFreesItsTurn(t *testing.T) {
	f := newFixture(t)
	lostImage := f.AddStartPoint(t, model.StartPoint{Setup: model.Setup{Image: "absent"}})
	registry := &apitype.RegistryAuth{Username: "user", Password: "${secret:absent}"}
	for why, order := range map[string]hostrpc.BuildOrder{
		"is not on the build's host": {Recipe: recipe.Recipe{Archive: "never-sent"}},
		"has been deleted":           {Parent: "absent"},
		"cannot get the image":       {Parent: lostImage},
		"there is no secret":         {Recipe: recipe.Recipe{Image: "127.0.0.1:1/app", Registry: registry}},
	} {
		id := f.addWaiting(t)
		require.NoError(t, f.StartBuild(t.Context(), model.System, id, order))
		hosttest.Eventually(t, "the build has ended", func() bool { return f.unfinished.Load() == 0 })
		row := f.row(t, id)
		assert.Equal(t, model.BuildFailed, row.Status)
		assert.Contains(t, row.Error, why)
		assert.NotContains(t, row.Error, f.cfg.Artifacts.Path("", ""))
	}
}

// lostAnswer carries out the first BeginBuild and reports an outage.
type lostAnswer struct {
	hostrpc.BuildControl
	lost atomic.Bool
}

func (c *lostAnswer) BeginBuild(ctx context.Context, id string) (bool, error) {
	begun, err := c.BuildControl.BeginBuild(ctx, id)
	if c.lost.CompareAndSwap(false, true) {
		return false, fault.New(apitype.CodeUnavailable, "the database is unavailable")
	}
	return begun, err
}

func TestABuildWhoseStartGotNoAnswerDoesNotStayBuilding(t *testing.T) {
	f := newFixture(t)
	f.cfg.Control = &lostAnswer{BuildControl: f.Control}
	id := f.addWaiting(t)
	err := f.StartBuild(t.Context(), model.System, id, hostrpc.BuildOrder{})
	require.True(t, fault.Is(err, apitype.CodeUnavailable), err)
	hosttest.Eventually(t, "the build has failed", func() bool { return f.row(t, id).Status == model.BuildFailed })
}

func TestTheSandboxOfABuildGoesOnceTheBuildHasEnded(t *testing.T) {
	f := newFixture(t)
	id := f.AddStartPoint(t, model.StartPoint{Status: model.Building})
	spec := model.Spec{StartPoint: id, Shape: hosttest.Spec.Shape}
	builder := f.Acknowledge(t, f.Assign(t, model.Sandbox{Spec: spec, Options: model.Options{Builder: true}}))
	other := f.Acknowledge(t, f.Assign(t, model.Sandbox{}))
	require.NoError(t, f.Store.Sweep(t.Context(), time.Hour))
	require.Equal(t, lifecycle.Running, f.Sandbox(t, builder.ID).State)

	require.NoError(t, f.Control.FailBuild(t.Context(), id, "an outage"))
	require.NoError(t, f.Store.Sweep(t.Context(), time.Hour))
	assert.Equal(t, lifecycle.Deleted, f.Sandbox(t, builder.ID).State)
	assert.Equal(t, lifecycle.Running, f.Sandbox(t, other.ID).State)
}

func TestARestartFailsOnlyThisHostsBuildsInProgress(t *testing.T) {
	f := newFixture(t)
	ours := f.AddStartPoint(t, model.StartPoint{Status: model.Building})
	theirs := f.AddStartPoint(t, model.StartPoint{Status: model.Building, Host: "other"})
	waiting := f.addWaiting(t)
	require.NoError(t, f.FailInterrupted(t.Context()))
	assert.Equal(t, "its host restarted", f.row(t, ours).Error)
	assert.Equal(t, model.Building, f.row(t, theirs).Status)
	assert.Equal(t, model.Waiting, f.row(t, waiting).Status)
}

func TestUploadsAreEachTenantsOwn(t *testing.T) {
	f := newFixture(t)
	require.NoError(t, f.Store.PutTenant(t.Context(), model.System, store.Tenant{Path: "acme/team"}))
	require.NoError(t, f.PutUpload(t.Context(), "acme", "context", strings.NewReader("data")))
	for tenant, want := range map[string]bool{"acme": true, "acme/team": false, "": false} {
		has, err := f.HasUpload(t.Context(), tenant, "context")
		require.NoError(t, err)
		assert.Equal(t, want, has, "tenant %q", tenant)
	}
}

func TestALaterTenantOfTheSamePathInheritsNoUpload(t *testing.T) {
	f := newFixture(t)
	acme := store.Tenant{Path: "acme"}
	require.NoError(t, f.Store.PutTenant(t.Context(), model.System, acme))
	require.NoError(t, f.PutUpload(t.Context(), "acme", "context", strings.NewReader("data")))
	require.NoError(t, f.Store.PutTenant(t.Context(), model.System, acme))
	has, err := f.HasUpload(t.Context(), "acme", "context")
	require.NoError(t, err)
	assert.True(t, has, "new limits do not make a new tenant")

	require.NoError(t, f.Store.DeleteTenant(t.Context(), model.System, "acme"))
	require.NoError(t, f.Store.PutTenant(t.Context(), model.System, acme))
	has, err = f.HasUpload(t.Context(), "acme", "context")
	require.NoError(t, err)
	assert.False(t, has)

	id := f.AddStartPoint(t, model.StartPoint{Tenant: "acme", Status: model.Waiting, Names: []string{"app:latest"}})
	order := hostrpc.BuildOrder{Recipe: recipe.Recipe{Archive: "context"}}
	require.NoError(t, f.StartBuild(t.Context(), model.System, id, order))
	hosttest.Eventually(t, "the build has ended", func() bool { return f.unfinished.Load() == 0 })
	assert.Contains(t, f.row(t, id).Error, "is not on the build's host")
}

// leavingCaller ends a request just as its build is being begun.
type leavingCaller struct {
	hostrpc.ControlPlane
	leave func()
}

func (c leavingCaller) BeginBuild(ctx context.Context, id string) (bool, error) {
	c.leave()
	return c.ControlPlane.BeginBuild(ctx, id)
}

func TestAPullThatOthersShareOutlivesTheRequestThatStartsIt(t *testing.T) {
	f := newFixture(t)
	for range maxRunning {
		f.running <- struct{}{}
	}
	request, leave := context.WithCancel(t.Context())
	defer leave()
	f.cfg.Control = leavingCaller{f.Control, leave}
	id := f.addWaiting(t)
	require.NoError(t, f.StartBuild(request, model.System, id, hostrpc.BuildOrder{}))
	assert.Equal(t, model.Building, f.row(t, id).Status)
}
