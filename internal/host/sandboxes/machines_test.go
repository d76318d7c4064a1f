package sandboxes

import (
	"cmp"
	"context"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hearth-sandbox/hearth/internal/guest/wire"
	"github.com/hearth-sandbox/hearth/internal/host/debian"
	"github.com/hearth-sandbox/hearth/internal/host/images"
	"github.com/hearth-sandbox/hearth/internal/host/instance"
	"github.com/hearth-sandbox/hearth/internal/host/vmm/gvisor"
	"github.com/hearth-sandbox/hearth/internal/hostrpc"
	"github.com/hearth-sandbox/hearth/internal/lib/fault"
	"github.com/hearth-sandbox/hearth/internal/lib/ident"
	"github.com/hearth-sandbox/hearth/internal/lifecycle"
	"github.com/hearth-sandbox/hearth/internal/model"
	"github.com/hearth-sandbox/hearth/internal/node/hosttest"
	"github.com/hearth-sandbox/hearth/store"
)

// newGVisorFixture can start real machines, with the programs that `make setup build` puts in bin.
func newGVisorFixture(t *testing.T) *fixture {
	bin, err := filepath.Abs("../../../bin")
	require.NoError(t, err)
	runtime := &gvisor.Runtime{
		Runsc:  cmp.Or(os.Getenv("HEARTH_RUNSC"), bin+"/runsc"),
		Agent:  bin + "/hearth-guest",
		RunDir: hosttest.TempDir(t),
	}
	launcher := hosttest.NewLauncher(t, runtime)
	kit, err := launcher.Artifacts.AddKit(func(dir string) error { return runtime.Kit(t.Context(), dir) })
	require.NoError(t, err, "run `make setup build` first")
	cache := debian.Cache{Dir: cmp.Or(os.Getenv("HEARTH_CACHE_DIR"), "/var/cache/hearth"), Log: slog.Default()}
	file, err := cache.Image(t.Context(), model.BaseBuild)
	require.NoError(t, err)
	image, err := launcher.Artifacts.AddImage(model.BaseBuild, file)
	require.NoError(t, err)
	f := &fixture{Cluster: hosttest.NewCluster(t), images: images.Config{
		Launcher: launcher,
		Kit:      kit.Name,
		BuiltIn:  func(context.Context, string) (string, error) { return image.Name, nil },
	}}
	f.newDaemon(t)
	return f
}

func (f *fixture) addWarm(t *testing.T) string {
	id := ident.New()
	require.NoError(t, poolBackend{f.Service}.Warm(t.Context(), id, hosttest.Spec))
	return id
}

// addLive has reconcile find an assignment and restore it.
func (f *fixture) addLive(t *testing.T, want model.Sandbox) hostrpc.Ref {
	id := f.Assign(t, want).ID
	require.NoError(t, f.reconcile(t.Context()))
	hosttest.Eventually(t, "it is live", func() bool { return slices.Contains(f.inPhase(live), f.find(id)) })
	return hostrpc.Ref{ID: id, Who: model.System}
}

func (f *fixture) run(ctx context.Context, ref hostrpc.Ref, command string) (string, error) {
	call, err := f.Open(ctx, ref, &wire.Request{Op: wire.OpExec, Exec: &wire.Exec{Shell: command}})
	if err != nil {
		return "", err
	}
	defer call.Close()
	var stdout []byte
	_, err = call.Follow(func(frame wire.Frame) error {
		if frame.Kind == wire.KindStdout {
			_, data := frame.Output()
			stdout = append(stdout, data...)
		}
		return nil
	})
	return strings.TrimSpace(string(stdout)), err
}

func (f *fixture) assertPrints(t *testing.T, ref hostrpc.Ref, command, want string) {
	t.Helper()
	got, err := f.run(t.Context(), ref, command)
	require.NoError(t, err)
	assert.Equal(t, want, got)
}

// deleteAll deletes every row, and checks that reconcile alone then frees everything.
func (f *fixture) deleteAll(t *testing.T) {
	holdings, err := f.Control.Holdings(t.Context())
	require.NoError(t, err)
	for _, row := range holdings {
		_, err := f.Store.Apply(t.Context(), model.System, lifecycle.Delete(row.ID, ""))
		require.NoError(t, err)
	}
	require.NoError(t, f.Control.WithdrawAllWarm(t.Context()))
	require.NoError(t, f.reconcile(t.Context()))
	hosttest.Eventually(t, "all are destroyed", func() bool { return len(f.inPhase(warm, binding, live, ending)) == 0 })
	assert.Equal(t, hostMiB, f.cfg.Memory.FreeMiB())
	assert.Empty(t, f.cfg.Launcher.Cgroup.Children())
}

