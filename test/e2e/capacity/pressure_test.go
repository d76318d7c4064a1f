package capacity

import (
	"fmt"
	"io"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hearth-sandbox/hearth/client"
	. "github.com/hearth-sandbox/hearth/test/harness"
)

// holdScript fills so many MiB, says so in a file, and then waits.
func holdScript(mib int) string {
	return fmt.Sprintf(`exec perl -e '$x = "x"; $x x= %d << 20; open F, ">held"; sleep 3600'`, mib)
}

// hold leaves the sandbox idle, with a process that has so many MiB.
func hold(b Box, mib int) {
	b.T.Helper()
	b.Background(holdScript(mib))
	awaitHeld(b)
}

// holdBusy is hold with a foreground command, so that the sandbox is never idle.
func holdBusy(b Box, mib int) {
	b.T.Helper()
	b.Start(client.CommandRequest{Shell: holdScript(mib)})
	awaitHeld(b)
}

func awaitHeld(b Box) {
	b.T.Helper()
	Eventually(b.T, "the memory is held", func() bool { return b.Sh("rm held 2>/dev/null && echo yes; true") == "yes" })
}

// stillHolds uses the sandbox, which wakes one that has been suspended for room.
func stillHolds(b Box) bool { return b.Sh("pgrep -cx perl; true") == "1" }

func awaitDisplaced(b Box) {
	b.T.Helper()
	var now *client.Sandbox
	Eventually(b.T, "the sandbox has made room", func() bool {
		now = Must(b.Node.Get(ctx, b.ID))(b.T)
		return now.State != "running" && now.State != "paused"
	})
	require.Equal(b.T, "suspended memory_pressure", now.State+" "+now.Reason)
}

func smallHost(t *testing.T, mib int) *Node {
	return StartNode(t, "up", "--pool-min=0", "--pool-max=0", "--default-memory-mib=512",
		fmt.Sprint("--host-memory-mib=", mib), "--capacity-wait", Deadline(2*time.Second, 20*time.Second).String())
}

func TestAStartThatDoesNotFitHarmsNobody(t *testing.T) {
	Slow(t)
	n := smallHost(t, 1500)
	other, parent := n.NewBox(t, client.CreateRequest{}), n.NewBox(t, client.CreateRequest{})
	holdBusy(other, 400)
	holdBusy(parent, 300)
	copies, err := n.Fork(ctx, parent.ID, client.ForkRequest{Count: new(6)})
	if Runtime == "firecracker" { // its clones share their memory
		require.NoError(t, err)
		for _, sb := range copies.Sandboxes {
			require.NoError(t, n.Delete(ctx, sb.ID))
		}
	} else {
		Refused(t, "no_capacity", err)
	}
	require.True(t, stillHolds(other))
	require.True(t, stillHolds(parent))
	if Runtime == "firecracker" {
		return
	}

	t.Log("nor does a resume, a rollback or a create from a snapshot")
	saved := parent.TakeSnapshot()
	other.Suspend()
	holdBusy(n.NewBox(t, client.CreateRequest{}), 400)
	filler := n.NewBox(t, client.CreateRequest{})
	holdBusy(filler, 350)
	Refused(t, "no_capacity", ErrorOf(n.Resume(ctx, other.ID, client.ResumeRequest{})))
	Refused(t, "no_capacity", ErrorOf(n.Rollback(ctx, parent.ID, saved.ID)))
	Refused(t, "no_capacity", ErrorOf(n.Create(ctx, client.CreateRequest{Template: saved.ID})))
	assert.True(t, stillHolds(parent))
	assert.True(t, stillHolds(filler))
	require.NoError(t, n.Delete(ctx, filler.ID))
	other.Resume()
	assert.True(t, stillHolds(other))
	assert.Zero(t, n.Metric(t, "hearth_sandboxes_lost_total"))
}

func TestAFullHostSuspendsIdleSandboxes(t *testing.T) {
	n := smallHost(t, 640)
	idle, growing := n.NewBox(t, client.CreateRequest{}), n.NewBox(t, client.CreateRequest{})
	hold(idle, 330)
	holdBusy(growing, 330)
	awaitDisplaced(idle)
	require.True(t, stillHolds(growing))

	t.Log("its next use wakes it, at the cost of one that has become idle, and its deadline stands")
	growing.Sh("pkill perl; while pgrep -x perl; do sleep 0.1; done")
	hold(growing, 330)
	began := time.Now()
	Eventually(t, "it wakes", func() bool {
		_, err := n.Run(ctx, idle.ID, client.CommandRequest{Argv: []string{"true"}})
		require.True(t, err == nil || client.IsCode(err, "no_capacity"), err)
		return err == nil
	})
	require.True(t, stillHolds(idle))
	assert.WithinDuration(t, idle.ExpiresAt, Must(n.Get(ctx, idle.ID))(t).ExpiresAt, time.Since(began))
	if Runtime == "firecracker" { // it maps its memory, and so needs no room until it writes
		return
	}

	t.Log("it does not escape its timeout")
	awaitDisplaced(growing)
	Must(n.Update(ctx, growing.ID, client.UpdateRequest{TimeoutSeconds: new(1)}))(t)
	Eventually(t, "it is deleted", func() bool {
		return client.IsCode(ErrorOf(n.Get(ctx, growing.ID)), "sandbox_not_found")
	})

	t.Log("its owner can make the suspend their own")
	holdBusy(n.NewBox(t, client.CreateRequest{}), 330)
	awaitDisplaced(idle)
	assert.Empty(t, Must(n.Suspend(ctx, idle.ID))(t).Reason)
	Refused(t, "sandbox_not_running", ErrorOf(n.Run(ctx, idle.ID, client.CommandRequest{Argv: []string{"true"}})))
}

