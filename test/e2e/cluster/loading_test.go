package cluster

import (
	"bytes"
	"crypto/md5"
	"fmt"
	"math/rand/v2"
	"net/http"
	"path/filepath"
	"slices"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hearth-sandbox/hearth/client"
	. "github.com/hearth-sandbox/hearth/test/harness"
)

func randomContent(seed byte) []byte {
	content := make([]byte, 7<<20)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(content)
	return content
}

// markOf can be found in the object store's replies, since the content does not compress. No start reads as far.
func markOf(content []byte) []byte { return content[5<<20+1000:][:32] }

func TestASandboxStartsBeforeItsHostHasItsFiles(t *testing.T) {
	f := StartJoinedFleet(t, Shared)
	first, registry := f.Join(), StartRegistry(t)
	sleeper := f.API.FromImage(t, registry.Push(t, "tiny", Image(t, v1.Config{}, Busybox(t))))
	sleeper.Sh("busybox dd if=/dev/urandom of=/data bs=1M count=16")
	sleeper.Sh("busybox dd if=/dev/urandom of=/dev/shm/data bs=1M count=4")
	want := sleeper.Sh(sleeperChecksums)
	sleeper.Suspend()

	inImage, onDisk := randomContent(1), randomContent(2)
	image := Image(t, v1.Config{}, Busybox(t), []TarEntry{TarFile("in-image", string(inImage), 0o644)})
	source := f.API.FromImage(t, registry.Push(t, "marked", image))
	source.Write("/on-disk", string(onDisk))
	saved := source.DiskSnapshot()
	require.NoError(t, f.API.Delete(ctx, source.ID))

	f.Drain(first)
	second := f.Join()
	t.Run("a resume", func(t *testing.T) { testLoadingResume(f, second, sleeper.With(t), want) })
	t.Run("faults", func(t *testing.T) { testLoadingUnderFaults(t, f, second, saved, inImage, onDisk) })
}

const sleeperChecksums = "busybox md5sum /data /dev/shm/data"

func isOn(fileSystem int64, path string) bool {
	var stat unix.Statfs_t
	return unix.Statfs(path, &stat) == nil && stat.Type == fileSystem
}

func testLoadingResume(f *JoinedFleet, host JoinedMember, b Box, checksums string) {
	t := b.T
	f.Bucket.Limit(4)
	require.Equal(t, host.ID, b.Resume().Host)
	machine := fmt.Sprint("/proc/", Processes("/" + b.ID + "-")[0])
	if Runtime == "firecracker" { // an emulated one resumes more slowly than it loads
		assert.True(t, isOn(unix.FUSE_SUPER_MAGIC, machine+"/root/memory"))
	} else {
		assert.Positive(t, host.LoadingBytes(t))
	}
	b.Sh("echo new > /new")
	f.Bucket.Limit(1000)
	assert.Equal(t, checksums, b.Sh(sleeperChecksums))

	saved := b.TakeSnapshot()
	assert.Less(t, saved.StoredBytes, int64(12<<20), "it shares the pages that it has loaded")
	if Runtime == "firecracker" {
		Eventually(t, "its drive is the file itself", func() bool {
			open, _ := filepath.Glob(machine + "/fd/*")
			return slices.ContainsFunc(open, func(file string) bool { return isOn(unix.XFS_SUPER_MAGIC, file) })
		})
	}
	b.Sh("rm /new /data")
	b.RollBack(saved)
	assert.Equal(t, checksums+"\nnew", b.Sh(sleeperChecksums+"; cat /new"))
	require.NoError(t, f.API.Delete(ctx, b.ID))
}

func testLoadingUnderFaults(
	t *testing.T, f *JoinedFleet, second JoinedMember, saved *client.Snapshot, inImage, onDisk []byte,
) {
	imageMark, diskMark := markOf(inImage), markOf(onDisk)
	start := func() Box { return f.API.NewBox(t, client.CreateRequest{Template: saved.ID}) }
	markIn := func(body []byte) int { return max(bytes.Index(body, imageMark), bytes.Index(body, diskMark)) }

	t.Log("a damaged chunk fails a read")
	f.Bucket.Tamper(func(_ *http.Request, body []byte) bool {
		if at := markIn(body); at >= 0 {
			body[at]++
		}
		return true
	})
	b := start()
	for _, file := range []string{"/in-image", "/on-disk"} {
		result := b.Run(client.CommandRequest{Shell: "busybox md5sum " + file})
		assert.Empty(t, result.Stdout, file)
		assert.NotZero(t, *result.ExitCode, file)
	}
	assert.Contains(t, second.LogText(), "does not match its hash")
	require.NoError(t, f.API.Delete(ctx, b.ID))

	t.Log("a read waits out an outage and a crash of the daemon")
	mend := f.Bucket.Tamper(func(_ *http.Request, body []byte) bool { return markIn(body) < 0 })
	b, doomed := start(), start()
	b.Sh("busybox dd if=/dev/zero of=/on-disk bs=1000 seek=1 count=1 conv=notrunc,fsync")
	clear(onDisk[1000:2000])
	// Each is one call that is answered first, because a read that waits may stall the whole sandbox.
	pause := Scaled("", "sleep 2; ")
	const checksums = "busybox md5sum /in-image > /a & busybox md5sum /on-disk > /b; wait; cat /a /b; echo end"
	reader := b.Background(pause + checksums)
	doomed.Background(pause + "cat /in-image > /dev/null & cat /on-disk > /dev/null")
	time.Sleep(Scaled(0, 10*time.Second)) // until both are waiting
	Refused(t, "unavailable", ErrorOf(f.API.CreateSnapshot(ctx, b.ID, client.SnapshotRequest{})))
	assert.Positive(t, second.LoadingBytes(t))
	require.NoError(t, f.API.Delete(ctx, doomed.ID))
	Eventually(t, "a machine that is waiting can end", func() bool { return len(second.Instances()) == 1 })
	require.NoError(t, f.API.DeleteSnapshot(ctx, saved.ID))
	second.Stop(t, syscall.SIGKILL)
	mend()
	time.Sleep(time.Second)
	require.NoError(t, second.Launch())
	stream := Must(f.API.Attach(ctx, b.ID, reader, nil))(t)
	defer stream.Close()
	want := fmt.Sprintf("%x  /in-image\n%x  /on-disk\nend\n", md5.Sum(inImage), md5.Sum(onDisk))
	assert.Equal(t, want, ReadUntil(t, stream, "end\n"))

	t.Log("the rest is filled in, and the sandbox can be a parent")
	Eventually(t, "all is loaded", func() bool { return second.LoadingBytes(t) == 0 })
	clone := f.API.NewBox(t, client.CreateRequest{Template: b.TakeSnapshot().ID})
	assert.Equal(t, fmt.Sprintf("%x  /on-disk", md5.Sum(onDisk)), clone.Sh("busybox md5sum /on-disk"))
}
