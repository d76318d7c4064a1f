package collector

import (
	"context"
	"maps"
	"os"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hearth-sandbox/hearth/internal/host/images"
	"github.com/hearth-sandbox/hearth/internal/host/instance"
	"github.com/hearth-sandbox/hearth/internal/lib/ident"
	"github.com/hearth-sandbox/hearth/internal/model"
	"github.com/hearth-sandbox/hearth/internal/node/hosttest"
	"github.com/hearth-sandbox/hearth/internal/node/pgtest"
	"github.com/hearth-sandbox/hearth/snapshot"
)

func TestMain(m *testing.M) { pgtest.Main(m) }
func TestOnlyWhatNothingNeedsIsCollected(t *testing.T) {
	c := hosttest.NewCluster(t)
	d := hosttest.NewDaemon(t)
	artifacts, err := snapshot.Open(t.TempDir())
	require.NoError(t, err)
	imageService := images.New(d, images.Config{
		Control:  c.Control,
		Launcher: &instance.Launcher{Artifacts: artifacts},
		Kit:      "present-kit",
		BuiltIn:  func(context.Context, string) (string, error) { return "present-base", nil },
	})
	_, err = imageService.StartPoint(t.Context(), model.BaseBuild)
	require.NoError(t, err)
	s := New(d, Config{Control: c.Control, Artifacts: artifacts, Images: imageService, Kit: "present-kit"})

	publish := func(kind snapshot.Kind, name string, m snapshot.Manifest) {
		draft, err := artifacts.NewDraft()
		require.NoError(t, err)
		defer draft.Discard()
		require.NoError(t, os.WriteFile(draft.Dir+"/file", []byte(name), 0o600))
		_, err = draft.Publish(kind, name, m)
		require.NoError(t, err)
	}
	names := func(kind snapshot.Kind) (found []string) {
		for _, a := range artifacts.List(kind) {
			found = append(found, a.Name)
		}
		return found
	}
	for _, kit := range []string{"present-kit", "kit-of-a-snapshot", "old-kit"} {
		publish(snapshot.Kit, kit, snapshot.Manifest{})
	}
	for _, image := range []string{"present-base", "old-base", "built", "orphan"} {
		publish(snapshot.Image, image, snapshot.Manifest{})
	}
	template := c.AddStartPoint(t, model.StartPoint{Artifacts: []string{"built"}})
	saved := c.AddStartPoint(t, model.StartPoint{Kind: model.KindSnapshot})
	beingSaved := ident.New()
	unpin := artifacts.Pin(beingSaved)
	kept := map[string]snapshot.Manifest{
		"template.base.1":             {Kit: "present-kit", Image: "present-base"},
		"template." + template + ".1": {Kit: "present-kit", Image: "built"},
		saved:                         {Kit: "kit-of-a-snapshot", Image: "present-base"},
		beingSaved:                    {Kit: "present-kit", Image: "present-base"},
	}
	unneeded := map[string]snapshot.Manifest{
		"template.base.2":                {Kit: "present-kit", Image: "old-base"},
		"template." + template + ".2":    {Kit: "old-kit", Image: "built"},
		"template." + ident.New() + ".1": {Kit: "present-kit", Image: "orphan"},
		ident.New():                      {Kit: "old-kit", Image: "orphan"},
	}
	for _, set := range []map[string]snapshot.Manifest{kept, unneeded} {
		for name, m := range set {
			publish(snapshot.Snapshot, name, m)
		}
	}

	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	require.Error(t, s.collectDisk(cancelled))
	assert.Len(t, names(snapshot.Snapshot), len(kept)+len(unneeded), "nothing goes without the database's word")

	require.NoError(t, s.collectDisk(t.Context()))
	assert.ElementsMatch(t, slices.Collect(maps.Keys(kept)), names(snapshot.Snapshot))
	assert.ElementsMatch(t, []string{"present-base", "built"}, names(snapshot.Image))
	assert.ElementsMatch(t, []string{"present-kit", "kit-of-a-snapshot"}, names(snapshot.Kit))

	unpin()
	require.NoError(t, s.collectDisk(t.Context()))
	assert.NotContains(t, names(snapshot.Snapshot), beingSaved, "its row never came")
}
