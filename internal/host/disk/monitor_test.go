package disk

import (
	"log/slog"
	"os"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hearth-sandbox/hearth/internal/host/clonefs"
	"github.com/hearth-sandbox/hearth/internal/host/daemon"
)

const mib = 1 << 20

// fixture has a real reserve on a made-up disk of 1,280 MiB, where a host closes below 64 MiB and a step is 5 MiB.
type fixture struct {
	*Monitor
	// unused is what neither the reserve nor anything else would take if the reserve were released.
	unused     int64
	freeInodes uint64
}

func newFixture(t *testing.T) *fixture {
	d := daemon.New(slog.Default(), prometheus.NewRegistry(), time.Minute)
	f := &fixture{Monitor: NewMonitor(d, t.TempDir(), new(clonefs.FS)), unused: 1000 * mib, freeInodes: 10_000}
	f.measure = func() (space, error) {
		available := f.unused - f.heldMiB()*mib
		return space{size: 1280 * mib, available: available, inodes: 20_000, freeInodes: f.freeInodes}, nil
	}
	require.NoError(t, f.adjustReserve(t.Context()))
	require.EqualValues(t, 40, f.heldMiB())
	return f
}

func (f *fixture) heldMiB() int64 {
	held, _ := f.reserve.count(space{size: 1280 * mib})
	return held / mib
}

func (f *fixture) leave(availableMiB int64) { f.unused = (availableMiB + f.heldMiB()) * mib }

func TestAHostClosesBeforeItsDiskIsFullAndOpensWithAMargin(t *testing.T) {
	f := newFixture(t)
	changes := 0
	f.OnChange(func() { changes++ })
	for _, step := range []struct {
		availableMiB int64
		open, saves  bool
	}{{64, true, true}, {63, false, true}, {15, false, false}, {79, false, true}, {80, true, true}} {
		f.leave(step.availableMiB)
		assert.Equal(t, step.open, f.Admit() == nil, "%+v", step)
		assert.Equal(t, step.saves, f.AdmitSave() == nil, "%+v", step)
	}
	assert.Equal(t, 2, changes)

	f.freeInodes = 999
	assert.Contains(t, f.ClosedReason(), "inodes")
}

func TestAWriterThatNeverStopsLeavesThePartForTheNextStart(t *testing.T) {
	f := newFixture(t)
	for _, want := range []int64{35, 30, 25, 20, 20} {
		f.leave(0)
		require.NoError(t, f.adjustReserve(t.Context()))
		assert.Equal(t, want, f.heldMiB())
	}
	f.leave(20)
	require.NoError(t, f.adjustReserve(t.Context()))
	assert.EqualValues(t, 20, f.heldMiB(), "the database may need what has just been freed")

	f.leave(99)
	assert.NoError(t, f.Admit(), "the reserve and the threshold fit")
	f.leave(83)
	assert.ErrorIs(t, f.Admit(), ErrFull, "what the reserve lacks is not free")
	require.NoError(t, f.adjustReserve(t.Context()))
	assert.EqualValues(t, 40, f.heldMiB())
}

func TestABackupCopiesNothingOfTheReserveAndARestoreTakesItAgain(t *testing.T) {
	f := newFixture(t)
	for _, p := range parts {
		content, err := os.ReadFile(f.reserve.path(p))
		require.NoError(t, err)
		require.Empty(t, content)
		require.NoError(t, os.Remove(f.reserve.path(p)))
		require.NoError(t, os.WriteFile(f.reserve.path(p), content, 0o600))
	}
	require.Zero(t, f.heldMiB())
	require.NoError(t, f.adjustReserve(t.Context()))
	assert.EqualValues(t, 40, f.heldMiB())
}
