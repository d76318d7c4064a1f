package images

import (
	"context"
	"os"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/internal/host/vmm/gvisor"
	"github.com/hearth-sandbox/hearth/internal/lib/fault"
	"github.com/hearth-sandbox/hearth/internal/lib/ident"
	"github.com/hearth-sandbox/hearth/internal/model"
	"github.com/hearth-sandbox/hearth/internal/node/hosttest"
	"github.com/hearth-sandbox/hearth/internal/node/pgtest"
	"github.com/hearth-sandbox/hearth/snapshot"
)

func TestMain(m *testing.M) { pgtest.Main(m) }
func TestABuiltInImageIsMadeOnceAndOutlivesItsFirstCaller(t *testing.T) {
	var made atomic.Int32
	begun, finish := make(chan struct{}), make(chan struct{})
	s := New(hosttest.NewDaemon(t), Config{
		Launcher: hosttest.NewLauncher(t, &gvisor.Runtime{RunDir: hosttest.TempDir(t)}),
		BuiltIn: func(ctx context.Context, _ string) (string, error) {
			if made.Add(1) == 1 {
				close(begun)
			}
			<-finish
			return "image", ctx.Err()
		},
	})
	first, leave := context.WithCancel(t.Context())
	go func() {
		<-begun
		leave()
	}()
	_, err := s.StartPoint(first, model.BaseBuild)
	close(finish)
	require.ErrorIs(t, err, context.Canceled)

	b, err := s.StartPoint(t.Context(), model.BaseBuild)
	require.NoError(t, err)
	assert.Equal(t, model.Setup{Image: "image", User: "user"}, b.Setup)
	assert.EqualValues(t, 1, made.Load())
}

func TestASnapshotThatCannotServeIsUnusable(t *testing.T) {
	launcher := hosttest.NewLauncher(t, &gvisor.Runtime{RunDir: hosttest.TempDir(t)})
	s := New(hosttest.NewDaemon(t), Config{Control: hosttest.NewCluster(t).Control, Launcher: launcher})
	publish := func(m snapshot.Manifest) string {
		draft, err := launcher.Artifacts.NewDraft()
		require.NoError(t, err)
		require.NoError(t, os.WriteFile(draft.Dir+"/memory", []byte("good"), 0o600))
		a, err := draft.Publish(snapshot.Snapshot, ident.New(), m)
		require.NoError(t, err)
		return a.Name
	}
	assertUnusable := func(err error, why string) {
		t.Helper()
		require.ErrorContains(t, err, why)
		assert.Equal(t, apitype.CodeSnapshotUnusable, fault.From(err).Code)
		assert.NotContains(t, err.Error(), launcher.Artifacts.Path("", ""))
	}
	_, err := s.StartPoint(t.Context(), ident.New())
	assertUnusable(err, "has been deleted")
	_, err = s.FetchSaved(t.Context(), ident.New())
	assertUnusable(err, "cannot be read")
	_, err = s.FetchSaved(t.Context(), publish(snapshot.Manifest{Runtime: "firecracker"}))
	assertUnusable(err, "firecracker")
	_, err = s.FetchSaved(t.Context(), publish(snapshot.Manifest{Runtime: "gvisor", Kit: "absent"}))
	assertUnusable(err, "cannot be read")

	a, err := s.FetchSaved(t.Context(), publish(snapshot.Manifest{Runtime: "gvisor"}))
	require.NoError(t, err)
	require.NoError(t, s.VerifySaved(a))
	require.NoError(t, os.WriteFile(a.Dir+"/memory", []byte("changed"), 0o600))
	assertUnusable(s.VerifySaved(a), "memory")
}
