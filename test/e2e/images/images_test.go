package images

import (
	"errors"
	"fmt"
	"net/http"
	"os"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hearth-sandbox/hearth/client"
	. "github.com/hearth-sandbox/hearth/test/harness"
)

func awaitNoLayers(t *testing.T, n *Node, before []string) {
	t.Helper()
	Eventually(t, "the layers are collected", func() bool {
		return len(Unowned("", n.Artifacts("layers", "*"), before)) == 0
	})
}

// templateParts lists stacks of layers and built templates' snapshots. A built-in template's stack stays for good.
func templateParts(n *Node) []string {
	return append(n.Artifacts("images", "stack-*"), n.Artifacts("snapshots", "template."+AnyID+".*")...)
}

func TestSandboxesStartFromImagesThatShareLayers(t *testing.T) {
	reg := StartRegistry(t)
	before := Shared.Artifacts("layers", "*")
	common := append(Busybox(t), TarFile("unique-to-this-test", "", 0o644))
	task := func(text string) v1.Image {
		return Image(t, v1.Config{WorkingDir: "/task"}, common, []TarEntry{TarFile("task/name", text, 0o644)})
	}
	one, two := task("one"), task("two")
	first, other := reg.Push(t, "tasks/one", one), reg.Push(t, "tasks/two:v2", two)

	release := make(chan struct{})
	reg.SetIntercept(func(_ http.ResponseWriter, r *http.Request) bool {
		if strings.Contains(r.URL.Path, "/blobs/") {
			<-release
		}
		return false
	})
	pulls := make([]string, 4)
	Concurrently(len(pulls), func(i int) {
		_, err := Shared.Create(ctx, client.CreateRequest{Image: first, PullWaitSeconds: new(0)})
		refusal, _ := errors.AsType[*client.Error](err)
		if assert.True(t, client.IsCode(err, "image_pulling"), "%v", err) {
			assert.Contains(t, refusal.Message, "/v1/builds/"+refusal.Build+"/events")
			pulls[i] = refusal.Build
		}
	})
	close(release)
	assert.Equal(t, []string{pulls[0], pulls[0], pulls[0]}, pulls[1:], "first uses share one pull")

	b := Shared.FromImage(t, first)
	assert.Equal(t, "one boot", b.Sh("cat name")+" "+b.Source)
	assert.Equal(t, first+":latest "+Must(one.Digest())(t).String(), b.Image+" "+b.Digest)
	stdout, stderr, _ := Capture(t, Shared.CLI("run", "--image", other, "--memory-mib=128", "--", "cat", "name"))
	assert.Equal(t, "two", stdout, stderr)
	assert.Regexp(t, `(?s)Layer 1 of 2: already stored`, stderr)
	assert.Equal(t, 1, reg.FirstLayerDownloads(t, one))
	assert.Len(t, Unowned("", Shared.Artifacts("layers", "*"), before), 3)
	images := Must(Shared.Images(ctx, ""))(t).Images
	require.Len(t, images, 2)
	assert.Less(t, images[1].StoredBytes, int64(64<<10), "the common layer is charged once")

	t.Run("its disk is bounded and is saved", func(t *testing.T) {
		b := b.With(t)
		b.Sh("echo kept > /task/written; rm /bin/wget")
		full := b.Run(client.CommandRequest{Shell: "busybox dd if=/dev/zero of=/tmp/large bs=1M count=70"})
		assert.Contains(t, full.Stderr, "No space left")
		b.Sh("rm /tmp/large")
		b.Suspend()
		b.Resume()
		assert.Equal(t, "kept", b.Sh("test ! -e /bin/wget && cat written"))
	})

	t.Run("a pool follows the tag", func(t *testing.T) {
		pool := client.PoolRequest{Min: 1, Size: Tiny}
		ready := func() int { return Must(Shared.SetImagePool(ctx, first, pool))(t).Ready }
		Eventually(t, "the pool is full", func() bool { return ready() == 1 })
		reg.Push(t, "tasks/one", two)
		Shared.RunCLI(t, "image", "pull", first)
		moved := Shared.FromImage(t, first)
		assert.Equal(t, "two warm", moved.Sh("cat name")+" "+moved.Source)
	})

	Shared.RunCLI(t, "image", "rm", other)
	assert.Equal(t, "one", b.Sh("cat name"), "what a sandbox uses is kept")
	require.NoError(t, Shared.Delete(ctx, b.ID))
	awaitNoLayers(t, Shared, before)
}

func TestAnImageOfAHundredLayers(t *testing.T) {
	layers := [][]TarEntry{Busybox(t)}
	for i := 1; i < 100; i++ {
		entries := []TarEntry{
			TarFile(fmt.Sprint("all/", i), fmt.Sprint(i), 0o644), TarFile("last", fmt.Sprint(i), 0o644),
		}
		if i%7 == 0 { // more large layers than a microVM has drives for
			content := strings.Repeat(fmt.Sprintf("%08d", i), 1<<17)
			entries = append(entries, TarFile(fmt.Sprint("large/", i), content, 0o644))
		}
		if i == 60 {
			entries = append(entries, TarFile("all/.wh..wh..opq", "", 0), TarFile("large/.wh.7", "", 0))
		}
		layers = append(layers, entries)
	}
	b := Shared.FromImage(t, StartRegistry(t).Push(t, "hundred", Image(t, v1.Config{}, layers...)))
	const check = `set -- /all/*; echo $# $(cat /last /all/60); set -- /large/*; echo $#
		busybox tail -qc 8 /large/14 /large/98`
	const want = "40 9960\n13\n0000001400000098"
	assert.Equal(t, want, b.Sh(check))
	b.Suspend()
	b.Resume()
	assert.Equal(t, want, b.Sh("echo 3 > /proc/sys/vm/drop_caches; "+check))
}

func TestAVolumeAndFileCapabilitiesOnLayers(t *testing.T) {
	const dacOverride = "\x01\x00\x00\x02" + "\x02\x00\x00\x00" + "\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00"
	capable := TarFile("capable/cat", string(Must(os.ReadFile(Fixture("busybox")))(t)), 0o755)
	capable.PAXRecords = map[string]string{"SCHILY.xattr.security.capability": dacOverride}
	img := Image(t, v1.Config{User: "app"}, Busybox(t), []TarEntry{capable, TarFile("secret", "root only", 0o600)})
	reference := StartRegistry(t).Push(t, "capable", img)
	t.Cleanup(func() { _ = Shared.DeleteImage(ctx, reference) })
	Must(Shared.CreateVolume(ctx, client.VolumeRequest{Name: "layered", SizeMiB: 16}))(t)
	t.Cleanup(func() { _ = Shared.DeleteVolume(ctx, "layered") })
	Must(Shared.WriteVolumeFile(ctx, "layered", "/file", strings.NewReader("mounted")))(t)
	b := Shared.NewBox(t, client.CreateRequest{
		Image: reference, Size: Tiny, PullWaitSeconds: new(3600),
		Volumes: []client.Mount{{Name: "layered", Path: "/data"}},
	})
	assert.Equal(t, "mounted", b.Sh("cat /data/file"))
	assert.Contains(t, b.Run(client.CommandRequest{Argv: []string{"cat", "/secret"}}).Stderr, "Permission denied")
	assert.Equal(t, "root only", b.Sh("/capable/cat /secret"))
}
