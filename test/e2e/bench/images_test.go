//go:build bench

package bench

import (
	"archive/tar"
	"fmt"
	"hash/crc32"
	"io"
	"math/rand/v2"
	"path"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/stretchr/testify/require"

	"github.com/hearth-sandbox/hearth/bench"
	"github.com/hearth-sandbox/hearth/client"
	"github.com/hearth-sandbox/hearth/internal/host/layers"
	"github.com/hearth-sandbox/hearth/snapshot"
	. "github.com/hearth-sandbox/hearth/test/harness"
)

// TestBenchImages measures what images that share layers cost in space and in time.
func TestBenchImages(t *testing.T) {
	n := startBenchNode(t, "today", "hearth")
	reg := StartRegistry(t)
	debian := filesOfBase(t, n)
	t.Run("many images", func(t *testing.T) { benchManyImages(t, n, reg, debian) })
	t.Run("steps", func(t *testing.T) { benchSteps(t, n) })
	t.Run("ten layers", func(t *testing.T) { benchTenLayers(t, n, reg, debian) })
}

// filesOfBase reads the flat image of base that a node has.
func filesOfBase(t *testing.T, n *Node) (all []TarEntry) {
	artifacts := Must(snapshot.Open(t.TempDir()))(t)
	flat := Must(artifacts.AddImage("base", n.Artifacts("images", "base-*")[0]+"/"+snapshot.RootFile))(t)
	store := &layers.Store{Artifacts: artifacts, Pin: func(string) {}}
	view := Must(store.Open(Must(store.StackOf(ctx, flat.Name))(t)))(t)
	defer view.Close()
	var walk func(dir *layers.File)
	walk = func(dir *layers.File) {
		for _, file := range Must(dir.ReadDir())(t) {
			content := Must(io.ReadAll(Must(file.Open())(t)))(t)
			all = append(all, TarEntry{Header: file.Header, Content: string(content)})
			walk(file)
		}
	}
	walk(Must(view.Stat("/"))(t))
	return all
}

func contentMiB(entries []TarEntry) (mib float64) {
	for _, e := range entries {
		mib += float64(len(e.Content)) / (1 << 20)
	}
	return mib
}

func firstCommand(t *testing.T, n *Node, req client.CreateRequest, argv ...string) (id string) {
	req.Command = &client.CommandRequest{Argv: argv}
	sb := Must(n.Create(ctx, req))(t)
	require.Zero(t, *sb.Result.ExitCode, sb.Result.Stderr)
	return sb.ID
}

func benchManyImages(t *testing.T, n *Node, reg *Registry, debian []TarEntry) {
	const count = 200
	var common []TarEntry
	var mib float64
	for _, e := range debian {
		size := contentMiB([]TarEntry{e})
		runsCat := strings.Contains(e.Name, "/libc.") || strings.Contains(e.Name, "ld-linux")
		if mib+size <= 200 || runsCat {
			common = append(common, e)
			mib += size
		}
	}
	base := Image(t, v1.Config{}, common)
	baseLayer := Must(base.Layers())(t)[0]
	random := rand.NewChaCha8([32]byte{})
	var references []string
	for i := range count {
		data := make([]byte, 256<<10)
		_, _ = random.Read(data)
		own := []TarEntry{TarFile("task/data", string(data), 0o644), TarFile("task/name", fmt.Sprint(i), 0o644)}
		mib += contentMiB(own)
		img := Must(mutate.AppendLayers(empty.Image, baseLayer, Must(Image(t, v1.Config{}, own).Layers())(t)[0]))(t)
		references = append(references, reg.Push(t, fmt.Sprint("tasks:", i), img))
	}
	timeEach := func(count int) (times []float64) {
		for i := range count {
			var id string
			req := client.CreateRequest{Image: references[i]}
			times = append(times, milliseconds(func() { id = firstCommand(t, n, req, "/bin/cat", "/task/name") }))
			require.NoError(t, n.Delete(ctx, id))
			Eventually(t, "the machine has ended", func() bool { return len(n.Instances()) == 0 })
		}
		return times
	}
	stored := storedMiB(n, "artifacts/layers", "artifacts/images")
	times := timeEach(count)
	stored = storedMiB(n, "artifacts/layers", "artifacts/images") - stored
	t.Logf("%d images with %.0f MiB of distinct content take %.0f MiB", count, mib, stored)
	judge(t, bench.AtMost(1.2, "stored / distinct content", stored/mib))
	judge(t, bench.AtMost(1, "downloads of the common layer", float64(reg.FirstLayerDownloads(t, base))))
	t.Logf("first command in %.0f ms, then a median of %.0f ms", times[0], median(times[1:]))
	judge(t, bench.AtMost(0.1, "a later image's first command / the first's", median(times[1:])/times[0]))

	memory := storedMiB(n, "artifacts/snapshots")
	times = timeEach(10)
	t.Logf("a second use takes %.0f ms, and adds a memory snapshot of %.1f MiB; a third takes %.0f ms",
		median(times), (storedMiB(n, "artifacts/snapshots")-memory)/10, median(timeEach(10)))
}

func benchSteps(t *testing.T, n *Node) {
	var times []float64
	var stored int64
	for round := range 3 {
		steps := fmt.Sprintf("RUN echo %d > ~/a\nRUN mkdir ~/b\nRUN echo c > ~/b/c", round)
		req := client.BuildRequest{Name: "steps", From: "base", Dockerfile: steps}
		req.MemoryMiB = 512
		times = append(times, milliseconds(func() { stored = n.MustBuild(t, req).StoredBytes }))
	}
	t.Logf("three steps on base take %.0f ms and %d KiB", median(times), stored>>10)
	judge(t, bench.AtMost(20, "MiB that they store", float64(stored)/(1<<20)))
}

// dealt spreads the folders over ten layers. Each has the top three levels of folders, so all ten are merged there.
func dealt(all []TarEntry) [][]TarEntry {
	ten := make([][]TarEntry, 10)
	for _, e := range all {
		own := int(crc32.ChecksumIEEE([]byte(path.Dir(e.Name))) % 10)
		for i := range ten {
			if i == own || e.Typeflag == tar.TypeDir && strings.Count(e.Name, "/") <= 3 {
				ten[i] = append(ten[i], e)
			}
		}
	}
	return ten
}

func benchTenLayers(t *testing.T, n *Node, reg *Registry, debian []TarEntry) {
	type subject struct {
		image           string
		restore, python []float64
	}
	one := &subject{image: reg.Push(t, "one", Image(t, v1.Config{User: "user"}, debian))}
	ten := &subject{image: reg.Push(t, "ten", Image(t, v1.Config{User: "user"}, dealt(debian)...))}
	const warmUp, samples = 2, 25
	for range warmUp + samples {
		for _, s := range []*subject{one, ten} {
			var b Box
			create := func() { b = n.NewBox(t, client.CreateRequest{Image: s.image}) }
			s.restore = append(s.restore, milliseconds(create))
			python := client.CommandRequest{Argv: []string{"python3", "-c", "1"}}
			s.python = append(s.python, milliseconds(func() { require.Zero(t, *b.Run(python).ExitCode) }))
			require.NoError(t, n.Delete(ctx, b.ID))
			awaitEmpty(t, n)
		}
	}
	settled := func(times []float64) float64 { return median(times[warmUp:]) }
	judge(t, bench.AtMost(1.2, "a restore on ten layers / on one", settled(ten.restore)/settled(one.restore)))
	judge(t, bench.AtMost(1.2, "python3 -c 1 on ten layers / on one", settled(ten.python)/settled(one.python)))
}
