package store_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hearth-sandbox/hearth/internal/lib/ident"
	"github.com/hearth-sandbox/hearth/internal/model"
	"github.com/hearth-sandbox/hearth/internal/node/hosttest"
)

// catalog builds templates and images without a host.
type catalog struct {
	*hosttest.Cluster
	t *testing.T
}

func newCatalog(t *testing.T) catalog {
	c := catalog{hosttest.NewCluster(t), t}
	require.NoError(t, c.Store.Heartbeat(t.Context(), model.Host{ID: hosttest.Host}, time.Hour))
	return c
}

func (c catalog) stage(name string, layers map[string]int64) *model.StartPoint {
	b := &model.StartPoint{Status: model.Building, Names: []string{name}, SharedBytes: layers}
	b.ID = c.AddStartPoint(c.t, *b)
	for layer := range layers {
		b.Artifacts = append(b.Artifacts, layer)
	}
	require.NoError(c.t, c.Store.StageBuild(c.t.Context(), b))
	return b
}

func (c catalog) build(name string, layers map[string]int64) string {
	b := c.stage(name, layers)
	require.NoError(c.t, c.Store.MoveTags(c.t.Context(), model.System, "", b.Names, b.ID))
	return b.ID
}

func (c catalog) storedBytes(id string) int64 {
	b, err := c.Store.StartPoint(c.t.Context(), id)
	require.NoError(c.t, err)
	return b.StoredBytes
}

func (c catalog) usedMiB() int64 {
	tenants, err := c.Store.Tenants(c.t.Context(), "", "", 1)
	require.NoError(c.t, err)
	return tenants[0].Use.StorageMiB
}

func TestALayerIsChargedOnceForAsLongAsAnyBuildHasIt(t *testing.T) {
	const mib = 1 << 20
	c, ctx := newCatalog(t), t.Context()
	failing := c.stage("failing:1", map[string]int64{"base": 100 * mib, "x": mib})
	first := c.build("first:1", map[string]int64{"base": 100 * mib, "a": 2 * mib})
	second := c.build("second:1", map[string]int64{"base": 100 * mib, "b": 4 * mib})
	require.NoError(t, c.Store.StageBuild(ctx, failing), "a repeat changes nothing")
	assert.EqualValues(t, 107, c.usedMiB())
	assert.EqualValues(t, 2*mib, c.storedBytes(first))

	require.NoError(t, c.Store.CancelBuild(ctx, model.System, failing))
	assert.EqualValues(t, 106, c.usedMiB())
	assert.Error(t, c.Store.MoveTags(ctx, model.System, "", failing.Names, failing.ID), "it moves no tag")
	assert.EqualValues(t, 104*mib, c.storedBytes(second))

	require.NoError(t, c.Store.DeleteTags(ctx, model.System, "", "second"))
	assert.EqualValues(t, 102, c.usedMiB())
	require.NoError(t, c.Store.DeleteTags(ctx, model.System, "", "first"))
	assert.Zero(t, c.usedMiB())
	c.build("again:1", map[string]int64{"base": 100 * mib})
	assert.EqualValues(t, 100, c.usedMiB())
}

func TestOnlyIdleImagesAreForgotten(t *testing.T) {
	c, ctx := newCatalog(t), t.Context()
	ids := map[string]string{}
	all := []string{"idle", "pooled", "running", "named"}
	for _, name := range all {
		ids[name] = c.build(model.ImagePrefix+name, map[string]int64{name: 1})
	}
	pool := model.Pool{Template: model.ImagePrefix + "pooled", Spec: hosttest.Spec}
	require.NoError(t, c.Store.PutPool(ctx, model.System, pool))
	c.Assign(t, model.Sandbox{Spec: model.Spec{StartPoint: ids["running"], Shape: hosttest.Spec.Shape}})
	require.NoError(t, c.Store.MoveTags(ctx, model.System, "", []string{"named:1"}, ids["named"]))
	c.build("template:1", map[string]int64{"template": 1})
	all = append(all, "template")

	refetchable, err := c.Store.Refetchable(ctx, all)
	require.NoError(t, err)
	assert.Equal(t, []string{"idle"}, refetchable)
	require.NoError(t, c.Store.ForgetImages(ctx, hosttest.Host, all))
	images, err := c.Store.Images(ctx, model.Scope{}, "", 10)
	require.NoError(t, err)
	assert.Len(t, images, 3)
	templates, err := c.Store.Tags(ctx, "", "")
	require.NoError(t, err)
	assert.Len(t, templates, 2, "an image is not listed as a template")
}

func TestAPullIsJoinedOnlyWhileItsHostLives(t *testing.T) {
	c, ctx := newCatalog(t), t.Context()
	pull := func() string {
		id, err := c.Store.AddPull(ctx, model.System, &model.StartPoint{
			ID: ident.New(), Kind: model.KindTemplate, Status: model.Waiting, Host: hosttest.Host,
			Names: []string{model.ImagePrefix + "app"},
		}, true)
		require.NoError(t, err)
		return id
	}
	first := pull()
	assert.Equal(t, first, pull())
	require.NoError(t, c.Store.Heartbeat(ctx, model.Host{ID: hosttest.Host}, 0))
	assert.NotEqual(t, first, pull())
}
