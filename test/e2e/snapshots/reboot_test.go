package snapshots

import (
	"os"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hearth-sandbox/hearth/client"
	. "github.com/hearth-sandbox/hearth/test/harness"
)

func number(b Box, script string) int { return Must(strconv.Atoi(b.Sh(script)))(b.T) }

func TestASnapshotOfTheDiskBootsAtAnySize(t *testing.T) {
	const mib = 1 << 20
	b := TinyBox(t)
	// Nothing here syncs, so on Firecracker the files are still in the guest's cache.
	b.Sh("busybox dd if=/dev/urandom of=/data bs=1M count=8; echo kept > /kept; echo lost > /dev/shm/data")
	want := b.Sh("busybox md5sum /data")
	first := b.DiskSnapshot()
	assert.False(t, first.Memory)
	assert.Less(t, first.StoredBytes, int64(10*mib))
	b.Sh("echo later > /kept")
	assert.Less(t, b.DiskSnapshot().StoredBytes, int64(mib), "the second shares the first's pages")
	assert.Equal(t, "lost", b.Sh("busybox cat /dev/shm/data"), "the sandbox goes on")

	size := client.Size{VCPUs: 2, MemoryMiB: 2 * b.MemoryMiB, DiskMiB: 4 * b.DiskMiB}
	larger := Shared.NewBox(t, client.CreateRequest{Template: first.ID, Size: size})
	assert.Equal(t, "boot", larger.Source)
	assert.Equal(t, want, larger.Sh("busybox md5sum /data"))
	assert.Equal(t, "kept "+larger.ID+" 2",
		larger.Sh("echo $(busybox cat /kept; busybox ls /dev/shm; busybox hostname; busybox nproc)"))
	assert.Greater(t, number(larger, "busybox awk '/MemTotal/ { print $2 }' /proc/meminfo"), b.MemoryMiB<<10)
	assert.Greater(t, number(larger, "busybox df -m / | busybox awk 'NR == 2 { print $2 }'"), 3*b.DiskMiB)

	// A memory snapshot after a boot must not take the disk's snapshot for the parent of its memory.
	dirty(larger, 0)
	sums := checksums(larger)
	larger.Suspend()
	larger.Resume()
	assert.Equal(t, sums, checksums(larger))

	smaller := client.CreateRequest{Template: larger.DiskSnapshot().ID, Size: client.Size{DiskMiB: b.DiskMiB}}
	assert.Contains(t, Refused(t, "invalid_request", ErrorOf(Shared.Create(ctx, smaller))), "can only grow")

	Must(Shared.Rollback(ctx, b.ID, first.ID))(t)
	assert.Equal(t, "kept", b.Sh("busybox cat /kept; busybox ls /dev/shm"))
}

func TestASuspendWithoutMemoryResizes(t *testing.T) {
	Must(Shared.CreateVolume(ctx, client.VolumeRequest{Name: "rebooted", SizeMiB: 16}))(t)
	t.Cleanup(func() { _ = Shared.DeleteVolume(ctx, "rebooted") })
	b := Shared.NewBox(t, client.CreateRequest{
		Volumes: []client.Mount{{Name: "rebooted", Path: "/mnt/v"}}, Env: map[string]string{"KEPT": "env"},
	})
	b.Background("sleep 1000")
	b.Sh("echo file > state; echo volume > /mnt/v/state; sudo rm /usr/bin/wget; sudo touch /run/stale.pid")
	resize := client.ResumeRequest{Size: client.Size{MemoryMiB: 384}}
	assert.Contains(t, Refused(t, "invalid_request", ErrorOf(Shared.Resume(ctx, b.ID, resize))), "memory set to false")

	Must(Shared.Pause(ctx, b.ID))(t)
	Shared.RunCLI(t, "suspend", "--disk-only", b.ID)
	Shared.RunCLI(t, "resume", "--memory-mib", "384", b.ID)
	assert.Equal(t, 384, Must(Shared.Get(ctx, b.ID))(t).MemoryMiB)
	assert.Equal(t, "file volume env", b.Sh("echo $(cat state /mnt/v/state) $KEPT"))
	b.Sh("! grep -qx sleep /proc/*/comm && test ! -e /usr/bin/wget -a ! -e /run/stale.pid")
	Shared.RequireCountedUseIsReal(t)
}

