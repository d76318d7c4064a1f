package store_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hearth-sandbox/hearth/internal/lifecycle"
	"github.com/hearth-sandbox/hearth/internal/model"
	"github.com/hearth-sandbox/hearth/store"
)

func TestUsageEndsWhenTheMachineWasLastKnownToRun(t *testing.T) {
	c := newCluster(t)
	apply := func(change lifecycle.Change) {
		_, err := c.Apply(t.Context(), model.System, change)
		require.NoError(t, err)
	}
	lose := func(id string) { apply(lifecycle.Lose(id, 1, lifecycle.Crashed)) }
	restore := func(id string) { c.suspendFor(id, 1, lifecycle.Shutdown) }
	remove := func(id string) { apply(lifecycle.Delete(id, "")) }
	for name, run := range map[string]struct {
		end   func(id string)
		lease time.Duration
		want  time.Duration
	}{
		"lost in a power cut":               {lose, -9 * time.Hour, time.Hour},
		"lost on a host that is up":         {lose, time.Hour, 10 * time.Hour},
		"restored from an old backup":       {restore, -9 * time.Hour, time.Hour},
		"deleted after a database's outage": {remove, -9 * time.Hour, 10 * time.Hour},
	} {
		c.exec(`DELETE FROM runs`)
		id := c.addSandbox(lifecycle.Running)
		c.exec(`UPDATE sandboxes SET assigned_at = now() - interval '10 hours' WHERE id = $1`, id)
		c.exec(`UPDATE hosts SET lease_until = $1`, time.Now().Add(run.lease))
		run.end(id)
		usage, err := c.Usage(t.Context(), store.UsageFilter{To: time.Now(), Limit: 1})
		require.NoError(t, err)
		require.Len(t, usage, 1, name)
		assert.InDelta(t, run.want.Seconds(), usage[0].SandboxSeconds, 60, name)
	}
}
