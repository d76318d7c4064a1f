package snapshots

import (
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hearth-sandbox/hearth/client"
	"github.com/hearth-sandbox/hearth/internal/lib/failpoint"
	. "github.com/hearth-sandbox/hearth/test/harness"
)

func TestTheReleasedProgramIgnoresFailpoints(t *testing.T) {
	dir := failpoint.Dir(t.TempDir())
	t.Setenv(failpoint.DirVariable, string(dir))
	require.NoError(t, dir.Arm(failpoint.AfterClaim, syscall.SIGKILL))
	api := NewNode("api", "released", "--database-url="+Shared.DatabaseURL(t))
	api.Program = filepath.Join(BinDir, "hearth")
	api.StartFor(t)
	assert.Equal(t, "alive", api.NewBox(t, client.CreateRequest{}).Sh("echo alive"))
	assert.True(t, dir.Armed(failpoint.AfterClaim))
}

func TestARollbackThatDiesLeavesOneMachine(t *testing.T) {
	dir := failpoint.Dir(t.TempDir())
	t.Setenv(failpoint.DirVariable, string(dir))
	n := NewNode("up", "dies-in-a-rollback", "--pool-min=0", "--pool-max=0")
	n.Program = ProgramWithFailpoints(t)
	n.StartFor(t)
	b := n.NewBox(t, client.CreateRequest{})
	b.Write("file", "saved")
	saved := b.TakeSnapshot()
	b.Write("file", "changed")

	for _, death := range []struct {
		point            failpoint.Point
		machine, content string
	}{
		{failpoint.BeforeRollbackCommit, b.ID + "-1", "changed"},
		{failpoint.AfterRollbackCommit, b.ID + "-2", "saved"},
	} {
		require.NoError(t, dir.Arm(death.point, syscall.SIGKILL))
		require.Error(t, ErrorOf(n.Rollback(ctx, b.ID, saved.ID)))
		<-n.Exited
		require.NoError(t, n.Launch())
		assert.Equal(t, death.content, b.Read("file"))
		assert.Equal(t, []string{death.machine}, n.Instances())
	}
}