func TestTheFilesOfASnapshotWithMemoryCanBeRescued(t *testing.T) {
	b := TinyBox(t)
	b.Sh("echo kept > /kept; echo memory > /dev/shm/data")
	saved := b.TakeSnapshot()
	memoryState := map[string]string{"firecracker": "/vmstate", "gvisor": "/checkpoint.img"}[Runtime]
	require.NoError(t, os.WriteFile(Shared.Artifacts("snapshots", saved.ID)[0]+memoryState, []byte("x"), 0o444))
	Refused(t, "snapshot_unusable", ErrorOf(Shared.Create(ctx, client.CreateRequest{Template: saved.ID})))
	const state = "busybox cat /kept; busybox ls /dev/shm"
	rescued := Shared.NewBox(t, client.CreateRequest{Template: saved.ID, Memory: new(false)})
	assert.Equal(t, "kept", rescued.Sh(state))

	rescued.Sh("echo memory > /dev/shm/data")
	fork := Must(Shared.Fork(ctx, rescued.ID, client.ForkRequest{}))(t).Sandboxes[0]
	assert.Equal(t, "kept\ndata", Shared.Own(t, &fork).Sh(state), "only that one start left the memory out")

	b.Suspend()
	Shared.RunCLI(t, "resume", "--disk-only", b.ID)
	assert.Equal(t, "kept", b.Sh(state))
	b.Sh("echo memory > /dev/shm/data")
	b.Suspend()
	b.Resume()
	assert.Equal(t, "kept\ndata", b.Sh(state))
}

func TestTheFilesOfASnapshotOutlastItsVolume(t *testing.T) {
	mount := func(name string) client.Mount {
		Must(Shared.CreateVolume(ctx, client.VolumeRequest{Name: name, SizeMiB: 16}))(t)
		t.Cleanup(func() { _ = Shared.DeleteVolume(ctx, name) })
		Must(Shared.WriteVolumeFile(ctx, name, "/name", strings.NewReader(name+"\n")))(t)
		return client.Mount{Name: name, Path: "/mnt/" + name}
	}
	deleted, inherited, added := mount("deleted"), mount("inherited"), mount("added")
	b := Shared.NewBox(t, client.CreateRequest{Volumes: []client.Mount{deleted, inherited}})
	b.Sh("echo own > name")
	whole, disk := b.TakeSnapshot(), b.DiskSnapshot()
	require.NoError(t, Shared.Delete(ctx, b.ID))
	require.NoError(t, Shared.DeleteVolume(ctx, "deleted"))

	refusal := Refused(t, "conflict", ErrorOf(Shared.Create(ctx, client.CreateRequest{Template: whole.ID})))
	assert.Contains(t, refusal, "--disk-only")
	const names = "echo $(cat name /mnt/*/name)"
	assert.Equal(t, "own inherited", Shared.NewBox(t, client.CreateRequest{Template: disk.ID}).Sh(names))
	request := client.CreateRequest{Template: whole.ID, Memory: new(false), Volumes: []client.Mount{added}}
	rescued := Shared.NewBox(t, request)
	assert.Equal(t, "own added inherited", rescued.Sh(names))
	rescued.Suspend()
	rescued.Resume()
	assert.Equal(t, "own added inherited", rescued.Sh(names))
}

func TestATemplatesServersStartAgainAfterABoot(t *testing.T) {
	Slow(t)
	Shared.MustBuild(t, client.BuildRequest{
		Name: "rebooting", From: "base", Size: client.Size{MemoryMiB: 256},
		StartCommand: "test ! -e broken && echo started >> log && touch /dev/shm/up && sleep 1000",
		ReadyCommand: "test -e /dev/shm/up", ClaimCommand: "echo claimed >> log",
	})
	b := Shared.NewBox(t, client.CreateRequest{Template: "rebooting", AutoResume: true, SuspendMemory: new(false)})
	b.Sh("true")
	Must(Shared.Update(ctx, b.ID, client.UpdateRequest{IdleSeconds: new(1)}))(t)
	Eventually(t, "it is suspended", func() bool { return b.CurrentState() == "suspended" })
	Must(Shared.Update(ctx, b.ID, client.UpdateRequest{IdleSeconds: new(0)}))(t)
	assert.Equal(t, "started claimed started claimed", b.Sh("touch broken; echo $(cat log)"))

	Must(Shared.SuspendWith(ctx, b.ID, client.SuspendRequest{Memory: new(false)}))(t)
	assert.Equal(t, "broken", b.Sh("ls broken"), "a start command that fails keeps nobody from the files")
}
