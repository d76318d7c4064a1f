package sandboxes

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hearth-sandbox/hearth/internal/guest/wire"
	"github.com/hearth-sandbox/hearth/internal/hostrpc"
	"github.com/hearth-sandbox/hearth/internal/lib/fault"
	"github.com/hearth-sandbox/hearth/internal/lib/ident"
	"github.com/hearth-sandbox/hearth/internal/lifecycle"
	"github.com/hearth-sandbox/hearth/internal/model"
	"github.com/hearth-sandbox/hearth/internal/node/hosttest"
	"github.com/hearth-sandbox/hearth/pool"
	"github.com/hearth-sandbox/hearth/store"
)

// addRowsWithoutMachines returns a running and a paused sandbox, and one on another host. It adds a warm row too.
func (f *fixture) addRowsWithoutMachines(t *testing.T) (running, paused, elsewhere string) {
	running = f.Acknowledge(t, f.Assign(t, model.Sandbox{})).ID
	paused = f.Acknowledge(t, f.Assign(t, model.Sandbox{})).ID
	elsewhere = f.Acknowledge(t, f.Assign(t, model.Sandbox{})).ID
	_, err := f.Store.Apply(t.Context(), model.System, lifecycle.Pause(paused, 1))
	require.NoError(t, err)
	f.DB.SQL(t, `UPDATE sandboxes SET host = 'other' WHERE id = '`+elsewhere+`'`)
	offer := store.Warm{ID: ident.New(), Host: hosttest.Host, Runtime: "gvisor", Spec: hosttest.Spec}
	require.NoError(t, f.Store.AddWarm(t.Context(), offer))
	return running, paused, elsewhere
}

func TestRowsWithoutMachinesAreLost(t *testing.T) {
	for name, step := range map[string]func(*Service, context.Context) error{
		"at adoption":  (*Service).Adopt,
		"by reconcile": (*Service).reconcile,
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			running, paused, elsewhere := f.addRowsWithoutMachines(t)
			require.NoError(t, step(f.Service, t.Context()))
			require.NoError(t, step(f.Service, t.Context()))
			assert.Equal(t, "lost crashed", f.outcome(t, running))
			assert.Equal(t, "lost crashed", f.outcome(t, paused))
			assert.Equal(t, "running", f.outcome(t, elsewhere))
			assert.Equal(t, map[string]float64{"crashed": 2}, f.metrics(t, "hearth_sandboxes_lost_total"))
			holdings, err := f.Control.Holdings(t.Context())
			require.NoError(t, err)
			assert.Empty(t, holdings, "the warm row is withdrawn too")
		})
	}
}

func TestAdoptionDeletesBuildersAndLeavesAssignments(t *testing.T) {
	f := newFixture(t)
	builder := f.Acknowledge(t, f.Assign(t, model.Sandbox{Options: model.Options{Builder: true}}))
	assignment := f.Assign(t, model.Sandbox{})
	require.NoError(t, f.Adopt(t.Context()))
	assert.Equal(t, "deleted", f.outcome(t, builder.ID))
	assert.Equal(t, "creating", f.outcome(t, assignment.ID))
}

func TestReconcileOfAStaleRowChangesNothing(t *testing.T) {
	f := newFixture(t)
	row := f.Acknowledge(t, f.Assign(t, model.Sandbox{}))
	f.DB.SQL(t, `UPDATE sandboxes SET generation = 2`)
	stale := model.Holding{ID: row.ID, Generation: 1, State: lifecycle.Running}
	require.NoError(t, f.reconcileRow(t.Context(), stale, time.Now()))
	assert.Equal(t, "running", f.outcome(t, row.ID))
}

func TestAnAssignmentThatCannotStartIsGivenBackWithItsReason(t *testing.T) {
	f := newFixture(t)
	tooLarge, filesGone := hosttest.Spec, hosttest.Spec
	tooLarge.MemoryMiB = 2 * hostMiB
	filesGone.StartPoint = f.AddStartPoint(t, model.StartPoint{Kind: model.KindSnapshot, Runtime: "gvisor"})
	for spec, want := range map[model.Spec]string{
		tooLarge:      "deleted host_refused",
		filesGone:     "deleted snapshot_unusable",
		hosttest.Spec: "deleted start_failed",
	} {
		row := f.Assign(t, model.Sandbox{Spec: spec})
		require.NoError(t, f.reconcile(t.Context()))
		f.awaitOutcome(t, row.ID, want)
		assert.NotEmpty(t, f.Sandbox(t, row.ID).Detail)
		assert.Nil(t, f.find(row.ID))
		hosts, err := f.Store.Hosts(t.Context(), hosttest.Host)
		require.NoError(t, err)
		assert.Equal(t, hostMiB, hosts[0].FreeMiB, "placement has been told the real room first")
	}
}

