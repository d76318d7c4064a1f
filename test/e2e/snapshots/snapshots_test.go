package snapshots

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hearth-sandbox/hearth/client"
	. "github.com/hearth-sandbox/hearth/test/harness"
)

// dirty changes 1 MiB of a file in memory and of one on disk, at that MiB.
func dirty(b Box, at int) {
	b.Sh(fmt.Sprintf(`for f in /dev/shm/data /data; do
		busybox dd if=/dev/urandom of=$f bs=1M seek=%d count=1 conv=notrunc,fsync; done`, at))
}

func checksums(b Box) string { return b.Sh("busybox md5sum /dev/shm/data /data") }

func TestASnapshotCostsWhatChanged(t *testing.T) {
	const mib = 1 << 20
	b := TinyBox(t)
	b.Sh("busybox dd if=/dev/urandom of=/dev/shm/data bs=1M count=24")
	b.Sh("busybox dd if=/dev/urandom of=/data bs=1M count=32")
	dirty(b, 0)
	written := func() (bytes int) {
		if Runtime == "firecracker" { // gVisor always writes everything
			bytes += KernelCounter(t, fmt.Sprint("/proc/", b.VMM(), "/io"), "wchar:")
			bytes += KernelCounter(t, fmt.Sprint("/proc/", Shared.Cmd.Process.Pid, "/io"), "wchar:")
		}
		return bytes
	}
	first := b.TakeSnapshot()
	assert.Greater(t, first.StoredBytes, int64(56*mib))
	var last *client.Snapshot
	for step := 1; step <= 2; step++ {
		dirty(b, step)
		before := written()
		last = b.TakeSnapshot()
		t.Logf("a step that changed 2 MiB wrote %d KiB and stored %d KiB", (written()-before)>>10, last.StoredBytes>>10)
		assert.Less(t, written()-before, (2*2+16)*mib)
		assert.Less(t, last.StoredBytes, int64(10*mib))
	}
	want := checksums(b)
	require.NoError(t, Shared.DeleteSnapshot(ctx, first.ID))
	newest := Must(Shared.Snapshots(ctx, b.ID, ""))(t).Snapshots[0]
	assert.Greater(t, newest.StoredBytes, int64(50*mib), "its pages pass on")
	Eventually(t, "the first is collected", func() bool { return len(Shared.Artifacts("snapshots", first.ID)) == 0 })

	request := client.CreateRequest{Template: last.ID}
	clones := []Box{Shared.NewBox(t, request), Shared.NewBox(t, request)}
	assert.Equal(t, want, checksums(clones[0]))
	if Runtime == "firecracker" {
		memory := func(b Box) os.FileInfo { return Must(os.Stat(fmt.Sprint("/proc/", b.VMM(), "/root/memory")))(t) }
		assert.True(t, os.SameFile(memory(clones[0]), memory(clones[1])), "clones map one file")
	}
	dirty(clones[1], 3)
	assert.Less(t, clones[1].TakeSnapshot().StoredBytes, int64(10*mib), "a clone's parent is its snapshot")
}

func TestRollbackKeepsTheSandboxAndItsPresentPolicy(t *testing.T) {
	StartOrigin(t, CDNIP, OriginCA, nil)
	Must(Shared.CreateVolume(ctx, client.VolumeRequest{Name: "rolled", SizeMiB: 16}))(t)
	t.Cleanup(func() { _ = Shared.DeleteVolume(ctx, "rolled") })
	b := Shared.NewBox(t, client.CreateRequest{Volumes: []client.Mount{{Name: "rolled", Path: "/mnt/v"}}})
	b.StartCounter()
	b.Sh("echo before | tee state > /mnt/v/state")
	saved := b.TakeSnapshot()
	assert.Equal(t, 2, b.Count())
	b.Sh("echo after | tee state > /mnt/v/state")
	Must(Shared.SetNetwork(ctx, b.ID, Allowing("good.cdn.test")))(t)

	Shared.RunCLI(t, "rollback", b.ID, saved.ID)
	assert.Equal(t, 2, b.Count())
	assert.Equal(t, b.ID+" before after", b.Sh("echo $(hostname; cat state /mnt/v/state)"))
	assert.Contains(t, b.Curl("http://good.cdn.test http://bad.cdn.test"), GoodReply+"Hearth refused")
	Eventually(t, "one machine is left", func() bool {
		return strings.Count(fmt.Sprint(Shared.Instances()), b.ID) == 1
	})

	assert.Contains(t, Refused(t, "invalid_request", ErrorOf(Shared.Rollback(ctx, NewBox(t).ID, saved.ID))), b.ID)
	b.Suspend()
	assert.Equal(t, "running", Must(Shared.Rollback(ctx, b.ID, saved.ID))(t).State)
	assert.Equal(t, 2, b.Count())

	pages := Shared.Artifacts("snapshots", saved.ID)[0] + "/pages.json"
	require.NoError(t, os.WriteFile(pages, []byte("{}"), 0o444))
	assert.Contains(t, Refused(t, "snapshot_unusable", ErrorOf(Shared.Rollback(ctx, b.ID, saved.ID))), "pages.json")
	assert.Equal(t, 3, b.Count(), "it stays as it was")
	Shared.RequireCountedUseIsReal(t)
}

func TestAnIdleSandboxIsSuspendedAndWakes(t *testing.T) {
	b := Shared.NewBox(t, client.CreateRequest{AutoResume: true})
	b.Background("sleep 1000")
	detached := b.Start(client.CommandRequest{Shell: "until [ -e done ]; do sleep 0.2; done"})
	detached.Close()
	assert.Equal(t, 1, Must(Shared.Update(ctx, b.ID, client.UpdateRequest{IdleSeconds: new(1)}))(t).IdleSeconds)
	time.Sleep(4 * time.Second)
	assert.Equal(t, "running", b.CurrentState(), "a foreground command keeps it awake, even with nobody attached")
	b.Sh("touch done")
	Eventually(t, "it is suspended, although a command runs in the background", func() bool {
		return b.CurrentState() == "suspended"
	})
	assert.Equal(t, "awake", b.Sh("sleep 3; echo awake"))
	Must(Shared.Update(ctx, b.ID, client.UpdateRequest{IdleSeconds: new(0)}))(t)
	b.Resume()
	time.Sleep(3 * time.Second)
	assert.Equal(t, "running", b.CurrentState())
}
