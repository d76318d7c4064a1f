package volumes

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hearth-sandbox/hearth/internal/hostrpc"
	"github.com/hearth-sandbox/hearth/internal/lib/ident"
	"github.com/hearth-sandbox/hearth/internal/model"
	"github.com/hearth-sandbox/hearth/internal/node/hosttest"
	"github.com/hearth-sandbox/hearth/internal/node/pgtest"
	"github.com/hearth-sandbox/hearth/internal/volume"
	"github.com/hearth-sandbox/hearth/store"
)

func TestMain(m *testing.M) { pgtest.Main(m) }

func TestPurgeRemovesOnlyDeletedVolumes(t *testing.T) {
	c := hosttest.NewCluster(t)
	s := New(hosttest.NewDaemon(t), c.Control, t.TempDir())
	add := func(id, name string) *store.Volume {
		v := store.Volume{ID: id, Name: name, Limit: 1 << 20}
		require.NoError(t, c.Store.AddVolume(t.Context(), model.System, v))
		return &v
	}
	kept, deleted, odd := add(ident.New(), "kept"), add(ident.New(), "deleted"), add(".", "odd")
	for _, v := range []*store.Volume{kept, deleted} {
		mkdir := volume.Request{Op: volume.Mkdir, Path: "folder", Mode: new(uint32(0o755))}
		reply, err := s.CallVolume(t.Context(), hostrpc.VolumeCall{ID: v.ID, Limit: v.Limit, Request: mkdir})
		require.NoError(t, err)
		require.Zero(t, reply.Errno)
		require.DirExists(t, s.Folder(model.Mount{ID: v.ID}).Dir)
	}
	require.NoError(t, c.Store.DeleteVolume(t.Context(), model.System, deleted))
	require.NoError(t, c.Store.DeleteVolume(t.Context(), model.System, odd))

	require.NoError(t, s.purge(t.Context()))
	assert.DirExists(t, s.path(kept.ID))
	assert.NoDirExists(t, s.path(deleted.ID))
	require.NoError(t, c.Control.ForgetVolume(t.Context(), kept.ID))
	var names string
	c.DB.SQL(t, `SELECT string_agg(name, ' ') FROM volumes`, &names)
	assert.Equal(t, "kept", names, "a volume that has not been deleted cannot be forgotten")
}

func TestAVolumeIsHeldSinceItsOldestSandboxOrAnySnapshot(t *testing.T) {
	c := hosttest.NewCluster(t)
	v := store.Volume{ID: ident.New(), Name: "work", Limit: 1 << 20}
	require.NoError(t, c.Store.AddVolume(t.Context(), model.System, v))
	mounts := []model.Mount{{ID: v.ID, Name: v.Name, Path: "/v", Limit: v.Limit}}
	heldSince := func() time.Time {
		since, err := c.Control.VolumeHeldSince(t.Context(), v.ID)
		require.NoError(t, err)
		return since
	}
	other := c.Assign(t, model.Sandbox{})
	assert.True(t, heldSince().After(other.CreatedAt), "a sandbox without the volume")

	first := c.Assign(t, model.Sandbox{Options: model.Options{Volumes: mounts}})
	c.Assign(t, model.Sandbox{Options: model.Options{Volumes: mounts}})
	assert.WithinDuration(t, first.CreatedAt, heldSince(), 0)

	snapshot := c.AddStartPoint(t, model.StartPoint{Kind: model.KindSnapshot, Setup: model.Setup{Volumes: mounts}})
	assert.Zero(t, heldSince().Unix(), "a snapshot")
	c.DB.SQL(t, `UPDATE builds SET released_at = now() WHERE id = '`+snapshot+`'`)
	assert.WithinDuration(t, first.CreatedAt, heldSince(), 0)
	c.DB.SQL(t, `UPDATE sandboxes SET build = '`+snapshot+`' WHERE id = '`+first.ID+`'`)
	assert.Zero(t, heldSince().Unix(), "a sandbox from a deleted snapshot")
}

func TestSweepReachesEveryVolume(t *testing.T) {
	s := New(hosttest.NewDaemon(t), hosttest.NewCluster(t).Control, t.TempDir())
	var partials []string
	for range 2 {
		folder := s.Folder(model.Mount{ID: ident.New(), Limit: 1 << 20})
		create := volume.Request{Op: volume.Create, Path: ".hearth-upload-" + ident.New()}
		create.Modified = new(time.Now().Add(-time.Hour))
		require.Zero(t, folder.Do(create).Errno)
		partials = append(partials, folder.Dir+"/files/"+create.Path)
	}
	require.NoError(t, s.sweep(t.Context()))
	for _, partial := range partials {
		assert.NoFileExists(t, partial)
	}
}
