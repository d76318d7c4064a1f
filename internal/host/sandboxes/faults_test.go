package sandboxes

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hearth-sandbox/hearth/internal/host/vmm"
	"github.com/hearth-sandbox/hearth/internal/hostrpc"
	"github.com/hearth-sandbox/hearth/internal/lifecycle"
	"github.com/hearth-sandbox/hearth/internal/model"
)

// outage refuses to record a suspend for a while, as a database that went down during one does.
type outage struct {
	hostrpc.SandboxControl
	endsAt func() time.Time
}

func (o outage) ApplySuspend(
	ctx context.Context, who model.Actor, change lifecycle.Change, saved model.StartPoint,
) (bool, error) {
	if time.Now().Before(o.endsAt()) {
		return false, errNoDatabase
	}
	return o.SandboxControl.ApplySuspend(ctx, who, change, saved)
}

// unresumable is a real machine whose resumes fail until it is mended.
type unresumable struct {
	vmm.Machine
	mended atomic.Bool
}

func (m *unresumable) Resume(ctx context.Context) error {
	if !m.mended.Load() {
		return assert.AnError
	}
	return m.Machine.Resume(ctx)
}

func (f *fixture) restartDaemon(whole, t *testing.T) {
	f.daemon.Stop()
	f.Close(t.Context())
	f.newDaemon(whole)
	require.NoError(t, f.Adopt(t.Context()))
}

func TestFaultsOnGVisor(t *testing.T) {
	f := newGVisorFixture(t)
	whole := t
	run := func(name string, test func(t *testing.T)) {
		t.Run(name, func(t *testing.T) {
			defer f.deleteAll(t)
			test(t)
		})
	}

	run("a machine that cannot be resumed is paused, and can be tried again", func(t *testing.T) {
		ref := f.addLive(t, model.Sandbox{})
		require.NoError(t, f.Pause(t.Context(), ref))
		// Its start has read the field by now, and nothing else is running.
		machine := &unresumable{Machine: f.find(ref.ID).inst.Machine}
		f.find(ref.ID).inst.Machine = machine
		require.Error(t, f.Unpause(t.Context(), ref))
		assert.Equal(t, "paused", f.outcome(t, ref.ID))

		machine.mended.Store(true)
		require.NoError(t, f.Unpause(t.Context(), ref))
		assert.Equal(t, "running", f.outcome(t, ref.ID))
		f.assertPrints(t, ref, "echo awake", "awake")
	})

	run("a sandbox survives the loss of its acknowledgement and its daemon together", func(t *testing.T) {
		ref := f.addLive(t, model.Sandbox{})
		f.assertPrints(t, ref, "echo work | tee /tmp/file", "work")
		f.DB.SQL(t, `UPDATE sandboxes SET state = 'creating' WHERE id = '`+ref.ID+`'`)
		f.restartDaemon(whole, t)
		require.NoError(t, f.reconcile(t.Context()))
		f.awaitOutcome(t, ref.ID, "running")
		f.assertPrints(t, ref, "cat /tmp/file", "work")
	})

	run("a pause that was recorded as its daemon stopped takes effect", func(t *testing.T) {
		ref := f.addLive(t, model.Sandbox{})
		f.assertPrints(t, ref, "(while :; do echo >>/tmp/ticks; sleep 0.1; done) >/dev/null 2>&1 &", "")
		_, err := f.Store.Apply(t.Context(), model.System, lifecycle.Pause(ref.ID, 1))
		require.NoError(t, err)
		f.restartDaemon(whole, t)
		require.NoError(t, f.Pause(t.Context(), ref), "this waits for the adoption")
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		assert.Error(t, f.find(ref.ID).inst.Prepare(ctx, ""), "the agent of a paused machine does not answer")
	})

	run("a suspend outlasts an outage of more than five start timeouts", func(t *testing.T) {
		ref := f.addLive(t, model.Sandbox{})
		f.daemon.StartTimeout = time.Second
		endsAt := sync.OnceValue(func() time.Time { return time.Now().Add(6 * time.Second) })
		f.control = outage{f.control, endsAt}
		returned := make(chan error, 1)
		go func() { returned <- f.Suspend(t.Context(), ref, hostrpc.Suspension{}) }()
		f.awaitOutcome(t, ref.ID, "suspended")
		assert.ErrorContains(t, <-returned, "has not finished", "the caller's wait is bounded")
	})
}
