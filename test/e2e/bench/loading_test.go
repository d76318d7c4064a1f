//go:build bench

package bench

import (
	"archive/tar"
	"io"
	"math/rand/v2"
	"os"
	"path"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/stretchr/testify/require"

	"github.com/hearth-sandbox/hearth/bench"
	"github.com/hearth-sandbox/hearth/client"
	. "github.com/hearth-sandbox/hearth/test/harness"
)

const linkMiBPerSecond = 100

var python = []string{"python3", "-c", "1"}

func linkMilliseconds(bytes int64) float64 { return float64(bytes) / (linkMiBPerSecond << 20) * 1000 }

// TestBenchLoading measures how much of an image or a snapshot a start waits for, over a limited link.
func TestBenchLoading(t *testing.T) {
	n := startBenchNode(t, "today", "hearth")
	reg := StartRegistry(t)
	debian := filesOfBase(t, n)
	large := reg.Push(t, "large", largeImage(t, debian))
	t.Run("first pull", func(t *testing.T) { benchFirstPull(t, n, reg, large) })
	t.Run("second host", func(t *testing.T) { benchSecondHost(t, n, large) })
	small := reg.Push(t, "debian", Image(t, v1.Config{}, debian))
	t.Run("once loaded", func(t *testing.T) { benchOnceLoaded(t, n, small) })
}

// largeImage has 1 GiB of real files in two layers: Debian, and as much of a browser's root as fits.
func largeImage(t *testing.T, debian []TarEntry) v1.Image {
	f := Must(os.Open(Fixture("chromium.tar")))(t)
	defer f.Close()
	var browser []TarEntry
	for r, mib := tar.NewReader(f), contentMiB(debian); mib < 1024; {
		h := Must(r.Next())(t)
		if h.Typeflag == tar.TypeReg {
			browser = append(browser, TarFile(path.Join("opt", h.Name), string(Must(io.ReadAll(r))(t)), 0o644))
			mib += float64(h.Size) / (1 << 20)
		}
	}
	return Image(t, v1.Config{User: "user"}, debian, browser)
}

func benchFirstPull(t *testing.T, n *Node, reg *Registry, image string) {
	reg.Limit(linkMiBPerSecond)
	defer reg.Limit(1 << 20)
	var ratios []float64
	for range 3 {
		before := reg.Sent.Load()
		var id string
		took := milliseconds(func() { id = firstCommand(t, n, client.CreateRequest{Image: image}, python...) })
		sent := reg.Sent.Load() - before
		t.Logf("%d MiB in %.0f ms, of which the link needs %.0f", sent>>20, took, linkMilliseconds(sent))
		ratios = append(ratios, took/linkMilliseconds(sent))
		require.NoError(t, n.Delete(ctx, id))
		require.NoError(t, n.DeleteImage(ctx, image))
		Eventually(t, "its layers are collected", func() bool { return len(n.Artifacts("layers", "*")) == 0 })
	}
	judge(t, bench.AtMost(1.4, "a first pull, to the first command / the link's time", median(ratios)))
}

func benchSecondHost(t *testing.T, n *Node, image string) {
	f := StartJoinedFleet(t, n)
	first := f.Join()
	request := client.CreateRequest{Image: image, PullWaitSeconds: new(600)}
	require.NoError(t, f.API.Delete(ctx, firstCommand(t, f.API, request, python...)))
	b := f.API.NewBox(t, client.CreateRequest{})
	b.Sh("for i in $(seq 1024); do head -c 1M /dev/urandom > file-$i; done")
	b.Suspend()
	f.Drain(first)
	f.Bucket.Limit(linkMiBPerSecond)

	// onNewHost compares a start with all that the host goes on to load.
	onNewHost := func(what string, start func() (id string)) {
		host := f.Join()
		before := f.Bucket.Sent.Load()
		var id string
		took := milliseconds(func() { id = start() })
		early := f.Bucket.Sent.Load() - before
		Eventually(t, "all is loaded", func() bool { return host.LoadingBytes(t) == 0 })
		all := f.Bucket.Sent.Load() - before
		t.Logf("%s takes %.0f ms and %d of %d MiB", what, took, early>>20, all>>20)
		judge(t, bench.AtMost(0.15, what+" / the link's time for all", took/linkMilliseconds(all)))
		judge(t, bench.AtMost(0.1, "its share of the bytes", float64(early)/float64(all)))
		require.NoError(t, f.API.Delete(ctx, id))
		Eventually(t, "the machine has ended", func() bool { return len(host.Instances()) == 0 })
		f.Drain(host)
	}
	create := func() string { return firstCommand(t, f.API, request, python...) }
	onNewHost("python3 -c 1 on a second host", create)
	onNewHost("python3 -c 1 on a third host, which replays", create)
	onNewHost("a resume and python3 -c 1", func() string {
		b.Resume()
		b.Sh("python3 -c 1")
		return b.ID
	})
}

// benchOnceLoaded compares a sandbox that started while its image was loading, and one that started later,
// with the release's.
func benchOnceLoaded(t *testing.T, n *Node, image string) {
	f := StartJoinedFleet(t, n)
	first := f.Join()
	request := client.CreateRequest{Image: image, Size: client.Size{MemoryMiB: 512}, PullWaitSeconds: new(600)}
	require.NoError(t, f.API.Delete(ctx, f.API.NewBox(t, request).ID))
	f.Drain(first)
	host := f.Join()
	early := f.API.NewBox(t, request)
	Eventually(t, "all is loaded", func() bool { return host.LoadingBytes(t) == 0 })
	boxes := []Box{startNewestRelease(t).NewBox(t, request), early, n.NewBox(t, request), f.API.NewBox(t, request)}
	for what, script := range map[string]string{
		"python3 -c 1": "python3 -c 1",
		"an untar":     "tar -xf /files.tar -C /out",
	} {
		times := make([][]float64, len(boxes))
		for round := range 25 {
			for _, i := range rand.Perm(len(boxes)) { // the one before may still be writing back
				b := boxes[i]
				if round == 0 {
					b.Sh("tar -cf /files.tar /usr/lib/python3* /usr/share/perl*")
				}
				b.Sh("rm -rf /out; mkdir /out; sleep 0.1")
				times[i] = append(times[i], milliseconds(func() { b.Sh(script) }))
			}
		}
		release := median(times[0][1:])
		t.Logf("%s takes %.1f ms under the release, and %.1f ms in a later sandbox of the host that has loaded",
			what, release, median(times[3][1:]))
		judge(t, bench.AtMost(1.05, what+", started while loading / the release's", median(times[1][1:])/release))
		judge(t, bench.AtMost(1.05, what+" / the release's", median(times[2][1:])/release))
	}
}