func TestAFullHostKillsInTheSandboxThatGrew(t *testing.T) {
	Slow(t)
	n := smallHost(t, 704)
	postgres := n.Postmaster(t)[0]
	largest, growing := n.NewBox(t, client.CreateRequest{}), n.NewBox(t, client.CreateRequest{})
	holdBusy(largest, 380)
	growing.Write("kept", "a file")
	growing.Background("exec sleep 3600")

	const leak = `exec perl -e 'for (1..100) { push @all, "x" x (4e6 + $_); select undef, undef, undef, 0.01 }
		sleep 3600'`
	s := growing.Start(client.CommandRequest{Shell: leak})
	assert.Equal(t, 137, Must(s.Copy(io.Discard, io.Discard))(t))
	assert.True(t, s.Exit.OutOfMemory)
	assert.Equal(t, "a file 1", growing.Sh("echo $(cat kept; echo; pgrep -cx sleep)"))
	assert.True(t, stillHolds(largest))
	assert.Equal(t, postgres, n.Postmaster(t)[0])
}

// Many processes have large page tables, and none of them frees much alone.
func TestALeakOfManyProcessesKeepsItsSandbox(t *testing.T) {
	mib := Scaled(1024, 384)
	n := smallHost(t, mib)
	b := n.NewBox(t, client.CreateRequest{Size: client.Size{MemoryMiB: mib}, TimeoutSeconds: new(3600)})
	b.Write("kept", "a file")
	const leak = "while :; do { dd if=/dev/zero bs=16M count=1 || kill -9 $$; } | sleep 3600 & sleep 0.1; done"
	s := b.Start(client.CommandRequest{Shell: leak, TimeoutSeconds: 3600})
	assert.Equal(t, 137, Must(s.Copy(io.Discard, io.Discard))(t))
	assert.True(t, s.Exit.OutOfMemory)
	assert.Equal(t, "a file", b.Sh("cat kept"))
}

func TestALowerMemoryCapKillsNothing(t *testing.T) {
	n := smallHost(t, 2048)
	busy, idle := n.NewBox(t, client.CreateRequest{}), n.NewBox(t, client.CreateRequest{})
	holdBusy(busy, 270)
	hold(idle, 30)
	n.Stop(t, syscall.SIGTERM)
	require.NoError(t, n.Launch("--host-memory-mib=256"))
	awaitDisplaced(idle)
	assert.True(t, stillHolds(busy))

	n.Stop(t, syscall.SIGTERM)
	require.NoError(t, n.Launch())
	assert.True(t, stillHolds(busy))
	assert.True(t, stillHolds(idle))
}

// On gVisor the records of files are on the host's heap, and a save multiplies them.
func TestASandboxWithManyFilesCanBeSaved(t *testing.T) {
	Slow(t)
	files := Scaled(100_000, 20_000)
	n := smallHost(t, 384)
	b := n.NewBox(t, client.CreateRequest{Size: client.Size{MemoryMiB: 160}})
	b.Background("exec sleep 3600")
	for from := 0; from < files; from += 20_000 {
		b.Sh(fmt.Sprintf(`mkdir -p d; perl -e 'for (1..20000) { open F, ">d/%d-$_" or die; print F "x" }'`, from))
	}
	if Runtime == "gvisor" {
		samples := Must(n.Metrics(ctx, b.ID))(t).Samples
		assert.Greater(t, samples[len(samples)-1].MemoryBytes, int64(48<<20))
	}
	b.TakeSnapshot()
	assert.Equal(t, "1", b.Sh("pgrep -cx sleep"))
	n.RunCLI(t, "down")
	<-n.Exited
	require.NoError(t, n.Launch())
	b.Resume()
	assert.Equal(t, strconv.Itoa(files)+" 1", b.Sh("echo $(ls -f d | grep -c -) $(pgrep -cx sleep)"))
	Must(n.SuspendWith(ctx, b.ID, client.SuspendRequest{Memory: new(false)}))(t)
	b.Resume()
	assert.Equal(t, strconv.Itoa(files), b.Sh("ls -f d | grep -c -"))
}