// The cases share a host, since its kit, image and template take seconds to prepare.
func TestOnGVisor(t *testing.T) {
	f := newGVisorFixture(t)
	whole := t
	run := func(name string, test func(t *testing.T)) {
		t.Run(name, func(t *testing.T) {
			defer f.deleteAll(t)
			test(t)
		})
	}

	run("reconcile stands in for a lost assignment", func(t *testing.T) {
		require.NoError(t, f.Store.PutTenant(t.Context(), model.System, store.Tenant{Path: "acme"}))
		id := f.addWarm(t)
		require.Equal(t, id, f.Assign(t, model.Sandbox{Tenant: "acme", Env: map[string]string{"WHO": "owner"}}).ID)
		assert.False(t, poolBackend{f.Service}.Retire(t.Context(), id), "the claim came first")
		require.NoError(t, f.reconcile(t.Context()))
		require.Len(t, f.acks, 1)
		f.acknowledge([]*sandbox{<-f.acks}, sourceAsClaimed)
		assert.Equal(t, "running", f.outcome(t, id))
		f.assertPrints(t, hostrpc.Ref{ID: id, Scope: model.Scope{Tenant: "acme"}}, "echo $WHO $(hostname)", "owner "+id)
		_, err := f.run(t.Context(), hostrpc.Ref{ID: id, Scope: model.Scope{Tenant: "other"}}, "true")
		assert.True(t, fault.Is(err, hostrpc.CodeNotHere))
	})

	run("reconcile repairs an acknowledgement that was lost either way", func(t *testing.T) {
		f.addWarm(t)
		f.addWarm(t)
		unsent, unanswered := f.Assign(t, model.Sandbox{}), f.Assign(t, model.Sandbox{})
		f.assigned([]string{unsent.ID, unanswered.ID})
		require.Len(t, f.acks, 2)
		<-f.acks
		<-f.acks
		f.Acknowledge(t, unanswered)
		require.NoError(t, f.reconcile(t.Context()))
		assert.Equal(t, "running", f.outcome(t, unsent.ID))
		assert.Len(t, f.inPhase(live), 2)
	})

	run("expiry follows on_timeout, and a suspended sandbox resumes", func(t *testing.T) {
		deleted, kept := f.addLive(t, model.Sandbox{}), f.addLive(t, model.Sandbox{})
		suspended := f.addLive(t, model.Sandbox{OnTimeout: "suspend"})
		f.assertPrints(t, suspended, "echo saved | tee /tmp/file", "saved")
		require.NoError(t, f.suspendInTurn(f.find(kept.ID), f.ownSuspend(lifecycle.Timeout)))
		assert.Equal(t, "running", f.outcome(t, kept.ID), "its time is not up")

		f.DB.SQL(t, `UPDATE sandboxes SET expires_at = now() WHERE id <> '`+kept.ID+`'`)
		for _, sb := range f.inPhase(live) {
			f.checkDeadline(t.Context(), sb)
		}
		assert.Equal(t, "deleted timeout", f.outcome(t, deleted.ID))
		f.awaitOutcome(t, suspended.ID, "suspended timeout")
		f.assertPrints(t, kept, "echo thawed", "thawed")

		row := f.Sandbox(t, suspended.ID)
		row.Ticket = ident.New()
		_, err := f.Store.Claim(t.Context(), []model.Claim{{Sandbox: row, Who: model.System, Resume: row.ID}})
		require.NoError(t, err)
		require.NoError(t, f.reconcile(t.Context()))
		f.awaitOutcome(t, row.ID, "running")
		f.assertPrints(t, suspended, "cat /tmp/file", "saved")
	})

	run("a machine that dies is lost", func(t *testing.T) {
		ref := f.addLive(t, model.Sandbox{})
		require.NoError(t, f.cfg.Launcher.Cgroup.Child(instanceName(ref.ID, 1)).Destroy())
		f.awaitOutcome(t, ref.ID, "lost crashed")
	})

	run("a mount that fails loses the sandbox before its first call", func(t *testing.T) {
		v := store.Volume{ID: ident.New(), Name: "data", Limit: 1 << 20}
		require.NoError(t, f.Store.AddVolume(t.Context(), model.System, v))
		mount := model.Mount{ID: v.ID, Name: v.Name, Limit: v.Limit, Path: "/etc/passwd/data"}
		row := f.Assign(t, model.Sandbox{Options: model.Options{Volumes: []model.Mount{mount}}})
		require.NoError(t, f.reconcile(t.Context()))
		f.awaitOutcome(t, row.ID, "lost volume_failed")
	})

	run("the next daemon finds each sandbox as its row has it", func(t *testing.T) {
		paused, frozen := f.addLive(t, model.Sandbox{}), f.addLive(t, model.Sandbox{})
		f.addWarm(t)
		require.NoError(t, f.Pause(t.Context(), paused))
		suspend := instance.Interruption{Cause: assert.AnError}
		require.NoError(t, f.find(frozen.ID).inst.Freeze(t.Context(), suspend), "as if one had begun")
		f.daemon.Stop()
		f.Close(t.Context())
		f.newDaemon(whole)
		require.NoError(t, f.Adopt(t.Context()))

		assert.Len(t, f.cfg.Launcher.Cgroup.Children(), 2)
		assert.Equal(t, hostMiB-2*hosttest.Spec.MemoryMiB, f.cfg.Memory.FreeMiB())
		f.assertPrints(t, frozen, "echo awake", "awake")
		_, err := f.run(t.Context(), paused, "true")
		assert.True(t, fault.Is(err, hostrpc.CodeNotHere))
		require.NoError(t, f.Unpause(t.Context(), paused))
		assert.Equal(t, "running", f.outcome(t, paused.ID))
		f.assertPrints(t, paused, "echo awake", "awake")
	})
}
