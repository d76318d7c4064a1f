package memory

import (
	"bufio"
	"os/exec"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hearth-sandbox/hearth/internal/host/cgroup"
	"github.com/hearth-sandbox/hearth/internal/lib/ident"
)

func TestTheCapLeavesRoomOutsideIt(t *testing.T) {
	assert.Equal(t, 1024, capMiB(1024, 16384))
	assert.Equal(t, 15360, capMiB(16384, 16384))
	assert.Equal(t, 1536, capMiB(1<<20, 2048))
	assert.Equal(t, 256, capMiB(512, 512))
	assert.Equal(t, 1<<20-4096, capMiB(1<<20, 1<<20))
}

func TestAdmissionSeesWhatIsUsedUnderTheCap(t *testing.T) {
	group, err := cgroup.Top("hearth-test-" + ident.New())
	require.NoError(t, err)
	child := group.Child("sandbox")
	t.Cleanup(func() {
		assert.NoError(t, child.Destroy())
		assert.NoError(t, group.Destroy())
	})
	require.NoError(t, group.CreateParent())
	c := NewCap(group, 96)
	require.NoError(t, c.Apply())
	l := NewLedger(96, 4)
	l.Respect(c)
	assert.Equal(t, 384, l.FreeMiB())

	require.NoError(t, child.CreateSpare(1000))
	holder := exec.Command("perl", "-e", `$| = 1; vec($x, 56 << 20, 8) = 1; print "held\n"; sleep 600`)
	out, err := holder.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, child.Start(holder, nil))
	_, err = bufio.NewReader(out).ReadString('\n')
	require.NoError(t, err)
	assert.Zero(t, l.FreeMiB())
	assert.Positive(t, l.Pressure().SpareMiB)
	l.SetIdle(56)
	assert.Equal(t, 384, l.FreeMiB(), "a suspend would make room")
	l.SetIdle(0)

	lower := NewLedger(32, 4)
	lower.Respect(NewCap(group, 32))
	require.NoError(t, lower.Tighten())
	assert.Negative(t, lower.Pressure().RoomMiB)
	assert.GreaterOrEqual(t, lower.Pressure().SpareMiB, 0, "a lower cap waits until what is there has shrunk")
	assert.False(t, child.OOMKilled())

	require.NoError(t, holder.Process.Kill())
	require.Error(t, holder.Wait())
	assert.Equal(t, 384, l.FreeMiB())
	l.cap.pids = startPIDs - 1
	assert.Zero(t, l.FreeMiB())
}
