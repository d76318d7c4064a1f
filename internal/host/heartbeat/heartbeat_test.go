package heartbeat

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hearth-sandbox/hearth/internal/host/clonefs"
	"github.com/hearth-sandbox/hearth/internal/host/disk"
	"github.com/hearth-sandbox/hearth/internal/host/memory"
	"github.com/hearth-sandbox/hearth/internal/model"
	"github.com/hearth-sandbox/hearth/internal/node/hosttest"
	"github.com/hearth-sandbox/hearth/internal/node/pgtest"
	"github.com/hearth-sandbox/hearth/internal/platform"
)

func TestMain(m *testing.M) { pgtest.Main(m) }
func TestBeatsRegisterAHostAndReportItsRoom(t *testing.T) {
	c := hosttest.NewCluster(t)
	ledger := memory.NewLedger(1024, 2)
	d := hosttest.NewDaemon(t)
	cfg := Config{Control: c.Control, Memory: ledger, Runtime: "gvisor", Address: "127.0.0.1:1"}
	cfg.VolumeFolders = []string{"folder"}
	cfg.Platform = platform.Local().WithTemplate("T2S")
	cfg.Disk = disk.NewMonitor(d, t.TempDir(), new(clonefs.FS))
	s := New(d, cfg)
	row := func() model.Host {
		hosts, err := c.Store.Hosts(t.Context(), hosttest.Host)
		require.NoError(t, err)
		require.Len(t, hosts, 1)
		return hosts[0]
	}
	require.NoError(t, s.Beat(t.Context()))
	got := row()
	assert.Equal(t, model.Host{
		ID: hosttest.Host, Runtime: "gvisor", Address: "127.0.0.1:1", MemoryMiB: 1024, FreeMiB: 2048, Alive: true,
		Platform: cfg.Platform, VolumeFolders: cfg.VolumeFolders,
	}, got)

	require.NoError(t, c.Store.SetDraining(t.Context(), model.System, hosttest.Host, true, assert.AnError))
	ledger.ReserveAdopted(512)
	require.NoError(t, s.Beat(t.Context()))
	assert.Equal(t, 1536, row().FreeMiB)
	assert.True(t, row().Draining, "a beat does not end a drain")

	require.NoError(t, s.Withdraw(t.Context()))
	assert.False(t, row().Alive)
	s.Start()
	hosttest.Eventually(t, "the job has renewed the lease", func() bool { return row().Alive })
}
