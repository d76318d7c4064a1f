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

	require.NoError(t, child.CreateUnlimited(cgroup.Normal))
	holder := exec.Command("perl", "-e", `$| = 1; vec($x, 56 << 20, 8) = 1; print "held\n"; sleep 600`)
	out, err := holder.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, child.Start(holder, nil))
	_, err = bufio.NewReader(out).ReadString('\n')
	require.NoError(t, err)
	assert.Zero(t, l.FreeMiB())
	assert.False(t, l.IsOverCap())
	l.Respect(NewCap(group, 64))
	assert.True(t, l.IsOverCap(), "what is used fits under that cap, but leaves no room for the page cache")
	l = NewLedger(96, 4)
	l.Respect(c)

	require.NoError(t, holder.Process.Kill())
	require.Error(t, holder.Wait())
	assert.Equal(t, 384, l.FreeMiB())
	c.pids = startPIDs - 1
	assert.Zero(t, c.roomMiB())
}