func TestAnotherHostsAssignmentIsLeftAlone(t *testing.T) {
	f := newFixture(t)
	row := f.Assign(t, model.Sandbox{})
	f.DB.SQL(t, `UPDATE sandboxes SET host = 'other'`)
	f.assigned([]string{row.ID, ident.New()})
	hosttest.Eventually(t, "both are forgotten", func() bool { return len(f.inPhase(starting, ending)) == 0 })
	f.daemon.Stop()
	assert.Equal(t, "creating", f.outcome(t, row.ID))
	assert.True(t, fault.Is(f.Pause(t.Context(), hostrpc.Ref{ID: row.ID}), hostrpc.CodeNotHere))
}

func TestPoolsAreThoseThatThisHostCanFill(t *testing.T) {
	f := newFixture(t)
	require.NoError(t, f.cfg.Heartbeat.Beat(t.Context()))
	ours := f.AddStartPoint(t, model.StartPoint{Names: []string{"app:a", "app:b"}})
	shared := f.AddStartPoint(t, model.StartPoint{Names: []string{"shared:a"}, Host: "other", Shared: true})
	f.AddStartPoint(t, model.StartPoint{Names: []string{"theirs:a"}, Host: "other"})
	for template, least := range map[string]int{"base": 1, "app:a": 3, "app:b": 2, "shared:a": 4, "theirs:a": 5} {
		p := model.Pool{Template: template, Spec: hosttest.Spec, Min: least, Max: 10}
		require.NoError(t, f.Store.PutPool(t.Context(), model.System, p))
	}
	targets := func() map[string]float64 {
		require.NoError(t, f.ConfigurePools(t.Context()))
		return f.metrics(t, "hearth_pool_target")
	}
	assert.Equal(t, map[string]float64{"base": 1, ours: 3, shared: 4}, targets())
	require.NoError(t, f.Store.SetDraining(t.Context(), model.System, hosttest.Host, true, assert.AnError))
	assert.Equal(t, map[string]float64{"base": 0, ours: 0, shared: 0}, targets())
}

func TestAWarmSandboxThatFailsHoldsNoMemory(t *testing.T) {
	f := newFixture(t)
	backend := poolBackend{f.Service}
	require.ErrorContains(t, backend.Warm(t.Context(), ident.New(), hosttest.Spec), "there is no image")
	require.NotNil(t, f.cfg.Memory.ReserveWarm(hostMiB))
	require.ErrorIs(t, backend.Warm(t.Context(), ident.New(), hosttest.Spec), pool.ErrNoRoom)
}

func TestTheAuditLogKeepsOnlyACommandsProgram(t *testing.T) {
	for want, exec := range map[string]wire.Exec{
		"curl":  {Shell: "curl -H 'Authorization: secret'"},
		"shell": {Shell: "TOKEN=secret curl"},
		"git":   {Argv: []string{"/bin/bash", "-l", "-c", "git push secret"}},
		"/a b":  {Argv: []string{"/a b", "secret"}},
	} {
		assert.Equal(t, want, program(&exec))
	}
	assert.Equal(t, "shell", program(&wire.Exec{}))
	assert.Len(t, program(&wire.Exec{Shell: strings.Repeat("x", 1000)}), 128)
}

func TestDefaultsComeFromTheSandboxAndThenItsTemplate(t *testing.T) {
	setup := model.Setup{User: "app", Workdir: "/srv", Env: map[string]string{"A": "template", "B": "template"}}
	req := &wire.Request{Op: wire.OpExec, Exec: &wire.Exec{}}
	filled := withDefaults(req, setup, map[string]string{"B": "sandbox"})
	assert.Equal(t, "app", filled.User)
	env := map[string]string{"A": "template", "B": "sandbox"}
	assert.Equal(t, &wire.Exec{Cwd: "/srv", MakeCwd: true, BaseEnv: env}, filled.Exec)
	assert.Equal(t, "template", setup.Env["B"], "the template's env is shared")
	assert.Zero(t, *req.Exec, "the request may be sent again")
	assert.Equal(t, "root", withDefaults(&wire.Request{}, model.Setup{}, nil).User)
	assert.Equal(t, "me", withDefaults(&wire.Request{User: "me"}, setup, nil).User)
}
