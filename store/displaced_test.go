package store_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hearth-sandbox/hearth/internal/lib/ident"
	"github.com/hearth-sandbox/hearth/internal/lifecycle"
	"github.com/hearth-sandbox/hearth/internal/model"
	"github.com/hearth-sandbox/hearth/store"
)

func (c cluster) suspendFor(id string, generation int, reason lifecycle.Reason) {
	saved := &model.StartPoint{ID: ident.New(), Tenant: "a", Kind: model.KindSuspend, Status: model.Built, Host: "h"}
	done, err := c.ApplySuspend(c.t.Context(), model.System, lifecycle.Suspend(id, generation, reason), saved)
	require.NoError(c.t, err)
	require.True(c.t, done)
}

func (c cluster) reread(id string) *model.Sandbox {
	row, err := c.Sandbox(c.t.Context(), id)
	require.NoError(c.t, err)
	return row
}

func TestADisplacedSandboxTimesOutAsItWouldHaveOnItsHost(t *testing.T) {
	c := newCluster(t)
	for _, tc := range []struct {
		from      lifecycle.State
		set       string
		want      lifecycle.State
		displaced bool
	}{
		{lifecycle.Running, `expires_at = now()`, lifecycle.Deleted, false},
		{lifecycle.Paused, `expires_at = now()`, lifecycle.Deleted, false},
		{lifecycle.Running, `expires_at = now() + '1 h'`, lifecycle.Suspended, true},
		{
			lifecycle.Running, `expires_at = now() + '1 h', options = '{"keep_suspended_seconds": 0}'`,
			lifecycle.Suspended, true,
		},
		{lifecycle.Running, `expires_at = now() - interval '1 h'`, lifecycle.Suspended, false}, // the cluster was down
		{lifecycle.Running, `on_timeout = 'suspend'`, lifecycle.Suspended, false},
		{lifecycle.Paused, `options = '{"soft_timeout": true}'`, lifecycle.Suspended, false},
		{
			lifecycle.Running, `options = '{"idle_seconds": 1}', assigned_at = now() - interval '1h'`,
			lifecycle.Suspended, false,
		},
		{lifecycle.Running, `options = '{"idle_seconds": 60}'`, lifecycle.Deleted, false},
	} {
		id := c.addSandbox(tc.from)
		c.exec(`UPDATE sandboxes SET `+tc.set+` WHERE id = $1`, id)
		c.suspendFor(id, 1, lifecycle.MemoryPressure)
		require.NoError(t, c.Sweep(t.Context(), time.Hour))
		row := c.reread(id)
		assert.Equal(t, tc.want, row.State, tc)
		assert.Equal(t, tc.displaced, row.IsDisplaced(), tc)
		assert.Equal(t, tc.displaced, row.WakesOnUse(), tc)
	}
}

func TestADisplacedSandboxKeepsItsDeadlineAndOutlastsARefusedResume(t *testing.T) {
	c := newCluster(t)
	id := c.addSandbox(lifecycle.Running)
	c.exec(`UPDATE sandboxes SET expires_at = now() + '10 min' WHERE id = $1`, id)
	deadline := c.reread(id).ExpiresAt
	c.suspendFor(id, 1, lifecycle.MemoryPressure)
	resume := func(timeout time.Duration) {
		claim := newClaim()
		claim.Resume, claim.TimeoutMS, claim.Flexible = id, timeout.Milliseconds(), timeout == 0
		_, err := c.Claim(t.Context(), []model.Claim{claim})
		require.NoError(t, err)
		require.Equal(t, lifecycle.Resuming, c.reread(id).State)
		assert.Equal(t, deadline, c.reread(id).ExpiresAt)
	}
	resume(0)
	_, err := c.Apply(t.Context(), model.System, lifecycle.Abandon(id, 2, lifecycle.HostRefused, ""))
	require.NoError(t, err)
	assert.True(t, c.reread(id).WakesOnUse())

	resume(time.Minute) // as for a running sandbox, that can only extend it
	_, err = c.Acknowledge(t.Context(), "h", []string{id}, []int{3}, "")
	require.NoError(t, err)
	c.suspendFor(id, 3, lifecycle.Idle)
	assert.False(t, c.reread(id).IsDisplaced())
}

func TestAWakeGivesWayToAnOwnerWhoHasSuspendedMeanwhile(t *testing.T) {
	c := newCluster(t)
	for kept, want := range map[bool]lifecycle.State{false: lifecycle.Resuming, true: lifecycle.Suspended} {
		id := c.addSandbox(lifecycle.Running)
		c.suspendFor(id, 1, lifecycle.MemoryPressure)
		wake := newClaim()
		wake.Resume, wake.Sandbox.Options.Displaced = id, lifecycle.Running
		if kept {
			require.NoError(t, c.KeepSuspended(t.Context(), id))
		}
		results, err := c.Claim(t.Context(), []model.Claim{wake})
		require.NoError(t, err)
		assert.Equal(t, kept, results[0].Outcome == store.StaysSuspended)
		assert.Equal(t, want, c.reread(id).State)
	}
}
