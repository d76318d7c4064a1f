package capacity

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hearth-sandbox/hearth/client"
	. "github.com/hearth-sandbox/hearth/test/harness"
)

// smallDisk is a loop-mounted file system of one test's own.
type smallDisk struct{ mount string }

func newSmallDisk(t *testing.T, mount, mkfs string) smallDisk {
	run := func(script string) {
		out, err := exec.Command("sh", "-ec", script, "sh", mount+".img", mount).CombinedOutput()
		require.NoError(t, err, string(out))
	}
	run(`truncate -s 2G "$1"; ` + mkfs + ` "$1"; mkdir "$2"; mount -o loop "$1" "$2"`)
	t.Cleanup(func() { run(`umount -l "$2"; rm "$1"`) })
	return smallDisk{mount}
}

// leave has foreign files take all but so many bytes of what the node counts as free.
func (d smallDisk) leave(t *testing.T, n *Node, bytes int64) {
	Eventually(t, "the disk is filled", func() bool {
		outside := AvailableBytes(t, d.mount)
		excess := outside + AvailableBytes(t, n.DisksDir(t)) - bytes
		f := Must(os.CreateTemp(d.mount, "filler"))(t)
		defer f.Close()
		// The node gives up its headroom only as the disk fills, and has a reserve to take first.
		return excess <= 0 || syscall.Fallocate(int(f.Fd()), 0, 0, min(excess, outside-bytes/4)) == nil &&
			excess <= outside-bytes/4
	})
}

// keepFull takes every block, those that only root may use too, and goes on taking whatever is freed until stop.
func (d smallDisk) keepFull(t *testing.T) (stop func()) {
	f := Must(os.CreateTemp(d.mount, "filler"))(t)
	var size int64
	fill := func() {
		for chunk := int64(64 << 20); chunk >= 4096; chunk /= 4 {
			for syscall.Fallocate(int(f.Fd()), 0, size, chunk) == nil {
				size += chunk
			}
		}
	}
	fill()
	stopping := make(chan struct{})
	var wg sync.WaitGroup
	wg.Go(func() {
		defer f.Close()
		for {
			select {
			case <-stopping:
				return
			case <-time.After(Scaled(20*time.Millisecond, 500*time.Millisecond)):
				fill()
			}
		}
	})
	stop = sync.OnceFunc(func() {
		close(stopping)
		wg.Wait()
	})
	t.Cleanup(stop)
	return stop
}

func (d smallDisk) removeFillers(t *testing.T) {
	for _, name := range Must(filepath.Glob(d.mount + "/filler*"))(t) {
		require.NoError(t, os.Remove(name))
	}
}

// closedReason is that of the node's only host.
func closedReason(t *testing.T, n *Node) string {
	var list struct {
		Hosts []struct {
			Reason string `json:"closed_reason"`
		} `json:"hosts"`
	}
	_, _, body := n.Raw(t, "GET", "/v1/hosts", "")
	require.NoError(t, json.Unmarshal([]byte(body), &list))
	require.Len(t, list.Hosts, 1, body)
	return list.Hosts[0].Reason
}

func TestAFullDiskDoesNotBlockItsCure(t *testing.T) {
	n := NewNode("up", "ext4/node", "--pool-min=1", "--pool-max=1", "--capacity-wait=10m")
	disk := newSmallDisk(t, filepath.Dir(n.Dir), "mke2fs -q -t ext4 -m 1 -E nodiscard,lazy_journal_init")
	n.StartFor(t)
	t.Cleanup(func() { disk.removeFillers(t) })
	writer := n.NewBox(t, client.CreateRequest{})
	doomed := n.NewBox(t, client.CreateRequest{})
	kept := n.NewBox(t, client.CreateRequest{})
	saved := Must(n.CreateSnapshot(ctx, doomed.ID, client.SnapshotRequest{}))(t)
	Must(n.CreateVolume(ctx, client.VolumeRequest{Name: "data"}))(t)
	Must(n.WriteVolumeFile(ctx, "data", "/file", strings.NewReader("content")))(t)
	n.AwaitPool(t, 1)
	wholeReserve := n.Metric(t, "hearth_host_disk_reserve_bytes")
	isOpen := func() bool { return closedReason(t, n) == "" }

	t.Log("a sandbox's writes close the host, and its deletion opens it")
	disk.leave(t, n, 140<<20)
	writer.Sh("dd if=/dev/zero of=data bs=1M count=50 conv=fsync")
	Eventually(t, "the host has closed", func() bool { return !isOpen() })
	assert.Contains(t, closedReason(t, n), "disk")
	assert.Contains(t, n.RunCLI(t, "hosts"), "disk")
	assert.Contains(t, n.LogText(), "this host takes no new sandboxes")
	assert.EqualValues(t, 1, n.Metric(t, "hearth_host_closed"))
	began := time.Now()
	assert.Contains(t, Refused(t, "disk_full", ErrorOf(n.Create(ctx, client.CreateRequest{}))), "disk")
	assert.Less(t, time.Since(began), Deadline(5*time.Second, time.Minute))
	Refused(t, "disk_full", ErrorOf(n.Upload(ctx, Tar(t, TarFile("file", "content", 0o644)))))
	n.AwaitPool(t, 0)
	require.NoError(t, n.Delete(ctx, writer.ID))
	Eventually(t, "the host has opened", isOpen)
	n.AwaitPool(t, 1)

	t.Log("deletes work while a writer takes every block that is freed")
	stop := disk.keepFull(t)
	Eventually(t, "the reserve is in use", func() bool {
		return n.Metric(t, "hearth_host_disk_reserve_bytes") < wholeReserve
	})
	Refused(t, "disk_full", ErrorOf(n.Suspend(ctx, kept.ID)))
	require.NoError(t, n.Delete(ctx, doomed.ID))
	require.NoError(t, n.DeleteSnapshot(ctx, saved.ID))
	require.NoError(t, n.DeleteVolume(ctx, "data"))
	Eventually(t, "their files are gone", func() bool {
		volumes := Must(filepath.Glob(n.Dir + "/volumes/*/file"))(t)
		return len(n.Instances()) == 1 && len(volumes)+len(n.Artifacts("snapshots", saved.ID)) == 0
	})
	stop()

	t.Log("the node starts on the full disk, and takes its reserve back once there is room")
	n.Stop(t, syscall.SIGTERM)
	disk.keepFull(t)()
	api, launched := n.Client, make(chan error, 1)
	go func() { launched <- n.Launch() }() // which waits until creates can succeed
	Eventually(t, "the sandbox answers again", func() bool {
		_, err := api.Run(ctx, kept.ID, client.CommandRequest{Argv: []string{"/bin/true"}})
		return err == nil
	})
	disk.removeFillers(t)
	require.NoError(t, <-launched)
	Eventually(t, "the reserve is whole", func() bool {
		return n.Metric(t, "hearth_host_disk_reserve_bytes") == wholeReserve
	})
	assert.Equal(t, "open", n.NewBox(t, client.CreateRequest{}).Sh("echo open"))

	t.Log("down works on the full disk")
	mounted := n.DisksDir(t)
	require.DirExists(t, mounted)
	disk.keepFull(t)()
	n.RunCLI(t, "down", "--discard")
	assert.Empty(t, n.Instances())
	assert.NoDirExists(t, n.Dir+"/reserve")
	assert.NoFileExists(t, n.Dir+"/disks.img")
	assert.NoDirExists(t, mounted)
}
